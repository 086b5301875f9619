"""One agent for each node."""

import pytest

from allotd.events.headers import AGENT_HEADER
from tests.support.builders import event, path


async def poll(cluster, agent, **query):
    headers = {AGENT_HEADER: agent} if agent else {}
    route = path("nodes", "n1", "assignments")
    return (
        await cluster.request("GET", route, headers=headers, params=query or {"version": ""})
    ).status


def registered(labels):
    return event("node.registered", "n1", {"capacity": {}, "heartbeat": 15, "labels": labels})


async def test_the_first_to_poll_has_the_node_before_it_registers(cluster):
    assert [await poll(cluster, agent) for agent in ("a", "b", None, "a")] == [200, 409, 409, 200]
    assert await poll(cluster, None, limit=1) == 200


@pytest.mark.parametrize(
    ("labels", "agent", "status"),
    [
        ({"agent.id": "a"}, "a", 200),
        ({"agent.id": "a"}, "b", 409),
        ({"agent.id": "a"}, None, 409),
        ({}, "b", 200),
    ],
)
async def test_a_restarted_daemon_knows_a_nodes_agent(cluster, labels, agent, status):
    await cluster.step(registered(labels))
    await cluster.restart()
    assert await poll(cluster, agent) == status


async def test_a_refused_poll_is_no_heartbeat_and_a_lost_node_can_be_taken_over(audited):
    await audited.step(registered({"agent.id": "a"}))
    await audited.advance(40)
    assert await poll(audited, "b") == 409
    await audited.advance(40)
    assert await poll(audited, "b") == 200
    await audited.settle()
    assert [await poll(audited, agent) for agent in "ab"] == [409, 200]
