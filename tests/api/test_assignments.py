import asyncio
import base64

import pytest

from allotd.api.agents import polls
from allotd.events.facts import NODE_FAULT
from allotd.projections.views import assignments
from tests.support.builders import config, event, job, node, path, report
from tests.support.waits import until

ONE = {"cpu": 1}


def beating(name, **fields):
    return event("node.registered", name, {"capacity": ONE, "heartbeat": 15, **fields})


def end(id, outcome="succeeded", **data):
    return event("allocation.ended", id, {"outcome": outcome, **data})


def listing(cluster, name, **query):
    return cluster.get(path("nodes", name, "assignments"), **query)


async def only_item(cluster, name):
    [item] = (await listing(cluster, name))["items"]
    return item


async def held_poll(cluster, name, **query):
    """A poll that the daemon has begun to hold."""
    version = (await listing(cluster, name))["version"]
    heard, heartbeat = asyncio.Event(), cluster.writer.heartbeat
    cluster.writer.heartbeat = lambda node: (heartbeat(node), heard.set())
    poll = asyncio.create_task(listing(cluster, name, version=version, **query))
    await heard.wait()
    del cluster.writer.heartbeat
    return poll


async def test_an_assignment_says_what_to_run_and_as_whom(cluster):
    assert (await listing(cluster, "n1"))["registered"] is False
    await cluster.step(node("n1", cpu=2, gpu=2), report("n1/backup", "n1", ONE))
    task = {"resources": {"gpu": 2}, "command": ["train"], "env": {"A": "1"}}
    ann = await cluster.issue("ann", "submitter", user="ann")
    await cluster.step(event("job.submitted", "j", {"tasks": [task]}), token=ann)
    found = await listing(cluster, "n1")
    [item] = found["items"]
    assert found["foreign"] == ["n1/backup"]
    assert (item["status"], item["spec"], item["devices"]) == ("placed", task, [0, 1])
    assert (item["user"], item["admin"], item["gang"]) == ("ann", False, None)
    await cluster.step(event("allocation.stop_requested", item["id"], {"signal": "kill"}))
    assert (await only_item(cluster, "n1"))["signal"] == "kill"


async def test_a_gang_shares_one_address_and_has_every_rank_once(cluster):
    groups = [{"name": "a", "resources": ONE}, {"name": "b", "count": 2, "resources": ONE}]
    await cluster.step(
        *(beating(name, address=f"{name}.lan") for name in "xyz"),
        event("job.submitted", "j", {"tasks": groups, "min_available": "all"}),
    )
    gangs = {name: (await only_item(cluster, name))["gang"] for name in "xyz"}
    ranks = {gang.pop("rank"): name for name, gang in gangs.items()}
    assert sorted(ranks) == [0, 1, 2]
    assert gangs["x"] == gangs["y"] == gangs["z"]
    assert (gangs["x"]["address"], gangs["x"]["size"]) == (f"{ranks[0]}.lan", 3)


async def test_a_commit_wakes_only_the_polls_of_nodes_that_it_changed(cluster, monkeypatch):
    await cluster.step(node("n1", cpu=1), node("n2", gpu=1))
    busy, idle = await held_poll(cluster, "n1"), await held_poll(cluster, "n2")
    looked_at, version = [], assignments.version
    monkeypatch.setattr(
        assignments, "version", lambda state, name: looked_at.append(name) or version(state, name)
    )
    await cluster.step(job("j", ONE))
    assert len((await busy)["items"]) == 1
    assert set(looked_at) == {"n1"}
    assert not idle.done()
    idle.cancel()


async def test_a_shorter_timeout_ends_held_polls_and_loses_no_node(cluster):
    await cluster.step(beating("n1"))
    poll = await held_poll(cluster, "n1")
    await cluster.advance(12)
    await cluster.step(config(node_timeout=9))
    assert (await poll)["interval"] == 3
    assert cluster.state.nodes["n1"].status == "ready"


async def test_a_token_revoked_during_a_poll_is_told_nothing(cluster):
    await cluster.step(node("n1", cpu=1))
    poll = await held_poll(cluster, "n1", token=await cluster.issue("n1", "agent", node="n1"))
    await cluster.request("DELETE", path("tokens", "n1"))
    await cluster.step(job("j", ONE))
    with pytest.raises(AssertionError, match="401"):
        await poll


