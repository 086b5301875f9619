"""A job succeeds only if each of its tasks has, and the failed ones can be run again."""

import pytest
from msgspec.structs import replace

from allotd.events.decisions import JobFinished
from allotd.events.errors import Unprocessable
from tests.daemon.scheduling.test_job_options import CPU, array, end, live, view
from tests.support.builders import config, ended, event, job, node
from tests.support.rig import Rig

CANCEL_ONE = event("job.cancelled", "a", {"indices": "2"})
REQUEUE_FAILED = event("job.requeue_requested", "a", {"failed": True})


@pytest.fixture
def rig():
    rig = Rig()
    rig.step(node("n1", cpu=8))
    return rig


def run_to_the_end(rig):
    ran = []
    while tasks := {index: each for index, each in live(rig).items() if each.job == "a"}:
        ran += tasks
        end(rig, "succeeded", *tasks)
    return ran


@pytest.mark.parametrize("submitted", ["before", "later", "once it is archived"])
@pytest.mark.parametrize("max_running", [1, 4], ids=["waiting", "running"])
@pytest.mark.parametrize("kind", [{"on_failure": "continue"}, {}], ids=["array", "plain"])
def test_a_merge_does_not_run_without_a_cancelled_shard(rig, kind, max_running, submitted):
    merge = job("merge", CPU, after=["a"])
    rig.step(job("a", CPU, 4, max_running=max_running, **kind))
    rig.step(CANCEL_ONE, *[merge] * (submitted == "before"))
    rig.stop_victims()
    assert run_to_the_end(rig) == [0, 1, 3]
    shards = view(rig)
    if submitted != "before":
        rig.advance(0 if submitted == "later" else 90_000)
        rig.step(merge)
    assert (view(rig, "merge").status, view(rig, "merge").cause) == ("cancelled", "dependency")
    assert (shards.status, shards.message) == ("cancelled", "1 of its 4 tasks was cancelled")


def test_a_merge_runs_once_the_cancelled_shard_has_run_after_all(rig):
    rig.step(array("0-3", max_running=1), job("merge", CPU, after=["a"]), CANCEL_ONE)
    rig.step(event("job.requeue_requested", "a", {"indices": "2"}))
    assert run_to_the_end(rig) == [0, 1, 2, 3]
    assert view(rig, "merge").status == "scheduled"


@pytest.mark.parametrize("wait", [0, 90_000], ids=["in memory", "archived"])
def test_a_job_that_an_earlier_edition_let_succeed_without_a_task_releases_nothing(rig, wait):
    rig.step(array("1-2"), CANCEL_ONE)
    rig.stop_victims()
    rig.post(ended(live(rig)[1].id))
    finished = JobFinished("succeeded", "without 1 cancelled task")
    rig.state.apply(replace(rig.records[-1], seq=rig.state.seq + 1, subject="a", data=finished))
    assert view(rig).status == "succeeded"
    rig.advance(wait)
    rig.step(job("merge", CPU, after=["a"]))
    assert view(rig, "merge").status == "cancelled"


@pytest.mark.parametrize("retry", ["runs", "has succeeded"])
@pytest.mark.parametrize("kind", [{"on_failure": "continue"}, {}], ids=["array", "plain"])
def test_a_failure_that_is_corrected_to_a_success_does_not_stand_in_for_another_task(
    rig, kind, retry
):
    rig.step(config(retry_backoff=0), job("a", CPU, 3, max_running=1, retries=1, **kind))
    first = live(rig)[0]
    end(rig, "failed", 0)
    while 0 not in live(rig):
        end(rig, "succeeded", *live(rig))
    if retry == "has succeeded":
        end(rig, "succeeded", 0)
    rig.advance(1)
    rig.step(ended(first.id, "succeeded"))
    rig.stop_victims()
    run_to_the_end(rig)
    succeeded = {each.index for each in rig.state.attempts_of("a") if each.status == "succeeded"}
    assert succeeded == {0, 1, 2}
    assert (view(rig).status, view(rig).counts.succeeded) == ("succeeded", 3)


def test_only_the_failed_tasks_of_a_sweep_run_again(rig):
    rig.step(array("0-4"), job("merge", CPU, after=["a"]))
    end(rig, "failed", 0, 3)
    end(rig, "succeeded", 1)
    healthy = {each.id for each in rig.active()}
    rig.step(REQUEUE_FAILED)
    assert not rig.active("stopping")
    assert sorted(each.index for each in rig.active() if each.id not in healthy) == [0, 3]
    assert sorted(run_to_the_end(rig)) == [0, 2, 3, 4]
    assert (view(rig).status, view(rig, "merge").status) == ("succeeded", "scheduled")


def test_failed_tasks_are_chosen_among_the_indices(rig):
    rig.step(array("0-3"), CANCEL_ONE)
    rig.stop_victims()
    end(rig, "failed", 0, 3)
    rig.step(event("job.requeue_requested", "a", {"failed": True, "indices": "1-3"}))
    assert {index: each.restarts for index, each in live(rig).items()} == {1: 0, 3: 1}


def test_only_an_array_has_failed_tasks_to_run_again(rig):
    rig.step(job("a", CPU, 2))
    with pytest.raises(Unprocessable, match="is not an array"):
        rig.post(REQUEUE_FAILED)
