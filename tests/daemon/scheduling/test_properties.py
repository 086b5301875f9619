from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.daemon.scheduling.helpers import ACTIONS, EVERY_ORDER, ended
from tests.daemon.scheduling.workloads import run_workload


@pytest.mark.parametrize("part", range(4))
def test_every_subset_and_order_of_actions_keeps_the_invariants(part):
    for seed, actions in list(enumerate(EVERY_ORDER))[part::4]:
        rig = run_workload(Random(seed), actions, rounds=4)
        assert actions or not rig.logged("job.placed")


@pytest.mark.parametrize("seed", [23, 54, 91, 108, 179])
def test_workloads_that_once_kept_the_scheduler_busy_come_to_rest(seed):
    random, actions = Random(seed), list(ACTIONS)
    random.shuffle(actions)
    if random.random() < 0.4:
        actions = actions[: random.randint(2, 4)]
    assert_comes_to_rest(run_workload(random, actions, rounds=12))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True), st.permutations(ACTIONS))
def test_random_workloads_keep_the_invariants_and_come_to_rest(random, actions):
    assert_comes_to_rest(run_workload(random, actions, rounds=12))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True), st.permutations(ACTIONS))
def test_whatever_can_run_at_all_gets_its_turn(random, actions):
    rig = run_workload(random, actions, rounds=8, upsets=False)
    rig.advance(5)
    while running := rig.active():
        rig.step(*(ended(each.id) for each in running))
        rig.advance(5)
    assert not [job.id for job in rig.state.jobs.values() if job.nomination]
    rig.advance(400)
    assert not rig.active()


def assert_comes_to_rest(rig):
    for _ in range(2):
        rig.advance(1000)
        rig.stop_victims()
    assert rig.wake_at > rig.now
    assert not rig.active("stopping")
