"""Frees the room that is reserved for jobs which a budget stops, and waits for it to renew."""

from allotd.daemon.scheduling.cycle import Cycle
from allotd.events.decisions import JobReleased
from allotd.projections.state.budgets import period_of


def follow_budgets(cycle: Cycle) -> None:
    if not cycle.state.purses:
        return
    cycle.wake(min(period_of(each.budget, cycle.now)[1] for each in cycle.state.purses.values()))
    unaffordable = cycle.unaffordable()
    for job in cycle.state.reserving.values():
        classes = cycle.backlog.classes_of(job.id)
        if job.reservation and classes and all(unaffordable[each.index] for each in classes):
            cycle.decide(job.id, JobReleased("its budget no longer covers it"), halt=True)
