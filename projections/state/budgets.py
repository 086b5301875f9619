"""A queue's budget: what is left of it by the ledger, and what running tasks may still take."""

import math
from datetime import UTC, datetime

from allotd.events.config import Budget
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job
from allotd.projections.state.ledger import Ledger
from allotd.projections.state.stays import microseconds
from allotd.projections.state.totals import Totals, add

UNIT_HOUR = 1000 * 3600 * 10**6
"""A core or a GPU for an hour. Amounts here are in thousandths of one, times microseconds."""

_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def period_of(budget: Budget, now: float) -> tuple[float, float]:
    """When the present period began, and when the budget renews."""
    if budget.per is None:
        return -math.inf, math.inf
    today, length = datetime.fromtimestamp(now, UTC), _MONTHS[budget.per]
    first = (today.year * 12 + today.month - 1) // length * length
    start, end = (datetime(n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in (first, first + length))
    return start.timestamp(), end.timestamp()


def most_cost(job: Job, demand: Totals) -> Totals:
    """What tasks of this size take if they use up their time limit, and then their grace."""
    span = microseconds(job.time_limit + job.grace)
    return {name: units * span for name, units in demand.items()}


class Purse:
    """It holds for one budget, and for the queues below it too."""

    def __init__(self, path: str, budget: Budget, ledger: Ledger) -> None:
        self.path, self.budget, self._ledger = path, budget, ledger
        self.granted = {name: round(hours * UNIT_HOUR) for name, hours in budget.hours.items()}
        self.running: dict[str, tuple[int, Totals]] = {}
        """By allocation: the microsecond by which it must have ended, and its size."""
        self._holding: Totals = {}
        self._due: Totals = {}
        """The sum of each size times that microsecond."""
        self._earliest = math.inf
        """No running task is due before this microsecond."""

    def count(self, job: Job, allocation: Allocation, sign: int) -> None:
        if sign > 0:
            due = microseconds(allocation.timed_from + job.time_limit + job.grace)
            size = allocation.resources.units
            self.running[allocation.id], self._earliest = (due, size), min(self._earliest, due)
        else:
            due, size = self.running.pop(allocation.id)
        add(self._holding, size, sign)
        add(self._due, size, sign * due)

    def used(self, now: float) -> Totals:
        account = self._ledger.queues.get(self.path)
        used = account.used(period_of(self.budget, now)[0], now) if account else {}
        return {name: used.get(name, 0) for name in self.granted}

    def promised(self, now: float) -> Totals:
        """What the running tasks may still take. One that is overdue is promised nothing."""
        instant = microseconds(now)
        promised = {
            n: self._due.get(n, 0) - self._holding.get(n, 0) * instant for n in self.granted
        }
        if self._earliest < instant:
            self._earliest = min((due for due, _ in self.running.values()), default=math.inf)
            for due, size in self.running.values():
                for name in self.granted if due < instant else ():
                    promised[name] += size.get(name, 0) * (instant - due)
        return promised

    def spare(self, now: float) -> Totals:
        """What new tasks may be promised. It can be negative."""
        used, promised = self.used(now), self.promised(now)
        return {name: most - used[name] - promised[name] for name, most in self.granted.items()}
