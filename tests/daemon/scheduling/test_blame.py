"""A task's failure, a node's fault and a loss are three things, each with a bound."""

import pytest

from tests.daemon.scheduling.helpers import active, finish, status, stop_victims, why
from tests.support.builders import config, ended, event, gang, job, node, path


async def failures(cluster, id):
    return (await cluster.get(path("jobs", id)))["failures"]


async def test_a_retry_prefers_a_node_where_the_job_has_not_failed(audited):
    await audited.step(config(retry_backoff=0), node("a", cpu=1), node("b", cpu=1))
    await audited.step(job("j", {"cpu": 1}, retries=4))
    nodes = []
    for _ in range(3):
        nodes += [each["node"] for each in await active(audited)]
        await finish(audited, "j", "failed")
    assert len(nodes) == 3
    assert set(nodes[:2]) == {"a", "b"}


async def test_a_nodes_fault_uses_no_retry(audited):
    await audited.step(node("bad", cpu=6), *(job(f"j{n}", {"cpu": 1}) for n in range(6)))
    await audited.step(node("good", cpu=6))
    faults = (ended(each["id"], "failed", reason="node_fault") for each in await active(audited))
    await audited.step(*faults)
    assert [each["node"] for each in await active(audited)] == ["good"] * 6
    assert await failures(audited, "j0") == 0


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("cause", ["lost", "node_fault"])
async def test_a_job_that_breaks_its_nodes_is_held(audited, cause, count):
    fields = {"capacity": {"cpu": 1}, "heartbeat": 10}
    await audited.step(*(event("node.registered", f"n{n}", fields) for n in range(12)))
    await audited.step(gang("j", {"cpu": 1}, count))
    runs = 0
    while tasks := await active(audited):
        runs += 1
        if cause == "lost":
            audited.clock.advance(40)
            for id in audited.state.nodes.keys() - {tasks[0]["node"]}:
                if audited.state.nodes[id].status == "ready":
                    audited.writer.heartbeat(id)
            await audited.advance(40 if runs == 1 else 21)
            for id, each in audited.state.nodes.items():
                if each.status == "ready":
                    audited.writer.heartbeat(id)
        else:
            await audited.step(ended(tasks[0]["id"], "failed", reason="node_fault"))
        await stop_victims(audited)
    answer = await why(audited, "j")
    assert (runs, answer["reason"], answer["numbers"]) == (5, "held", {"cause": cause})
    await audited.step(event("job.updated", "j", {"held": False}))
    assert await status(audited, "j") == "scheduled"


@pytest.mark.parametrize("outcome", ["stopped", "failed"])
async def test_tasks_that_are_stopped_because_their_job_is_over_did_not_fail(audited, outcome):
    await audited.step(node("n1", cpu=8), job("healthy", {"cpu": 1}), job("four", {"cpu": 1}, 4))
    first, *_ = await active(audited, job="four")
    await audited.step(event("job.cancelled", "healthy"), ended(first["id"], "failed"))
    await audited.advance(1)
    for id in ("healthy", "four"):
        await finish(audited, id, outcome)
    assert [await failures(audited, id) for id in ("healthy", "four")] == [0, 1]


async def test_a_backfilled_job_can_not_be_made_to_outlast_the_reservation(audited):
    await audited.step(config(reserve_after=0), node("n1", cpu=4))
    await audited.step(job("runs", {"cpu": 2}, time_limit=100))
    await audited.step(job("big", {"cpu": 4}))
    await audited.step(job("short", {"cpu": 2}, time_limit=3))
    assert await status(audited, "short") == "scheduled"
    for limit in ("never", 101):
        refused = await audited.try_post(event("job.updated", "short", {"time_limit": limit}))
        assert (refused.status, "reserved for job big" in refused.json["detail"]) == (422, True)
    await audited.step(event("job.updated", "short", {"time_limit": 90}))
