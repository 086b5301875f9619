"""No input's cost grows faster than it does, and no turn does more than a fixed amount of it."""

import pytest

from allotd.events.errors import Invalid
from allotd.projections.state.cluster import State
from tests.stalls.cases import Case
from tests.stalls.growth import findings
from tests.stalls.inputs import INPUTS
from tests.stalls.meter import MeteredWriter


@pytest.mark.parametrize("seed", range(12))
def test_a_drawn_case_grows_in_proportion(seed):
    assert findings(Case.drawn(seed), 20) == []


@pytest.mark.parametrize(
    "case",
    [
        Case("tasks", "priority time_limit"),
        Case("jobs", "nothing", "priorities"),
        Case("groups", "status", "gang"),
        Case("dependants", "weight cap"),
        Case("reports", "flap"),
        Case("jobs", "drop_queue"),
    ],
    ids=str,
)
def test_a_case_that_once_grew_too_fast(case):
    assert findings(case, 20) == []


def test_the_search_finds_a_fold_that_goes_over_every_task(monkeypatch):
    update = State.update_job

    def update_and_settle(state, job, *changes):
        update(state, job, *changes)
        for allocation in state.attempts_of(job.id):
            state.recompute_allocation(allocation)

    monkeypatch.setattr(State, "update_job", update_and_settle)
    assert "grew" in findings(Case("tasks", "priority"), 20)[0]


@pytest.mark.parametrize("name", INPUTS)
async def test_the_longest_turn_of_a_large_input_grows_no_faster_than_it(name):
    async def longest_turn(scale):
        writer = MeteredWriter()
        writer.start_counting()
        for batch in INPUTS[name](scale):
            try:
                await writer.post(*batch)
            except Invalid:
                break
        return max((turn.total() for turn in writer.turns), default=1)

    assert await longest_turn(0.1) < 15 * await longest_turn(0.02)
