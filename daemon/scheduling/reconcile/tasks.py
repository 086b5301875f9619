"""The timers of single tasks: warnings, time limits and, in an array, retries."""

import math
from collections.abc import Iterator

from allotd.daemon.scheduling.cache.timers import Timers
from allotd.daemon.scheduling.cycle import DECISIONS_PER_CYCLE, Cycle
from allotd.events import decisions, limits
from allotd.events.data import Data
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import Changes
from allotd.projections.state.jobs import Job


class TaskTimers:
    def __init__(self) -> None:
        self._timers = Timers()

    def due(self, cycle: Cycle, changes: Changes) -> dict[str, list[Allocation]]:
        """By job, the allocations that need a decision now."""
        state, found = cycle.state, dict[str, list[Allocation]]()
        for id in changes.allocations:
            self._timers.set(id, _next_time(cycle, state.allocations.get(id)))
        for id in changes.updated:
            for allocation in state.attempts_of(id):
                self._timers.set(allocation.id, _next_time(cycle, allocation))
        for id in list(self._timers.expired(cycle.now, DECISIONS_PER_CYCLE)):
            allocation = state.allocations[id]
            # A timer may be older than a change that the scheduler has yet to see.
            if (at := _next_time(cycle, allocation)) <= cycle.now:
                found.setdefault(allocation.job or "", []).append(allocation)
            else:
                self._timers.set(id, at)
        cycle.wake(self._timers.next_at)
        return found


def overran(cycle: Cycle, job: Job, due: list[Allocation]) -> Iterator[Allocation]:
    return (each for each in due if each.live and each.timed_from + job.time_limit <= cycle.now)


def decide_for_tasks(cycle: Cycle, job: Job, due: list[Allocation]) -> None:
    """Decide on each due task of a job that does not end with it."""
    over = {each.id for each in overran(cycle, job, due)}
    for allocation in due:
        if allocation.id in over:
            cycle.decide(allocation.id, _at_time_limit(job, allocation))
            cycle.count_as_stopping(allocation)
        elif allocation.live:
            cycle.decide(allocation.id, decisions.AllocationWarned())
        else:
            cycle.decide(allocation.id, _after_end(job, allocation))
            cycle.backlog.drop(job.id)


def backoff(cycle: Cycle, earlier_failures: int) -> float:
    doubled = cycle.config.retry_backoff * 2.0 ** min(earlier_failures, 30)
    return min(doubled, limits.RETRY_BACKOFF_SECONDS)


def _at_time_limit(job: Job, allocation: Allocation) -> Data:
    if job.is_array and not job.may_restart(allocation):
        return decisions.AllocationGivenUp("time_limit")
    return decisions.AllocationDismissed("time_limit")


def _after_end(job: Job, allocation: Allocation) -> Data:
    if allocation.attempt_state == "lost":
        return decisions.AllocationGivenUp("lost")
    if job.retries_used.get(job.key_of(allocation), 0) < job.spec.retries:
        return decisions.AllocationRetried()
    return decisions.AllocationGivenUp("failed")


def _next_time(cycle: Cycle, allocation: Allocation | None) -> float:
    job = cycle.state.jobs.get(allocation.job or "") if allocation else None
    if allocation is None or job is None or job.outcome:
        return math.inf
    if allocation.live:
        limit, warning = job.time_limit, job.spec.warning
        if warning and allocation.warned_for != limit and limit < math.inf:
            # A signal at its very start would come before the task could handle it.
            limit -= min(warning.before, limit / 2)
        return allocation.timed_from + limit
    if not job.is_array:
        return math.inf
    if allocation.attempt_state == "lost" and job.spec.on_lost == "fail":
        return 0
    if allocation.attempt_state != "failed" or allocation.end is None:
        return math.inf
    used = job.retries_used.get(job.key_of(allocation), 0)
    if used >= job.spec.retries or allocation.end.recorded > cycle.state.recorded:
        return 0
    return allocation.end.recorded + backoff(cycle, used)
