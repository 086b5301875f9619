"""Arrays, dependencies, slices, leaders and whole nodes, on a virtual clock."""

import pytest

from allotd.events.errors import Invalid, TooLarge, Unprocessable
from allotd.projections.views.assignments import assignments
from allotd.projections.views.entities import job_view
from tests.support.builders import config, eager, ended, event, gang, job, node, report
from tests.support.rig import Rig

CPU = {"cpu": 1}
USR1 = {"signal": "sigusr1", "before": 10}


@pytest.fixture
def rig():
    rig = Rig()
    rig.step(eager(), node("n1", cpu=8))
    return rig


def tasks(name, *groups, **spec):
    return event(
        "job.submitted", name, {"tasks": [{"resources": CPU, **g} for g in groups], **spec}
    )


def array(indices, **spec):
    return tasks("a", {"indices": indices}, on_failure="continue", **spec)


def live(rig):
    return {each.index: each for each in rig.active() if each.live}


def end(rig, outcome, *indices):
    rig.step(*(ended(live(rig)[index].id, outcome) for index in indices))


def view(rig, id="a"):
    return job_view(rig.state, rig.state.jobs[id])


def test_an_array_runs_on_past_a_failure_and_fails_at_the_end(rig):
    rig.step(array("1,5-9:2", max_running=2))
    assert list(live(rig)) == [1, 5]
    assert rig.why(rig.state.jobs["a"]).reason == "max_running"
    end(rig, "failed", 1)
    assert list(live(rig)) == [5, 7]
    end(rig, "succeeded", 5, 7)
    end(rig, "succeeded", 9)
    done = view(rig)
    assert (done.status, done.message) == ("failed", "1 of its 4 tasks failed")
    assert (done.counts.succeeded, done.counts.failed) == (3, 1)


def test_each_task_of_an_array_has_its_own_retries_and_backoff(rig):
    rig.step(config(retry_backoff=10), array("0-3", retries=2, max_running=2))
    end(rig, "failed", 0, 1)
    assert list(live(rig)) == [2, 3]
    end(rig, "succeeded", 2, 3)
    rig.advance(9)
    assert not live(rig)
    rig.advance(2)
    assert [(index, each.restarts) for index, each in live(rig).items()] == [(0, 1), (1, 1)]
    end(rig, "succeeded", 1)
    end(rig, "failed", 0)
    rig.advance(19)
    assert not live(rig)
    rig.advance(2)
    end(rig, "failed", 0)
    assert (view(rig).status, view(rig).failures, view(rig).counts.failed) == ("failed", 4, 1)


@pytest.mark.parametrize("mishap", ["time_limit", "evicted", "lost"])
def test_a_fatal_mishap_ends_only_its_own_task_of_an_array(rig, mishap):
    rig.step(array("0-1", max_running=1, time_limit=60, on_evicted="fail", on_lost="fail"))
    first = live(rig)[0]
    if mishap == "time_limit":
        rig.advance(61)
    elif mishap == "evicted":
        rig.step(job("big", {"cpu": 8}, priority=1))
    else:
        rig.step(event("node.removed", "n1"), node("n2", cpu=8))
    rig.stop_victims()
    rig.step(*(ended(each.id) for each in rig.active() if each.job == "big"))
    assert (first.cause, list(live(rig))) == (mishap, [1])
    end(rig, "succeeded", 1)
    assert (view(rig).status, view(rig).counts.failed) == ("failed", 1)


def test_tasks_are_cancelled_and_requeued_by_index(rig):
    rig.step(array("0-4", max_running=2))
    end(rig, "failed", 0)
    rig.step(event("job.cancelled", "a", {"indices": "1,3"}))
    rig.stop_victims()
    assert (list(live(rig)), view(rig).cancelled) == ([2, 4], "1,3")
    rig.step(event("job.requeue_requested", "a", {"indices": "0,3-4"}))
    rig.stop_victims()
    ran = []
    while live(rig):
        ran += live(rig)
        end(rig, "succeeded", *live(rig))
    assert sorted(ran) == [0, 2, 3, 4]
    assert (view(rig).status, view(rig).message) == ("cancelled", "1 of its 5 tasks was cancelled")


