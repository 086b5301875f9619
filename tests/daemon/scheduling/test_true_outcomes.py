"""A timer or an eviction only asks for a stop. How the task really ended decides."""

import pytest

from allotd.projections.state.validate import validate
from tests.support.builders import eager, ended, event, job, stamp
from tests.support.rig import START, Rig

CPU = {"cpu": 1}
SHAPES = {
    "one": {},
    "several": {"count": 2},
    "array": {"count": 2, "on_failure": "continue"},
    "gang": {"count": 2, "min_available": "all"},
}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@pytest.fixture
def rig():
    rig = Rig()
    rig.step(event("node.registered", "n1", {"capacity": {"cpu": 2}, "heartbeat": 10}))
    yield rig
    validate(rig.state)


def start(rig, *events):
    rig.step(*events)
    tasks = [each.id for each in rig.active()]
    rig.step(*(event("allocation.status", id, {"status": "running"}) for id in tasks))
    return tasks


def long_ago(task, outcome="succeeded"):
    return ended(task, outcome) | {"time": stamp(START + 1)}


def result(rig):
    return rig.state.jobs["j"].status, rig.state.jobs["j"].cause


def placements(rig):
    return sum(len(r.data.allocations) for r in rig.logged("job.placed") if r.subject == "j")


@every_shape
@pytest.mark.parametrize("on_timeout", ["fail", "requeue"])
@pytest.mark.parametrize("known", [0, 1])
def test_a_success_that_arrives_after_the_time_limit_counts(rig, shape, on_timeout, known):
    first = job("j", CPU, time_limit=8, on_timeout=on_timeout, **shape)
    tasks = start(rig, first, job("next", CPU, after=["j"]))
    rig.step(*map(long_ago, tasks[1 : 1 + known]))
    rig.advance(10)
    assert rig.active("stopping")
    for task in rig.active():
        rig.step(long_ago(task.id))
    assert (result(rig), placements(rig)) == (("succeeded", None), len(tasks))
    assert [rig.state.allocations[id].cause for id in tasks] == [None] * len(tasks)
    assert rig.state.jobs["next"].status == "scheduled"


@every_shape
@pytest.mark.parametrize("how", ["stopped", "lost"])
def test_a_job_fails_at_its_limit_once_its_tasks_have_stopped_or_are_lost(rig, shape, how):
    tasks = start(rig, job("j", CPU, time_limit=8, retries=3, **shape))
    rig.advance(10)
    assert len(rig.active("stopping")) == len(tasks)
    assert not rig.state.jobs["j"].outcome
    assert rig.state.jobs["j"].status == "running"
    if how == "lost":
        rig.step(event("node.removed", "n1"))
    rig.stop_victims()
    assert (result(rig)[0], placements(rig)) == ("failed", len(tasks))
    assert {rig.state.allocations[id].cause for id in tasks} == {"time_limit"}


@pytest.mark.parametrize("shape", ["several", "array", "gang"])
def test_one_task_that_really_ran_past_the_limit_fails_the_job(rig, shape):
    quick, slow = start(rig, job("j", CPU, time_limit=8, **SHAPES[shape]))
    rig.advance(10)
    rig.step(ended(slow, "stopped"))
    rig.step(long_ago(quick))
    assert (result(rig)[0], rig.state.jobs["j"].counts["succeeded"]) == ("failed", 1)


@every_shape
def test_a_failure_from_before_the_limit_gets_its_retry(rig, shape):
    tasks = start(rig, job("j", CPU, time_limit=8, retries=1, **shape))
    rig.advance(10)
    rig.step(long_ago(tasks[0], "failed"), *map(long_ago, tasks[1:]))
    while not rig.active():
        assert not rig.state.jobs["j"].outcome
        rig.advance(1)
    rig.step(*(ended(each.id) for each in rig.active()))
    assert (result(rig), rig.state.jobs["j"].failures) == (("succeeded", None), 1)


@pytest.mark.parametrize("on_timeout", ["fail", "requeue"])
def test_a_leaders_late_success_counts_though_its_idle_tasks_were_stopped(rig, on_timeout):
    groups = [{"resources": CPU, "leader": True}, {"resources": CPU, "idle": True}]
    spec = {"tasks": groups, "min_available": "all", "time_limit": 8, "on_timeout": on_timeout}
    leader, idle = start(rig, event("job.submitted", "j", spec))
    rig.advance(10)
    rig.step(ended(idle, "stopped"))
    rig.step(long_ago(leader))
    assert (result(rig), placements(rig)) == (("succeeded", None), 2)


def test_a_gang_that_succeeded_only_in_part_runs_again_whole(rig):
    quick, slow = start(rig, job("j", CPU, time_limit=8, on_timeout="requeue", **SHAPES["gang"]))
    rig.advance(10)
    rig.step(long_ago(quick), ended(slow, "stopped"))
    assert len(rig.active("placed")) == 2


def evict(rig, how):
    rig.advance(5)
    if how == "drain":
        rig.step(event("node.drained", "n1", {"deadline": 1}))
    else:
        rig.step(eager())
        rig.step(job("urgent", {"cpu": 2}, priority=9))
    rig.advance(5)
    assert rig.active("stopping")


@every_shape
@pytest.mark.parametrize("how", ["drain", "preempt"])
@pytest.mark.parametrize("on_evicted", ["requeue", "fail"])
def test_an_eviction_of_a_task_that_had_succeeded_costs_nothing(rig, shape, how, on_evicted):
    tasks = start(rig, job("j", CPU, on_evicted=on_evicted, **shape))
    evict(rig, how)
    for task in tasks:
        rig.step(long_ago(task))
    assert (result(rig), placements(rig)) == (("succeeded", None), len(tasks))


@every_shape
def test_an_eviction_that_stops_a_task_fails_a_job_that_may_not_run_again(rig, shape):
    tasks = start(rig, job("j", CPU, on_evicted="fail", **shape))
    evict(rig, "drain")
    rig.step(event("node.uncordoned", "n1"))
    rig.stop_victims()
    assert (result(rig)[0], placements(rig)) == ("failed", len(tasks))


def test_a_task_that_its_node_never_began_has_used_none_of_its_time(rig):
    rig.step(job("j", CPU, time_limit=8))
    rig.advance(10)
    rig.step(ended(rig.active()[0].id, "stopped", reason="never_started"))
    rig.step(ended(rig.active("placed")[0].id))
    assert result(rig) == ("succeeded", None)


def test_a_job_that_never_starts_within_its_limit_is_held(rig):
    rig.step(job("j", CPU, time_limit=8))
    for _ in range(5):
        rig.advance(10)
        rig.step(ended(rig.active()[0].id, "stopped", reason="never_started"))
    assert (rig.state.jobs["j"].held_for, rig.active()) == ("node_fault", [])


def test_a_task_that_asks_to_be_requeued_and_exits_with_0_runs_again(rig):
    (task,) = start(rig, job("j", CPU))
    rig.step(event("job.requeue_requested", "j"))
    rig.step(ended(task))
    assert placements(rig) == 2


@pytest.mark.parametrize("order", [1, -1])
def test_the_newer_of_two_ends_decides_in_either_order(rig, order):
    (task,) = start(rig, job("j", CPU, time_limit=8))
    rig.advance(10)
    rig.step(*[long_ago(task), ended(task, "stopped")][::order])
    assert result(rig) == ("failed", "time_limit")


def test_without_a_heartbeat_the_timer_decides(rig):
    rig.step(event("node.updated", "n1", {"heartbeat": "never"}))
    start(rig, job("j", CPU, time_limit=8))
    rig.advance(10)
    assert result(rig) == ("failed", "time_limit")
