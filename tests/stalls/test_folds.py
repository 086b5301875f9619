"""A fold costs what its event changes, and the scheduler follows it a part at a time."""

import pytest

from allotd.daemon.scheduling.cache import change_feed
from tests.stalls.meter import Meter
from tests.support.builders import eager, event, job, node
from tests.support.rig import Rig


def running(tasks, **spec):
    rig = Rig(checked=False)
    rig.step(node("n1", cpu=tasks), job("j", {"cpu": 1}, count=tasks, **spec))
    assert len(rig.active()) == tasks
    return rig


@pytest.mark.parametrize("change", [{"priority": 3}, {"time_limit": "1h"}, {"held": True}])
def test_updating_a_job_costs_the_same_however_many_tasks_it_runs(change):
    def work(tasks):
        rig = running(tasks)
        with Meter() as meter:
            rig.post(*[event("job.updated", "j", change)] * 20)
        return meter.calls.total()

    assert work(500) < 1.5 * work(50)


@pytest.mark.parametrize("tasks", [2, 100])
def test_running_tasks_follow_a_new_priority(tasks):
    rig = running(tasks, priority=5)
    rig.step(eager(), job("other", {"cpu": 1}, priority=3))
    assert not rig.active("stopping")
    rig.step(event("job.updated", "j", {"priority": 1}))
    assert len(rig.active("stopping")) == 1


def test_a_longer_time_limit_holds_before_the_scheduler_has_seen_it(monkeypatch):
    rig = Rig()
    names = [f"j{n}" for n in range(5)]
    rig.step(node("n1", cpu=5), *(job(name, {"cpu": 1}, time_limit=10) for name in names))
    monkeypatch.setattr(change_feed, "WORK_PER_CYCLE", 1)
    rig.post(*(event("job.updated", name, {"time_limit": 100}) for name in names))
    rig.now += 50
    rig.settle()
    assert not rig.logged("job.finished")
    rig.advance(51)
    assert len(rig.logged("job.finished")) == 5


def test_nothing_is_placed_out_of_order_while_changes_are_unseen(monkeypatch):
    monkeypatch.setattr(change_feed, "WORK_PER_CYCLE", 1)
    rig = Rig()
    rig.step(node("n1", cpu=1), *(job(f"j{n}", {"cpu": 1}, priority=n) for n in range(9)))
    assert [each.job for each in rig.active()] == ["j8"]
