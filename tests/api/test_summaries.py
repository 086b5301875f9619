"""The routes that show the whole cluster at a glance."""

from collections import Counter
from datetime import datetime
from itertools import pairwise

from allotd.api.http import response_cache
from allotd.projections.explain import reasons
from allotd.projections.history.trend import STEPS
from tests.support.builders import config, eager, event, job, node, path, report


async def test_the_node_map_and_what_needs_a_look(cluster):
    await cluster.step(
        config(actions=[]),
        node("Big", {"zone": "a"}, cpu=8, gpu=2),
        node("small", {"zone": "b"}, cpu=1),
        node("gone", cpu=1),
        event("node.removed", "gone"),
        report("task", "Big", {"gpu": 0.5}, job="j1"),
        report("pod", "Big", {"gpu": 1}),
        report("hog", "small", {"cpu": 2}),
        report("early", "unknown", {"cpu": 1}),
    )
    found = await cluster.get("/v1/summary/nodes", group="zone")
    assert (found["resource"], found["resources"], found["labels"]) == (
        "gpu",
        ["cpu", "gpu"],
        ["zone"],
    )
    assert found["nodes"] == [
        ["Big", "ready", False, 2, 0.5, 1, "a"],
        ["small", "ready", True, 0, 0, 0, "b"],
    ]
    assert [(each["value"], each["room"]["free"]) for each in found["groups"]] == [
        ("a", 0.5),
        ("b", 0),
    ]
    for query, found in [
        ({"search": "bI"}, "Big"),
        ({"search": "zone=B"}, "small"),
        ({"status": "overcommitted"}, "small"),
    ]:
        assert [row[0] for row in (await cluster.get("/v1/summary/nodes", **query))["nodes"]] == [
            found
        ]
    summary = await cluster.get("/v1/summary")
    [troubled] = summary["troubled"]
    assert (summary["overcommitted"], troubled["id"], troubled["short"]) == (1, "small", {"cpu": 1})
    assert [fact["subject"] for fact in summary["parked"]] == ["early"]


async def test_an_answer_is_shared_only_with_those_who_allow_it(cluster, monkeypatch):
    monkeypatch.setattr(response_cache, "_LEAST_SECONDS", 3600)

    async def nodes(**query):
        return (await cluster.get("/v1/summary", **query))["cluster"]["nodes"]["ready"]

    assert (await nodes(), await nodes(stale="1h")) == (0, 0)
    await cluster.post(node("n1"))
    assert (await nodes(), await nodes(stale="1h")) == (1, 0)


def levels(point):
    return {name: each for name, each in point.items() if name not in ("time", "least", "most")}


async def test_the_trend_is_true_bounded_and_survives_a_restart(cluster):
    cluster.clock.freeze()
    capacity_from = {}
    for cores in range(1, 3 * STEPS):
        cluster.clock.advance(2)
        await cluster.post(node("n1", cpu=cores))
        capacity_from[round(cluster.state.recorded)] = cores

    whole = (await cluster.get("/v1/summary/trend"))["points"]
    assert STEPS / 2 < len(whole) <= 2 * STEPS
    assert whole[0]["capacity"].get("cpu", 0) <= 1
    for point, following in pairwise(whole):
        if "most" in point:
            assert (point["least"], point["most"]) == (levels(point), levels(following))
    for point in filter(lambda point: point["capacity"], whole):
        time = round(datetime.fromisoformat(point["time"]).timestamp())
        assert point["capacity"]["cpu"] == capacity_from[time]
    lately = (await cluster.get("/v1/summary/trend", span="9s"))["points"]
    assert [point["capacity"]["cpu"] for point in lately] == list(range(cores - 5, cores + 1))
    await cluster.restart()
    assert (await cluster.get("/v1/summary/trend"))["points"] == whole


async def counted_reasons(cluster):
    waiting = await cluster.get("/v1/summary/waiting")
    return waiting["examined"], {each["reason"]: each["jobs"] for each in waiting["reasons"]}


async def test_waiting_jobs_are_counted_by_the_reason_that_each_would_give(cluster):
    await cluster.step(
        config(queues=[{"name": "small", "max": {"cpu": 1}}]),
        node("n1", cpu=4),
        job("runs", {"cpu": 3}),
    )
    jobs = [
        *(job(f"next{n}", {"cpu": 2}) for n in range(3)),
        job("capped", {"cpu": 2}, queue="small"),
        job("huge", {"cpu": 5}),
        job("held", {"cpu": 2}, held=True),
        job("later", {"cpu": 2}, after=["runs"]),
    ]
    await cluster.step(*jobs)
    each = [(await cluster.get(path("jobs", job["subject"], "why")))["reason"] for job in jobs]
    assert len(set(each)) == 5
    assert await counted_reasons(cluster) == (len(jobs), Counter(each))
    rows = await cluster.items("/v1/summary/jobs", limit=3)
    assert [row["reason"] for row in rows] == [None, *each]


async def test_the_summary_names_the_latest_evictions_and_a_shortage_on_one_gpu(cluster):
    await cluster.step(eager(), node("n1", cpu=1, gpu=2), job("low", {"cpu": 1}))
    shares = (report(id, "n1", {"gpu": 0.75}, devices=[0]) for id in "ab")
    await cluster.step(job("high", {"cpu": 1}, priority=1), *shares)
    summary = await cluster.get("/v1/summary")
    [evicted] = summary["evicted"]
    assert (evicted["job"], evicted["by"], evicted["rule"]) == ("low", "high", "priority")
    assert summary["troubled"][0]["short"] == {"gpu": 0.5}


async def test_a_varied_backlog_is_sampled(cluster):
    jobs = (job(f"j{n}", {"cpu": 2 + n}, held=n % 4 == 0) for n in range(1000))
    await cluster.step(node("n1", cpu=1), *jobs)
    examined, counts = await counted_reasons(cluster)
    assert (examined, sum(counts.values())) == (reasons.MOST_DIAGNOSES, 1000)
    assert 150 < counts["held"] < 350
