"""Whether more work fits in every budget."""

from typing import NamedTuple

from allotd.projections.state.budgets import Purse, most_cost
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import Totals, add


class Shortfall(NamedTuple):
    purse: Purse
    resource: str
    cost: int


class Funds:
    """What the budgets can still promise at one time, less what has been spent through it."""

    def __init__(self, state: State, now: float) -> None:
        self._state, self._now = state, now
        self._spare: dict[Purse, Totals] = {}

    def spare(self, path: str, resource: str) -> float:
        """The least that any budget over the queue has to spare."""
        purses = (each for each in self._state.queues[path].purses if resource in each.granted)
        return min((self._of(each).get(resource, 0) for each in purses), default=float("inf"))

    def shortfall(self, job: Job, demand: Totals) -> Shortfall | None:
        for purse in self._state.queues[job.queue].purses:
            for name, cost in most_cost(job, demand).items():
                if name in purse.granted and cost > max(self._of(purse).get(name, 0), 0):
                    return Shortfall(purse, name, cost)
        return None

    def spend(self, job: Job, demand: Totals) -> None:
        for purse in self._state.queues[job.queue].purses:
            add(self._of(purse), most_cost(job, demand), -1)

    def _of(self, purse: Purse) -> Totals:
        if purse not in self._spare:
            self._spare[purse] = purse.spare(self._now)
        return self._spare[purse]
