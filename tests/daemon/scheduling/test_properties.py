import json
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.daemon.scheduling.placement import nominations
from tests.daemon.scheduling.helpers import ACTIONS, EVERY_ORDER
from tests.daemon.scheduling.workloads import play, run_workload
from tests.support.builders import eager, ended, job, node
from tests.support.rig import Rig

REGRESSIONS = sorted(Path(__file__).with_name("regressions").glob("*.jsonl"))


@pytest.mark.parametrize("part", range(4))
def test_every_subset_and_order_of_actions_keeps_the_invariants(part):
    for seed, actions in list(enumerate(EVERY_ORDER))[part::4]:
        rig = run_workload(Random(seed), actions, rounds=4)
        assert actions or not rig.logged("job.placed")


@pytest.mark.parametrize("file", REGRESSIONS, ids=lambda file: file.stem)
def test_a_workload_that_once_failed_keeps_the_invariants_and_comes_to_rest(file):
    rig = Rig()
    for line in file.read_text().splitlines():
        play(rig, json.loads(line))
    assert rig.logged("job.placed")
    assert_comes_to_rest(rig)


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


def test_nominations_are_all_placed_when_a_cycle_can_check_only_one(monkeypatch):
    monkeypatch.setattr(nominations, "_TASKS_PER_CYCLE", 0)
    rig = Rig()
    rig.step(eager(), node("n1", cpu=6), job("low", {"cpu": 1}, 6))
    rig.step(*(job(f"high{n}", {"cpu": 1}, priority=1) for n in range(6)))
    rig.stop_victims()
    assert sorted(each.job for each in rig.active()) == [f"high{n}" for n in range(6)]