def test_a_job_whose_tasks_are_all_cancelled_is_cancelled(rig):
    rig.step(array("0-19"), event("job.cancelled", "a", {"indices": "0-19"}))
    assert view(rig).status == "cancelled"


@pytest.mark.parametrize("members", [1, 3])
def test_a_long_run_is_warned_and_goes_on_in_slices(rig, members):
    slices = {"time_limit": 60, "on_timeout": "requeue", "max_restarts": 2, "warning": USR1}
    rig.step(gang("a", CPU, members, **slices))
    for restarts in range(3):
        rig.advance(49)
        listed = assignments(rig.state, "n1", rig.now).items
        assert [(each.restarts, each.signals) for each in listed] == [(restarts, ())] * members
        rig.advance(2)
        assert [each.signals[0].signal for each in live(rig).values()] == ["USR1"] * members
        rig.advance(9.5)
        rig.stop_victims()
    assert (view(rig).status, view(rig).cause, view(rig).failures) == ("failed", "time_limit", 0)


def test_a_task_whose_limit_is_raised_is_warned_again(rig):
    rig.step(job("a", CPU, time_limit=60, warning=USR1))
    rig.advance(55)
    rig.step(event("job.updated", "a", {"time_limit": 120}))
    rig.advance(54)
    assert len(live(rig)[0].signals) == 1
    rig.advance(2)
    assert len(live(rig)[0].signals) == 2


def test_an_eviction_warns_the_whole_gang_within_the_queues_grace(rig):
    rig.step(eager(queues=[{"name": "default", "max_grace": 30}]))
    rig.step(
        gang("a", {"cpu": 4}, 2, warning=USR1, grace="1h"),
        event("job.submitted", "x", {"tasks": [{"resources": CPU}], "held": True, "priority": 1}),
    )
    rig.step(event("job.updated", "x", {"held": False}))
    stops = [each.stopping for each in assignments(rig.state, "n1", rig.now).items]
    assert [(each.warned, each.grace) for each in stops] == [(True, 30)] * 2


def test_a_job_that_may_not_run_again_fails_when_it_is_evicted(rig):
    rig.step(job("a", {"cpu": 8}, on_evicted="fail"))
    rig.step(job("x", CPU, priority=1))
    assert (view(rig).status, view(rig).cause) == ("failed", "evicted")


MET = {
    "after": {"succeeded"},
    "after_any": {"succeeded", "failed", "cancelled"},
    "after_failed": {"failed"},
    "after_started": {"succeeded", "failed"},
}


@pytest.mark.parametrize("when", ["before", "later", "archived"])
@pytest.mark.parametrize("outcome", ["succeeded", "failed", "cancelled"])
@pytest.mark.parametrize("kind", MET)
def test_a_dependency_starts_a_job_or_cancels_it(rig, kind, outcome, when):
    rig.step(job("first", CPU, held=True))
    if when == "before":
        rig.step(job("a", CPU, **{kind: ["first"]}))
        assert rig.why(rig.state.jobs["a"]).reason == "dependency"
    if outcome == "cancelled":
        rig.step(event("job.cancelled", "first"))
    else:
        rig.step(event("job.updated", "first", {"held": False}))
        (task,) = rig.state.attempts_of("first")
        rig.step(event("allocation.status", task.id, {"status": "running"}))
        rig.step(ended(task.id, outcome))
    if when == "archived":
        rig.advance(90_000)
        assert "first" not in rig.state.jobs
    if when != "before":
        rig.step(job("a", CPU, **{kind: ["first"]}))
    assert view(rig).status == ("scheduled" if outcome in MET[kind] else "cancelled")


def test_a_job_waits_for_its_not_before(rig):
    rig.step(job("a", CPU, not_before="1h"))
    rig.advance(3599)
    assert rig.why(rig.state.jobs["a"]).reason == "not_before"
    rig.advance(2)
    assert view(rig).status == "scheduled"