async def test_output_comes_from_its_own_node_and_goes_to_its_own_submitter(cluster, monkeypatch):
    ann, bob = [await cluster.issue(name, "submitter") for name in ("ann", "bob")]
    n2 = await cluster.issue("n2", "agent", node="n2")
    await cluster.step(node("n1", cpu=1))
    await cluster.step(job("j", ONE), token=ann)
    route = path("allocations", (await only_item(cluster, "n1"))["id"], "output")
    assert (await cluster.request("GET", route, token=bob)).status == 403

    poll = await held_poll(cluster, "n1")
    reading = asyncio.create_task(cluster.get(route, token=ann, offset=7))
    [read] = (await poll)["reads"]
    assert read["offset"] == 7
    assert (await listing(cluster, "n1", version=""))["reads"] == [read]

    output = {"data": base64.b64encode(b"\xff\n").decode(), "offset": 7, "ended": True}

    def answer(name, token):
        return cluster.request(
            "POST", path("nodes", name, "reads", read["id"]), json=output, token=token
        )

    assert (await answer("n1", n2)).status == 403
    assert (await answer("n2", n2)).json == {"passed": False}
    assert (await answer("n1", None)).json == {"passed": True}
    assert await reading == {**output, "size": None}

    monkeypatch.setattr(polls, "ANSWER_SECONDS", 0.01)
    silence = await cluster.request("GET", route)
    assert (silence.status, silence.json["detail"]) == (
        503,
        "the output is on n1, whose agent does not answer",
    )


@pytest.mark.parametrize("outcome", ["stopped", "failed", "succeeded"])
async def test_a_returning_node_is_charged_and_only_the_replacement_counts(cluster, outcome):
    await cluster.step(beating("n1"), job("j", ONE))
    old = (await only_item(cluster, "n1"))["id"]
    await cluster.step(event("allocation.status", old, {"status": "running"}), node("n2", cpu=1))
    await cluster.advance(61)
    assert (await cluster.get(path("nodes", "n1")))["status"] == "lost"
    new = (await only_item(cluster, "n2"))["id"]

    assert (await only_item(cluster, "n1"))["status"] == "lost"
    await cluster.step(report(old, "n1", ONE))
    returned = await cluster.get(path("nodes", "n1"))
    assert (returned["status"], returned["allocated"]) == ("ready", ONE)
    assert (await only_item(cluster, "n1"))["status"] == "stopping"

    await cluster.step(end(old, outcome))
    assert (await cluster.get(path("jobs", "j")))["status"] == "scheduled"
    await cluster.step(end(new))
    assert (await cluster.get(path("jobs", "j")))["status"] == "succeeded"


async def test_no_node_is_lost_for_the_time_that_the_daemon_was_down(cluster):
    await cluster.step(beating("n1"))
    await cluster.stop()
    cluster.clock.advance(3600)
    await cluster.start()
    for _ in range(3):
        await cluster.advance(50)
        await listing(cluster, "n1")
    assert await cluster.items("/v1/events", type="node.lost") == []
    auditor = await cluster.issue("auditor", "auditor")
    await cluster.advance(50)
    await listing(cluster, "n1", token=auditor)
    await cluster.advance(11)
    assert len(await cluster.items("/v1/events", type="node.lost")) == 1


async def test_an_end_under_two_ids_frees_its_resources_once(cluster):
    await cluster.step(node("n1", cpu=2), job("a", ONE), job("b", ONE))
    [ending] = await cluster.items("/v1/allocations", job="a")
    await cluster.step(end(ending["id"]), end(ending["id"]))
    assert (await cluster.get(path("nodes", "n1")))["available"] == ONE


async def test_a_node_where_starts_keep_failing_is_cordoned(cluster):
    await cluster.step(config(retry_backoff=0), node("n1", cpu=1), job("j", ONE, retries=99))

    async def fails_until_cordoned():
        for item in (await listing(cluster, "n1"))["items"]:
            await cluster.step(end(item["id"], "failed", reason=NODE_FAULT, message="disk full"))
        return cluster.state.nodes["n1"].status == "cordoned"

    await until(fails_until_cordoned)
    assert "start" in (await cluster.get(path("nodes", "n1")))["reason"]


async def test_it_is_paged_like_any_list_but_only_on_request(cluster):
    await cluster.step(node("n1", cpu=1, slot=2000), job("j", {"slot": 1}, count=1001))
    whole = await listing(cluster, "n1")
    assert (len(whole["items"]), whole["next"]) == (1000, None)
    assert len((await listing(cluster, "n1", limit=400))["items"]) == 400
    paged = await cluster.items(path("nodes", "n1", "assignments"), limit=400)
    assert paged == sorted(whole["items"], key=lambda item: item["id"])
