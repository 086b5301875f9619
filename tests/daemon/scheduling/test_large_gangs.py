"""Searches for a large gang's room are bounded, and still find it."""

from allotd.events import limits
from tests.stalls.inputs import gang_that_just_misses_every_rack, racks
from tests.support.builders import eager, event, job, node
from tests.support.rig import Rig


def test_a_search_over_many_racks_goes_on_in_later_cycles():
    nodes, submission = gang_that_just_misses_every_rack(1)
    roomy = [node(f"x{n}", {"rack": "roomy"}, cpu=11) for n in range(100)]
    rig = Rig(checked=False)
    rig.post(*nodes, *roomy, *submission, job("small", {"cpu": 1}))
    rig.cycle()
    assert not rig.state.attempts_of("j")
    rig.settle()
    assert {each.node[0] for each in rig.state.attempts_of("j")} == {"x"}


def test_a_large_gang_evicts_no_more_than_it_needs():
    rig = Rig(checked=False)
    rig.step(eager(), *racks(1000, 4), job("low", {"cpu": 1}, 3500))
    rig.step(job("j", {"cpu": 1}, 3000, min_available="all", priority=1))
    assert len(rig.active("stopping")) == 2500
    rig.stop_victims()
    assert rig.state.jobs["j"].status == "scheduled"


def test_a_gang_past_the_limit_in_an_older_log_is_passed_over_and_says_why(monkeypatch):
    rig = Rig()
    rig.post(node("n1", cpu=9), job("j", {"cpu": 1}, 4, min_available="all"))
    monkeypatch.setattr(limits, "GANG_TASKS", 3)
    rig.step(job("next", {"cpu": 1}))
    assert [each.job for each in rig.active()] == ["next"]
    assert "a gang has at most 3 tasks" in rig.why(rig.state.jobs["j"]).message
    assert rig.post(event("job.cancelled", "j")) == ["applied"]