def test_a_job_ends_as_its_leader_does(rig):
    rig.step(tasks("a", {"leader": True}, {"count": 3}, min_available="all"))
    rig.step(ended(next(each.id for each in rig.active() if each.task == "0")))
    assert len(rig.active("stopping")) == 3
    rig.stop_victims()
    assert (view(rig).status, view(rig).failures) == ("succeeded", 0)


def test_a_task_keeps_to_its_nodes(rig):
    rig.step(node("n2", cpu=8), node("n3", cpu=8))
    rig.step(tasks("a", {"count": 20, "nodes": ["n2", "n3", "n9"], "exclude": ["n3"]}))
    assert [each.node for each in rig.active()] == ["n2"] * 8


def test_an_exclusive_task_gets_all_of_an_idle_node_and_keeps_others_off_it(rig):
    rig.step(node("n2", cpu=16, gpu=2), job("small", {}), report("n2/x", "n2", {"cpu": 1}))
    busy = rig.active()[0].node
    rig.step(tasks("a", {"exclusive": True, "count": 2}))
    (whole,) = rig.state.attempts_of("a")
    assert whole.node != busy
    assert rig.why(rig.state.jobs["a"]).nodes == {"exclusive": 2}
    rig.step(ended(rig.state.attempts_of("small")[0].id))
    rig.step(job("empty", {}))
    given = {each.node: (each.resources.numbers, each.pinned_devices) for each in rig.active()}
    assert given == {"n1": ({"cpu": 8}, ()), "n2": ({"cpu": 15, "gpu": 2}, (0, 1))}


def test_an_exclusive_task_evicts_all_on_a_node_and_counts_whole_under_a_max(rig):
    rig.step(job("low", CPU, 3))
    rig.step(eager(queues=[{"name": "default", "max": {"cpu": 7}}]))
    rig.step(tasks("a", {"exclusive": True}, priority=1))
    assert not rig.active("stopping")
    rig.step(eager())
    assert len(rig.active("stopping")) == 3
    rig.stop_victims()
    assert [each.job for each in rig.active()] == ["a"]


@pytest.mark.parametrize(
    ("bad", "error", "cause"),
    [
        (event("job.signalled", "a", {"signal": "USR3"}), Invalid, "unknown signal 'USR3'"),
        (event("job.cancelled", "a", {"indices": "99999-100000"}), Unprocessable, "index 100000"),
        (event("job.cancelled", "g", {"indices": "0"}), Unprocessable, "is a gang"),
        (event("job.requeue_requested", "nobody"), Unprocessable, "unknown job"),
        (gang("b", CPU, 2, on_failure="continue"), Invalid, "can't be a gang"),
        (gang("b", CPU, 2, max_running=1), Invalid, "less than its gang"),
        (tasks("b", {"indices": "1-3", "count": 2}), Invalid, "there are 3 `indices`"),
        (tasks("b", {"mounts": [{"source": "/a"}]}), Invalid, "no `image`"),
        (tasks("b", {"image": "i", "mounts": [{"source": "/a:/b"}]}), Invalid, "absolute path"),
        (tasks("b", {"token": True}, user="ada"), Invalid, "can't have a `token`"),
        (job("b", CPU, after_any=["nobody"]), Unprocessable, "`after_any` names"),
        (job("b", CPU, not_before="never"), Invalid, "can't be never"),
    ],
)
def test_bad_input_is_refused_with_its_cause(rig, bad, error, cause):
    rig.post(array("0-99999", held=True), gang("g", CPU, 2))
    with pytest.raises(error, match=cause):
        rig.post(bad)


def test_a_batch_cannot_name_tasks_without_bound(rig):
    rig.post(array("0-99999", held=True))
    with pytest.raises(TooLarge):
        rig.post(*[event("job.cancelled", "a", {"indices": "0-99999"})] * 3)
