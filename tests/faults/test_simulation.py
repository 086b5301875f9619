import os
import subprocess
import sys
from collections import Counter

from allotd.events.data import Decision
from allotd.projections.event_types import EVENT_TYPES
from tests.faults.simulation import FAULTS, Simulation
from tests.faults.world import RATES

SEEDS = range(100)
ELSEWHERE = "allocation.restored", "allocation.moved", "allocation.marked_idle", "user.signed_in"
"""The scheduler's own tests, and those of people, call for these."""


def test_no_fault_breaks_a_guarantee():
    """And the seeds are worth running: they meet every fault, and call for every decision."""
    faults, logged = Counter(), set()
    for seed in SEEDS:
        simulation = Simulation(seed).run()
        faults += simulation.world.faults
        logged |= {type(record.data) for record in simulation.referee.records}
    assert set(faults) == {*RATES, *FAULTS}
    decisions = {kind for kind in EVENT_TYPES if issubclass(kind, Decision)}
    assert {kind.TYPE for kind in decisions - logged} == {"token.revoked", *ELSEWHERE}


def test_a_seed_gives_the_same_log_in_any_process():
    command = [sys.executable, "-m", "tests.faults", "0", "2", "--log"]
    env = {**os.environ, "PYTHONHASHSEED": "random"}
    elsewhere = subprocess.run(command, env=env, capture_output=True, check=True).stdout
    here = [line for seed in range(3) for line in Simulation(seed).run().lines]
    assert elsewhere.splitlines() == [*here, b"3 of 3 seeds passed"]
