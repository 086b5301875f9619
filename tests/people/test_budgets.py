import contextlib
from contextlib import closing
from datetime import UTC, datetime
from random import Random

import pytest
from msgspec.structs import replace

from allotd.api.queries.index.tables import Tables
from allotd.api.queries.index.usage import sum_usage
from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.events.errors import Unprocessable
from allotd.events.times import to_datetime
from allotd.projections.history.usage import Question
from allotd.projections.projection import Projection
from allotd.projections.verification import violations
from allotd.projections.views.queues import queue_views
from tests.support.builders import config, eager, ended, event, job, node, report, stamp
from tests.support.rig import Rig

HOUR = 3600
JULY = datetime(2027, 7, 1, tzinfo=UTC).timestamp()
GPU = {"gpu": 1}


def funded(hours, per="quarter", **more):
    budget = {"gpu_hours": hours, "per": per}
    return [{"name": "lab", "budget": budget, "queues": [{"name": "x"}, {"name": "y"}], **more}]


def rig_with(hours, **keys):
    rig = Rig(now=JULY - 100 * HOUR)
    rig.step(config(queues=funded(hours, **keys)), node("n1", cpu=8, gpu=8))
    return rig


def work(name, hours, count=1, resources=GPU, **spec):
    return job(name, resources, count, queue="lab.x", time_limit=hours * HOUR, grace=0, **spec)


def balance(rig):
    return next(q for q in queue_views(rig.state, rig.now) if q.name == "lab").budget.gpu


def test_a_task_starts_only_if_its_limit_fits_with_those_of_the_running():
    rig = rig_with(10.5)
    rig.step(work("a", 4, count=3), work("cpus", 50, resources={"cpu": 1}))
    assert sorted(each.job for each in rig.active()) == ["a", "a", "cpus"]
    why = rig.why(rig.state.jobs["a"])
    assert (why.reason, why.numbers["renews"], why.never) == (
        "budget",
        "2027-07-01T00:00:00Z",
        False,
    )
    assert "has 10.5 left of 10.5, of which running tasks may take 8" in why.message
    rig.advance(HOUR)
    rig.step(ended(rig.state.attempts_of("a")[0].id))
    assert len(rig.state.attempts_of("a")) == 3
    assert (balance(rig).used, balance(rig).promised) == pytest.approx((2, 7))


def test_waiting_jobs_start_when_the_period_turns_and_each_period_pays_its_part():
    rig = rig_with(5)
    rig.advance(97 * HOUR)
    rig.step(work("a", 4))
    rig.step(work("b", 2))
    rig.advance(3 * HOUR - 1)
    assert [each.job for each in rig.active()] == ["a"]
    rig.advance(1801)
    assert rig.state.attempts_of("b")[0].started == pytest.approx(JULY)
    assert balance(rig).used == pytest.approx(1)


def test_a_job_needs_a_limit_and_a_longer_one_is_checked_alike():
    rig = rig_with(10.5)
    with pytest.raises(Unprocessable, match="needs a `time_limit`"):
        rig.post(job("j", GPU, queue="lab.x"))
    rig.step(work("a", 2, count=2), work("b", 1))
    raising = [event("job.updated", id, {"time_limit": "4h"}) for id in "ab"]
    with pytest.raises(Unprocessable, match=r"at most 2h ?(29|30)m.*budget of queue lab"):
        rig.post(*raising)
    with pytest.raises(Unprocessable, match="needs a `time_limit`"):
        rig.post(event("job.updated", "a", {"time_limit": "never"}))
    rig.step(raising[0])
    assert balance(rig).promised == pytest.approx(9)
    rig_with(1, default_time_limit="1m").step(job("j", GPU, queue="lab.x"))


def test_a_late_fact_may_overdraw_it_which_only_stops_starts():
    rig = rig_with(10, per=None)
    rig.step(work("a", 8), work("history", 1, held=True))
    past = report("h", "n1", {"gpu": 4}, job="history") | {"time": stamp(rig.now - 5 * HOUR)}
    rig.step(past, ended("h"), work("b", 0.1))
    assert balance(rig).left == pytest.approx(-10)
    assert [(each.job, each.status) for each in rig.active()] == [("a", "placed")]
    assert rig.why(rig.state.jobs["b"]).never


def test_a_job_that_a_budget_stops_keeps_nothing_from_others():
    rig = Rig()
    queues = funded(10, max={"gpu": 8})
    rig.step(config(queues=queues), node("n1", gpu=8), job("first", {"gpu": 4}, time_limit="9h"))
    rig.step(work("wide", 1, resources={"gpu": 8}))
    rig.advance(600)
    assert rig.state.jobs["wide"].reserved
    rig.step(config(queues=funded(5, max={"gpu": 8})), job("other", GPU), work("small", 1))
    assert {each.job for each in rig.active()} == {"first", "other", "small"}


def test_verify_finds_a_start_that_a_budget_did_not_cover():
    rig, state, found = rig_with(10), Projection(), []
    rig.step(work("a", 4), work("b", 4))
    for record in rig.records:
        if record.type == "config.changed":
            [lab] = record.data.queues
            less = replace(lab, budget=replace(lab.budget, gpu_hours=7))
            record = replace(record, data=replace(record.data, queues=(less,)))
        found += violations(state, record)
        state.apply(record)
    assert found == ["job b could overdraw the gpu hours of queue lab"]


@pytest.mark.parametrize("seed", range(12))
def test_no_workload_overdraws_it_and_the_balance_is_the_reports(seed):
    random, rig = Random(seed), Rig(now=JULY - 30 * HOUR)
    nodes = [node(f"n{n}", cpu=8, gpu=4) for n in range(3)]
    rig.step(eager(queues=funded(60), reserve_after=600, retention="6h"), *nodes)
    least = 60
    for number in range(60):
        spec = {
            "priority": random.randint(0, 2),
            "retries": 1,
            "min_available": random.choice([1, "all"]),
        }
        size, hours = {"gpu": random.choice([0.5, 1, 2, 4])}, random.choice([0.5, 1, 3])
        asked = work(f"j{number}", hours, random.randint(1, 3), size, **spec)
        asked["data"]["tasks"][0]["exclusive"] = random.random() < 0.1
        asked["data"]["queue"] = random.choice(["lab.x", "lab.y", "default"])
        rig.step(asked)
        for each in rig.active():
            late = {"time": stamp(max(rig.now - random.uniform(0, 2 * HOUR), each.started))}
            if random.random() < 0.25:
                rig.step(ended(each.id, random.choice(["succeeded", "failed"])) | late)
        if random.random() < 0.1:
            gone = random.choice(nodes)
            rig.step(event("node.removed", gone["subject"], time=stamp(rig.now - 900)), gone)
        with contextlib.suppress(Unprocessable):
            rig.step(event("job.updated", f"j{random.randint(0, number)}", {"time_limit": "4h"}))
        if random.random() < 0.1:
            rig.scheduler.close()
            rig.scheduler = Scheduler(rig.state)
        until = rig.now + HOUR
        while rig.now < until:
            rig.stop_victims()
            rig.advance(max(min(rig.wake_at, until) - rig.now, 0))
            least = min(least, balance(rig).left)
    assert -1e-3 < least < 30
    assert rig.logged("allocation.preempted")

    with closing(Tables(None)) as tables:
        tables.apply(rig.records, rig.state.seq, b"")
        period = to_datetime(JULY), to_datetime(rig.now)
        usage = sum_usage(tables.select, Question(rig.state.seq, *period, ("queue",), "lab"))
    assert usage.total.gpu_hours == balance(rig).used > 0
