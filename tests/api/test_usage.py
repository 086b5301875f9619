import asyncio

import psutil
import pytest

from allotd.api.queries.metering import child
from tests.support.builders import config, event, job, report, stamp
from tests.support.waits import until

HOUR = 3600


@pytest.fixture
async def start(cluster):
    """Ten hours ago, when a job of 2 cores and 1 GPU began to run."""
    cluster.clock.freeze()
    start = round(cluster.clock()) - 10 * HOUR
    await cluster.step(
        config(actions=[]),
        event("node.registered", "n1", {"capacity": {"cpu": 8, "gpu": 2}}, time=stamp(start)),
        job("j", {"cpu": 2}),
        {**report("a", "n1", {"cpu": 2, "gpu": 1}, job="j"), "time": stamp(start)},
    )
    return start


async def cpu_hours(cluster, **query):
    return (await cluster.get("/v1/usage", **query))["total"]["cpu_hours"]


async def test_at_gives_the_same_answer_after_a_correction(cluster, start):
    periods = [{}, {"until": stamp(start + 5 * HOUR)}, {"until": stamp(start + 99 * HOUR)}]
    before = [await cluster.get("/v1/usage", **period) for period in periods]
    assert [view["total"]["cpu_hours"] for view in before] == pytest.approx([20, 10, 20], abs=0.01)
    assert before[1]["items"] == [
        {"queue": "default", "user": "admin", "job": None}
        | {"cpu_hours": 10, "memory_gib_hours": 0, "gpu_hours": 5}
    ]
    await cluster.advance(HOUR)
    await cluster.step(
        event("allocation.ended", "a", {"outcome": "failed"}, time=stamp(start + HOUR))
    )
    await cluster.advance(200 * HOUR)

    assert await cpu_hours(cluster) == 2
    for period, view in zip(periods, before, strict=True):
        assert await cluster.get("/v1/usage", at=view["seq"], **period) == view
    assert await cluster.get("/v1/usage", at=before[0]["until"]) == before[0]


async def test_effective_ends_the_period(cluster, start):
    assert await cpu_hours(cluster, effective=stamp(start + 3 * HOUR)) == 6
    since = stamp(start + HOUR)
    assert await cpu_hours(cluster, since=since, effective=stamp(start + 3 * HOUR)) == 4


async def test_until_now_counts_a_quiet_spell(cluster, start):
    await cluster.advance(5 * HOUR)
    assert await cpu_hours(cluster) == pytest.approx(20, abs=0.01)
    assert await cpu_hours(cluster, until="now") == pytest.approx(30, abs=0.01)
    assert await cpu_hours(cluster, at=0) == 0


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ({"by": "node"}, 400, "`by` takes queue, user,"),
        ({"since": "May"}, 400, "`since` must be a time"),
        ({"since": stamp(9), "until": stamp(1)}, 400, "`since` is after `until`"),
        ({"at": "999"}, 422, "the log ends at seq"),
    ],
)
async def test_bad_queries(cluster, query, status, cause):
    answer = await cluster.request("GET", "/v1/usage", params=query)
    assert (answer.status, cause in answer.json["detail"]) == (status, True)


async def test_an_agent_may_not_ask(cluster):
    token = await cluster.issue("bridge", "agent")
    assert (await cluster.request("GET", "/v1/usage", token=token)).status == 403


async def test_writes_go_on_meanwhile_and_a_caller_that_leaves_ends_the_child(cluster, monkeypatch):
    feeding = asyncio.Event()

    async def stuck(*_):
        feeding.set()
        await asyncio.Future()

    monkeypatch.setattr(child, "_feed", stuck)
    others = set(psutil.Process().children())
    asking = asyncio.create_task(cluster.get("/v1/usage", at=1))
    await feeding.wait()
    (summing,) = set(psutil.Process().children()) - others
    assert await cluster.step(job("meanwhile", {"cpu": 1})) == ["applied"]
    asking.cancel()
    await until(lambda: not summing.is_running())
