"""`at` and `effective`, and work that has left memory."""

import pytest

from tests.support.builders import config, event, job, node, path, report, stamp

STATE_ROUTES = ("nodes", "allocations", "jobs", "queues", "parked", "config")


async def everything(cluster, **query):
    reads = {name: await cluster.get(path(name), **query) for name in STATE_ROUTES}
    return reads | {"cluster": await cluster.get("/v1/cluster", **query) | {"settled": None}}


async def test_every_state_route_shows_what_it_showed_then(cluster):
    seen = []
    for step in (
        node("n1", cpu=8),
        report("early", "n2", {"cpu": 1}),
        job("j1", {"cpu": 2}),
        config(queues=[{"name": "research"}]),
        node("n2", cpu=4),
        event("job.cancelled", "j1"),
        event("node.removed", "n1"),
    ):
        await cluster.step(step)
        seen.append(await everything(cluster))
    await cluster.step(node("n3", cpu=1))
    await cluster.restart()
    for then in seen:
        assert await everything(cluster, at=then["cluster"]["seq"]) == then
        assert await everything(cluster, at=then["cluster"]["recorded"]) == then
    before_the_job = {"at": seen[1]["cluster"]["seq"]}
    assert (await cluster.request("GET", path("jobs", "j1"), params=before_the_job)).status == 404


async def test_what_was_known_differs_from_what_was_true(cluster):
    await cluster.step(node("n1", cpu=8))
    began = cluster.clock() + 10
    during = stamp(began + 10)
    await cluster.advance(600)
    await cluster.step(
        report("backup", "n1", {"cpu": 3}) | {"time": stamp(began)},
        event("allocation.ended", "backup", {"outcome": "succeeded"}, time=stamp(began + 60)),
    )

    async def occupied(**query):
        return (await cluster.get(path("nodes", "n1"), **query))["occupied"]["cpu"]

    assert await occupied() == await occupied(at=during) == 0
    assert await occupied(effective=during) == 3
    assert await occupied(effective=during, at=during) == 0
    assert await occupied(effective=stamp(began + 61)) == 0
    [backup] = await cluster.items("/v1/allocations", effective=during, active=True)
    assert (backup["id"], backup["status"]) == ("backup", "running")


@pytest.mark.parametrize(
    ("route", "status", "cause"),
    [
        ("nodes?at=99", 422, "the log ends at seq 2"),
        ("nodes?at=2001-01-01T00:00:00Z", 422, "before the log, which starts"),
        ("nodes?at=9999-12-31T23:59:59Z", 422, "in the future"),
        ("nodes?effective=9999-12-31T23:59:59-23:00", 422, "in the future"),
        ("nodes?at=0001-01-01T00:00:00+23:00", 422, "before the log"),
        ("nodes?at=-1", 400, "a seq, or a time"),
        ("nodes?effective=1", 400, "`effective` must be a time"),
        ("jobs?effective=2001-01-01T00:00:00Z", 400, "unknown query parameter"),
    ],
)
async def test_a_moment_outside_the_log_gets_a_clear_answer(cluster, route, status, cause):
    answer = await cluster.request("GET", f"/v1/{route}")
    assert (answer.status, cause in answer.json["detail"]) == (status, True), answer.body


async def test_archived_work_stays_readable_and_finished(cluster):
    await cluster.step(config(retention="1m"), node("n1", cpu=8), job("j1", {"cpu": 2}))
    [placed] = await cluster.items("/v1/allocations", job="j1")
    task = path("allocations", placed["id"])
    await cluster.advance(10)
    while_running = stamp(cluster.clock())
    await cluster.advance(10)
    await cluster.step(event("allocation.ended", placed["id"], {"outcome": "succeeded"}))
    finished = [await cluster.get(route) for route in (path("jobs", "j1"), task)]
    before_archiving = cluster.state.seq
    await cluster.advance(120)
    assert (cluster.state.jobs, cluster.state.allocations) == ({}, {})

    late = report(placed["id"], "n1", {"cpu": 5}, job="j1") | {"time": while_running}
    assert await cluster.step(late) == ["superseded"]
    assert (await cluster.try_post(job("j1", {"cpu": 1}))).status == 409
    for _ in ("live", "replayed"):
        assert [await cluster.get(route) for route in (path("jobs", "j1"), task)] == finished
        assert await cluster.items("/v1/allocations", job="j1") == finished[1:]
        assert await cluster.items("/v1/allocations") == await cluster.items("/v1/jobs") == []
        assert (await cluster.settle())["available"] == {"cpu": 8}
        await cluster.restart()
    assert await cluster.items("/v1/jobs", at=before_archiving) == finished[:1]
    assert (await cluster.get(task, effective=while_running))["resources"] == {"cpu": 5}
    assert await cluster.get(task, effective=stamp(cluster.clock())) == finished[1]
    too_early = {"effective": "2001-01-01T00:00:00Z"}
    assert (await cluster.request("GET", task, params=too_early)).status == 404


async def test_no_report_brings_an_archived_job_back(cluster):
    await cluster.step(config(retention="1m"), node("n1", cpu=8), job("j1", {"cpu": 2}))
    [placed] = await cluster.items("/v1/allocations", job="j1")
    await cluster.step(event("allocation.ended", placed["id"], {"outcome": "succeeded"}))
    await cluster.advance(120)
    await cluster.restart()

    assert await cluster.step(report(placed["id"], "n1", {"cpu": 2}, job="j1")) == ["superseded"]
    assert (await cluster.settle())["available"] == {"cpu": 8}
    # Like any attempt beyond a task's own, one never heard of is charged until it has stopped.
    await cluster.step(report("stray", "n1", {"cpu": 2}, job="j1"))
    assert (await cluster.get(path("allocations", "stray")))["status"] == "stopping"
    await cluster.step(event("allocation.ended", "stray", {"outcome": "failed"}))
    assert (await cluster.advance(120))["available"] == {"cpu": 8}
    assert (await cluster.get(path("jobs", "j1")))["status"] == "succeeded"
    assert len(await cluster.items("/v1/events", type="job.placed")) == 1
