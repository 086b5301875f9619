"""Nothing waits while its room is free."""

from random import Random

import pytest

from allotd.daemon.scheduling.placement import nominations
from tests.daemon.scheduling.free_room import assert_nothing_waits_while_its_room_is_free
from tests.daemon.scheduling.helpers import ACTIONS
from tests.daemon.scheduling.workloads import fragmenting_steps, run_workload
from tests.support.builders import config, ended, event, job, node
from tests.support.rig import Rig

MOVING = config(actions=["allocate", "consolidate"], placement="spread", preemption_delay=0)


def running(rig):
    return {each.job for each in rig.active()}


def move_one_of_two():
    rig = Rig()
    rig.step(MOVING, node("a", gpu=4), node("b", gpu=4), job("x", {"gpu": 2}), job("y", {"gpu": 2}))
    rig.step(job("large", {"gpu": 4}))
    assert len(rig.logged("allocation.moved")) == 1
    return rig


def test_a_moved_task_starts_in_a_place_that_it_fills():
    rig = move_one_of_two()
    rig.stop_victims()
    assert running(rig) == {"x", "y", "large"}


def test_a_moved_task_starts_after_the_job_that_it_gave_way_to_is_cancelled():
    rig = move_one_of_two()
    [moved] = rig.active("stopping")
    rig.step(event("job.cancelled", "large"), event("node.cordoned", moved.node))
    rig.stop_victims()
    assert running(rig) == {"x", "y"}


@pytest.mark.parametrize("limit", ["node", "queue"])
def test_room_that_is_freed_in_the_commit_that_fills_the_rest_is_used(limit):
    rig, most = Rig(), {"cpu": 2} if limit == "queue" else {}
    rig.step(config(actions=["allocate"], queues=[{"name": "default", "max": most}]))
    rig.step(node("n", cpu=8 if most else 2), job("first", {"cpu": 1}))
    [first] = rig.active()
    rig.post(job("second", {"cpu": 1}), job("third", {"cpu": 1}))
    rig.cycle()
    rig.step(ended(first.id))
    assert running(rig) == {"second", "third"}


def test_workloads_that_need_moves_keep_the_invariants():
    rigs = [run_workload(Random(seed), ACTIONS, 4, steps=fragmenting_steps) for seed in range(20)]
    assert sum(len(rig.logged("allocation.moved")) for rig in rigs) >= 20


def test_the_check_catches_a_scheduler_that_forgets_a_nominee(monkeypatch):
    rig = move_one_of_two()
    monkeypatch.setattr(nominations, "take_up", lambda cycle: None)
    rig.stop_victims()
    with pytest.raises(AssertionError, match="waits, though its room is free"):
        assert_nothing_waits_while_its_room_is_free(rig.state, rig.now)
