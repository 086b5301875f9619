"""Finishes, retries, holds and requeues jobs, and enforces their time limits."""

import math
from collections.abc import Iterator

from allotd.daemon.scheduling.cache.timers import Timers
from allotd.daemon.scheduling.cycle import DECISIONS_PER_CYCLE, EFFORT_PER_STEP, Cycle
from allotd.events import decisions, limits
from allotd.events.data import Data
from allotd.events.times import describe_duration, to_datetime
from allotd.projections.fit.waiting import is_broken_gang, requests_of
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import Changes
from allotd.projections.state.jobs import Job


class JobReconciler:
    def __init__(self) -> None:
        self._time_limits = Timers()

    def run(self, cycle: Cycle, changes: Changes) -> None:
        state, now = cycle.state, cycle.now
        for id in changes.allocations:
            self._time_limits.set(id, _deadline(cycle, state.allocations.get(id)))
        for id in changes.updated:
            for allocation in state.attempts_of(id):
                self._time_limits.set(allocation.id, _deadline(cycle, allocation))
        # A timer may be older than a change that the scheduler has yet to see.
        due = (state.allocations[id] for id in self._time_limits.expired(now, DECISIONS_PER_CYCLE))
        overrun = {each.job or "": None for each in due if _deadline(cycle, each) <= now}
        for id in changes.jobs | overrun:
            job = state.jobs.get(id)
            if job and not job.outcome:
                _reconcile(cycle, job, id in overrun)
        cycle.wake(self._time_limits.next_at)


def _deadline(cycle: Cycle, allocation: Allocation | None) -> float:
    if allocation is None or allocation.job is None or not allocation.live:
        return math.inf
    job = cycle.state.jobs.get(allocation.job)
    return allocation.timed_from + job.time_limit if job and not job.outcome else math.inf


def _reconcile(cycle: Cycle, job: Job, overran: bool) -> None:
    counts = job.counts
    if outcome := _outcome(cycle, job, overran):
        _stop_all(cycle, job, outcome)
        return
    if counts["failed"] > job.failures_answered:
        doublings = min(counts["failed"] - 1, 30)
        backoff = min(cycle.config.retry_backoff * 2**doublings, limits.RETRY_BACKOFF_SECONDS)
        cycle.decide(
            job.id, decisions.JobRetrying(counts["failed"], to_datetime(cycle.now + backoff))
        )
    if job.disruptions.exhausted:
        cycle.decide(job.id, decisions.JobHeld(job.disruptions.exhausted))
    if is_broken_gang(job):
        left = job.present(counts)
        message = f"its gang fell below its minimum: {left} of {job.minimum} tasks were left"
        _stop_all(cycle, job, decisions.JobRequeued(message))
        return
    if counts["starting"] or counts["running"]:
        for allocation in _surplus(cycle, job):
            is_last = len(cycle.decisions) + 1 >= DECISIONS_PER_CYCLE
            cycle.decide(allocation.id, decisions.AllocationDismissed("surplus"), halt=is_last)
            cycle.count_as_stopping(allocation)
            if is_last:
                break
    if job.reserved and (not requests_of(job) or job.not_before > cycle.now):
        cycle.decide(job.id, decisions.JobReleased("it has nothing to place now"), halt=True)


def _outcome(cycle: Cycle, job: Job, overran: bool) -> decisions.JobFinished | None:
    counts = job.counts
    if job.failed_dependency:
        return decisions.JobFinished(
            "cancelled", f"its dependency {job.failed_dependency} did not succeed"
        )
    if counts["succeeded"] and all(
        g.counts["succeeded"] >= g.task.count for g in job.groups.values()
    ):
        return decisions.JobFinished("succeeded")
    if counts["failed"] > job.spec.retries:
        return decisions.JobFinished("failed", _last_failure(cycle, job))
    if counts["lost"] and job.spec.on_lost == "fail":
        return decisions.JobFinished("failed", "a task was lost with its node")
    if overran:
        limit = describe_duration(job.time_limit)
        return decisions.JobFinished("failed", f"a task ran past its time_limit of {limit}")
    return None


def _last_failure(cycle: Cycle, job: Job) -> str:
    failures = [each for each in cycle.state.attempts_of(job.id) if each.attempt_state == "failed"]
    last = max(failures, key=lambda each: each.end.time if each.end else 0)
    code = f" with exit code {last.exited.data.exit_code}" if last.exited else ""
    note = f": {last.noted.data.message}" if last.noted else ""
    return f"{last.id} {last.status}{code}{note}"[:1000]


def _stop_all(cycle: Cycle, job: Job, decision: Data) -> None:
    live = job.counts["starting"] + job.counts["running"]
    # For so many tasks the fold marks them as stopping faster than the cycle could, so wait for it.
    is_large = live > EFFORT_PER_STEP
    cycle.decide(job.id, decision, halt=is_large or job.reserved is not None)
    cycle.backlog.drop(job.id)
    if is_large:
        cycle.stopping.setdefault(job.id, [])
    elif live:
        for allocation in cycle.state.attempts_of(job.id):
            if allocation.live:
                cycle.count_as_stopping(allocation)


def _surplus(cycle: Cycle, job: Job) -> Iterator[Allocation]:
    """Attempts beyond a group's count: those that the daemon did not place, then the newest."""
    extra = {name: job.present(g.counts) - g.task.count for name, g in job.groups.items()}
    crowded: dict[str, list[Allocation]] = {name: [] for name, n in extra.items() if n > 0}
    for allocation in cycle.state.attempts_of(job.id) if crowded else ():
        if allocation.live and allocation.task in crowded:
            crowded[allocation.task].append(allocation)
    for name, live in crowded.items():
        live.sort(key=lambda each: (each.placement is None, each.started, each.id))
        yield from live[-extra[name] :]
