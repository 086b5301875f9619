"""Quotas and budgets, as they fill and empty in a forecast."""

import math
from collections import Counter
from collections.abc import Iterator

from allotd.projections.state.budgets import Purse, most_cost, period_of
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.quotas import ONE_JOB, Amounts, Quota, UserMaxJobs
from allotd.projections.state.stays import microseconds
from allotd.projections.state.totals import Totals


class Limits:
    def __init__(self, state: State, now: float) -> None:
        self._state, self._now = state, now
        self._left: dict[tuple[str, str, str], Totals] = {}
        self._quotas: dict[str, list[Quota]] = {}
        self._spare = {purse: purse.spare(now) for purse in state.purses.values()}
        self._runs = Counter[str]()
        self._tasks = Counter[str]()

    def renewals(self) -> Iterator[tuple[float, Purse]]:
        """When each budget next renews."""
        times = ((period_of(purse.budget, self._now)[1], purse) for purse in self._spare)
        return (each for each in times if each[0] < math.inf)

    def renew(self, purse: Purse, now: float) -> float:
        """Returns when it renews again."""
        self._spare[purse] = dict(purse.granted)
        return period_of(purse.budget, now)[1]

    def bind(self, job: Job) -> bool:
        queue = self._state.queues[job.queue]
        return bool(queue.purses or job.spec.max_running or queue.binds(job))

    def allow(self, job: Job, demand: Totals) -> bool:
        if self._tasks[job.id] >= (job.spec.max_running or math.inf):
            return False
        wanted = [(self._left[quota.id], self._cost(quota, job, demand)) for quota in self._on(job)]
        wanted += ((self._spare[each], most_cost(job, demand)) for each in self._purses(job))
        return all(
            cost.get(name, 0) <= max(units, 0)
            for left, cost in wanted
            for name, units in left.items()
        )

    def adopt(self, job: Job, tasks: int) -> None:
        """Note tasks that already run. The state's totals count them."""
        self._runs[job.id] += 1
        self._tasks[job.id] += tasks

    def take(self, job: Job, demand: Totals, tasks: int) -> None:
        for quota in self._on(job):
            _change(self._left[quota.id], self._cost(quota, job, demand), -1)
        for purse in self._purses(job):
            _change(self._spare[purse], most_cost(job, demand), -1)
        self.adopt(job, tasks)

    def give_back(self, job: Job, demand: Totals, tasks: int, unused_seconds: float) -> None:
        self._runs[job.id] -= 1
        self._tasks[job.id] -= tasks
        for quota in self._on(job):
            _change(self._left[quota.id], self._cost(quota, job, demand), 1)
        for purse in self._purses(job):
            _change(self._spare[purse], demand, microseconds(max(unused_seconds + job.grace, 0)))

    def _on(self, job: Job) -> list[Quota]:
        if job.id not in self._quotas:
            self._quotas[job.id] = list(self._state.queues[job.queue].quotas_on(job))
            for quota in self._quotas[job.id]:
                self._left.setdefault(quota.id, quota.headroom(quota.usage.allocated))
        return self._quotas[job.id]

    def _purses(self, job: Job) -> tuple[Purse, ...]:
        return self._state.queues[job.queue].purses

    def _cost(self, quota: Quota, job: Job, demand: Totals) -> Amounts:
        if isinstance(quota, UserMaxJobs):
            return {} if self._runs[job.id] else ONE_JOB
        return demand


def _change(left: Totals, amounts: Amounts, times: int) -> None:
    for name in left:
        left[name] += amounts.get(name, 0) * times
