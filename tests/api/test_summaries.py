"""The routes that show the whole cluster at a glance."""

from collections import Counter
from datetime import datetime
from itertools import pairwise

import pytest

from allotd.api.http import response_cache
from allotd.projections.explain import reasons
from allotd.projections.history.trend import STEPS
from tests.support.builders import config, eager, ended, event, job, node, path, report, stamp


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


async def test_a_node_has_the_same_conditions_in_every_summary_and_the_worst_come_first(cluster):
    cluster.clock.freeze()
    now = cluster.clock()
    silent = {"capacity": {"gpu": 2}, "heartbeat": 1}
    await cluster.step(
        *(node(name, gpu=2) for name in ("fine", "sick", "failing", "closed", "booked", "leaving")),
        *(node(f"a{n}", cpu=1) for n in range(6)),
        *(report(f"hog{n}", f"a{n}", {"cpu": 2}) for n in range(6)),
        event("node.registered", "silent", silent),
        event("node.cordoned", "silent", {"reason": "a bad fan"}),
        event("node.updated", "sick", {"unhealthy_devices": [0, 1]}),
        event("node.updated", "failing", {"health_problem": "no /scratch"}),
        event("node.drained", "leaving", {"deadline": "2h"}),
        event("window.opened", "fans", {"start": "1m", "end": "never", "nodes": ["closed"]}),
        event("window.opened", "later", {"start": "9h", "end": "10h", "nodes": ["fine"]}),
        event(
            "window.opened",
            "class",
            {"start": "1m", "end": "9h", "nodes": ["booked"], "queue": "default"},
        ),
    )
    await cluster.advance(3600)
    expected = {
        "fine": [],
        "silent": [("lost", None), ("cordoned", "a bad fan")],
        "failing": [("failing_check", "no /scratch")],
        "sick": [("unhealthy", "GPU 0, 1")],
        "a0": [("overcommitted", "by 1 cpu")],
        "leaving": [("draining", None)],
        "closed": [("maintenance", "fans")],
        "booked": [("booked", "for default")],
    }
    everything, summary = await cluster.get("/v1/summary/nodes"), await cluster.get("/v1/summary")
    listed = {each["id"]: each for each in everything["listed"]}
    for id, wanted in expected.items():
        one = await cluster.get(path("summary", "nodes", id))
        assert [(each["kind"], each["detail"]) for each in one["conditions"]] == wanted
        assert listed[id]["conditions"] == one["conditions"]
        assert everything["conditions"].get(id, []) == [kind for kind, _ in wanted]
    deadline = datetime.fromisoformat(listed["leaving"]["conditions"][0]["until"])
    assert deadline.timestamp() == pytest.approx(now + 7200, abs=1)
    assert {id for id, each in listed.items() if each["room"]["free"]} == {"fine", "booked"}
    assert (summary["room"]["gpu"]["free"], summary["overcommitted"]) == (4, 6)
    worst = ["silent", "failing", "sick", "a0", "a1", "a2"]
    assert [each["id"] for each in summary["troubled"]] == [*listed][:6] == worst
    before = await cluster.get(path("summary", "nodes", "closed"), at=stamp(now + 30))
    assert (before["conditions"], before["room"]["gpu"]["free"]) == ([], 2)


async def test_a_queue_borrows_only_what_is_beyond_every_guarantee_that_covers_it(cluster):
    lab = {"name": "lab", "guarantee": {"gpu": 4}, "queues": [{"name": "kid"}]}
    team = {
        "name": "team",
        "queues": [{"name": "owner", "guarantee": {"gpu": 2}}, {"name": "guest"}],
    }
    await cluster.step(config(queues=[lab, team]), node("n1", cpu=16, gpu=16))
    size = {"gpu": 1, "cpu": 1}
    await cluster.step(*(job(q, size, queue=q) for q in ("lab.kid", "team.guest", "default")))

    async def borrowers():
        queues = await cluster.items("/v1/queues")
        return {each["name"]: each["borrows"] for each in queues if each["borrows"]}

    borrowing = ["gpu"]
    assert await borrowers() == dict.fromkeys(["default", "team.guest"], borrowing)
    await cluster.step(job("more", size, 4, queue="lab.kid"))
    assert await borrowers() == dict.fromkeys(
        ["default", "team.guest", "lab", "lab.kid"], borrowing
    )


async def test_a_job_is_found_by_the_id_that_slurms_commands_give_it(cluster):
    members = (
        job(f"m{n}", {"cpu": 1}, annotations={"slurm.members": "2", "slurm.index": str(index)})
        for n, index in enumerate((5, 9))
    )
    await cluster.step(job("array", {"cpu": 1}, 4, on_failure="continue"), *members)
    array, first, _ = (each["number"] for each in await cluster.items("/v1/summary/jobs"))
    asked = {f"{array}": ["array"], f"{array}_3": ["array"], f"{first}_9": ["m1"], "999": []}
    for number, ids in (asked | {f"{first}_7": []}).items():
        assert [e["id"] for e in await cluster.items("/v1/summary/jobs", number=number)] == ids
    assert (await cluster.request("GET", "/v1/summary/jobs?number=1_")).status == 400


async def test_a_batch_job_opens_on_its_script_and_not_on_a_task_that_only_holds_room(cluster):
    tasks = [
        {"name": "batch", "resources": {"cpu": 1}, "leader": True},
        {"name": "others", "resources": {"cpu": 1}, "idle": True},
    ]
    batch = event("job.submitted", "j", {"tasks": tasks, "min_available": "all"})
    await cluster.step(node("n1", cpu=2), batch)
    ids = {each.task: each.id for each in cluster.state.attempts_of("j")}
    await cluster.step(ended(ids["batch"]))
    await cluster.step(ended(ids["others"], "stopped"))
    assert (await cluster.get("/v1/summary/jobs/j/tasks"))["chosen"]["allocation"][
        "task"
    ] == "batch"


async def test_the_events_about_a_node_include_those_of_its_allocations(cluster):
    await cluster.step(node("n1", cpu=2), node("n2", cpu=2), report("pod", "n1", {"cpu": 1}))
    await cluster.step(
        ended("pod"), event("window.opened", "w", {"start": "1h", "end": "2h", "nodes": ["n2"]})
    )

    async def types(**query):
        lines = await cluster.items("/v1/history", order="newest", limit=1, **query)
        return [each["type"] for each in lines]

    assert await types(about="n1") == ["allocation.ended", "allocation.reported", "node.registered"]
    assert await types(about="n1", type="allocation.reported") == ["allocation.reported"]
    assert await types(about="w") == ["window.opened"]


async def test_a_varied_backlog_is_sampled(cluster):
    jobs = (job(f"j{n}", {"cpu": 2 + n}, held=n % 4 == 0) for n in range(1000))
    await cluster.step(node("n1", cpu=1), *jobs)
    examined, counts = await counted_reasons(cluster)
    assert (examined, sum(counts.values())) == (reasons.MOST_DIAGNOSES, 1000)
    assert 150 < counts["held"] < 350
