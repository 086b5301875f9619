"""Finishes, retries, holds and requeues jobs, as their tasks end or run out of time."""

from collections.abc import Iterator

from allotd.daemon.scheduling.cycle import DECISIONS_PER_CYCLE, EFFORT_PER_STEP, Cycle
from allotd.daemon.scheduling.reconcile import pods
from allotd.daemon.scheduling.reconcile.tasks import TaskTimers, backoff, decide_for_tasks, overran
from allotd.events import decisions
from allotd.events.data import Data
from allotd.events.times import describe_duration, to_datetime
from allotd.projections.fit.waiting import is_broken_gang, requests_of
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import Changes
from allotd.projections.state.jobs import Job
from allotd.projections.state.stops import awaits_end
from allotd.projections.wording import AWAITED, count

_EVICTED = decisions.JobFinished("failed", "it was evicted, and may not run again", "evicted")


class JobReconciler:
    def __init__(self) -> None:
        self._timers = TaskTimers()

    def run(self, cycle: Cycle, changes: Changes) -> None:
        due = self._timers.due(cycle, changes)
        for id in changes.jobs | dict.fromkeys(due):
            job = cycle.state.jobs.get(id)
            if job and not job.outcome and (id in due or not _is_uneventful(job)):
                _reconcile(cycle, job, due.get(id, []))


def _is_uneventful(job: Job) -> bool:
    """Whether its only task waits for its first attempt, or has that one under way."""
    counts, group = job.counts, job.group(None)
    under_way = counts["starting"] + counts["running"]
    if job.total > 1 or not under_way == sum(counts.values()) <= 1:
        return False
    return not (job.reserved or job.failed_dependency or job.spec.pods or group.cancelled.bits)


def _reconcile(cycle: Cycle, job: Job, due: list[Allocation]) -> None:
    counts, over = job.counts, list(overran(cycle, job, due)) if due else []
    if outcome := _outcome(cycle, job, over):
        _stop_all(cycle, job, outcome)
        return
    if job.is_spent:
        pods.restore_refused(cycle, job)
    elif job.has_unanswered_failure:
        not_before = to_datetime(cycle.now + backoff(cycle, counts["failed"] - 1))
        cycle.decide(job.id, decisions.JobRetrying(counts["failed"], not_before))
    if job.disruptions.exhausted:
        cycle.decide(job.id, decisions.JobHeld(job.disruptions.exhausted))
    if over and job.is_gang and job.may_restart(over[0]):
        message = f"it reached its time_limit of {describe_duration(job.time_limit)}"
        _stop_all(cycle, job, decisions.JobRequeued(message, timed_out=True))
        return
    if is_broken_gang(job) and not over and job.fatal_cause != "time_limit":
        left = job.present(counts)
        message = f"its gang fell below its minimum: {left} of {job.minimum} tasks were left"
        _stop_all(cycle, job, decisions.JobRequeued(message))
        return
    if due:
        decide_for_tasks(cycle, job, due)
    elif (counts["starting"] or counts["running"]) and not job.is_spent:
        for allocation in _surplus(cycle, job):
            is_last = len(cycle.decisions) + 1 >= DECISIONS_PER_CYCLE
            cycle.decide(allocation.id, decisions.AllocationDismissed("surplus"), halt=is_last)
            cycle.count_as_stopping(allocation)
            if is_last:
                break
    is_moving = job.nomination and any(map(job.moving, job.groups.values())) and not job.held
    if job.reserved and not is_moving and (not requests_of(job) or job.not_before > cycle.now):
        cycle.decide(job.id, decisions.JobReleased("it has nothing to place now"), halt=True)


def _outcome(cycle: Cycle, job: Job, over: list[Allocation]) -> decisions.JobFinished | None:
    if job.failed_dependency:
        kind, other = job.failed_dependency
        message = f"its dependency {other} did not {AWAITED[kind]}"
        return decisions.JobFinished("cancelled", message, "dependency")
    if job.spec.pods:
        return _out_of_time(cycle, job, over) or pods.outcome(cycle, job)
    if finished := _once_done(job):
        return finished
    if job.is_array:
        return None
    if job.fatal_stops and not job.counts["leaving"]:
        return _timed_out(job) if job.fatal_cause == "time_limit" else _EVICTED
    if job.counts["failed"] > job.spec.retries:
        return decisions.JobFinished("failed", _last_failure(cycle, job))
    if job.has_fatal_loss:
        return decisions.JobFinished("failed", "a task was lost with its node", "lost")
    if job.is_evicted_for_good:
        return _EVICTED
    return _out_of_time(cycle, job, over)


def _out_of_time(cycle: Cycle, job: Job, over: list[Allocation]) -> decisions.JobFinished | None:
    """The timer alone decides only where the task's end might never be heard."""
    goes_on = all(job.may_restart(each) or awaits_end(cycle.state, each) for each in over)
    return None if goes_on else _timed_out(job)


def _timed_out(job: Job) -> decisions.JobFinished:
    message = f"a task ran past its time_limit of {describe_duration(job.time_limit)}"
    if job.spec.on_timeout == "requeue":
        message += f", after {count(job.spec.max_restarts, 'restart')}"
    return decisions.JobFinished("failed", message, "time_limit")


def _once_done(job: Job) -> decisions.JobFinished | None:
    """Its outcome, if its leaders, or else all its tasks, will not run again."""
    groups = job.groups.values()
    if len(groups) > 1:
        groups = {g.name: g for g in groups if g.task.leader}.values() or groups
    for group in groups:
        if group.done < group.task.count:
            return None
    if failed := job.counts["given_up"]:
        return decisions.JobFinished("failed", f"{failed} of its {count(job.total, 'task')} failed")
    if not any(group.counts["succeeded"] for group in groups):
        return decisions.JobFinished("cancelled", "its tasks were cancelled")
    if cancelled := sum(len(group.cancelled) for group in groups):
        message = (
            f"{cancelled} of its {job.total} tasks {'was' if cancelled == 1 else 'were'} cancelled"
        )
        return decisions.JobFinished("cancelled", message)
    return decisions.JobFinished("succeeded")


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
