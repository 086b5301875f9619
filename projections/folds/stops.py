"""What a stop costs a job, and how it is lifted when the task turns out to have ended by itself."""

from allotd.events import decisions
from allotd.events.data import Decision
from allotd.events.facts import NEVER_STARTED
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.stops import awaits_end


def count(state: State, job: Job, allocation: Allocation, sign: int) -> None:
    """Add or take back what its stop does to its job. The caller must recompute the allocation."""
    stop = allocation.dismissal.data if allocation.dismissal else None
    if not allocation.stop_is_fatal:
        if isinstance(stop, decisions.AllocationDismissed) and stop.reason == "time_limit":
            key = job.key_of(allocation)
            job.timeouts[key] = job.timeouts.get(key, 0) + sign
        return
    was_doomed = job.is_doomed
    if sign > 0:
        job.fatal_stops[allocation.id] = "evicted" if allocation.is_evicted else "time_limit"
    else:
        del job.fatal_stops[allocation.id]
    if job.is_array:
        allocation.verdict = "given_up" if sign > 0 else None
    for group in job.groups.values() if was_doomed != job.is_doomed else ():
        state.recompute_group(job, group)


def reconsider(state: State, job: Job, allocation: Allocation) -> None:
    """Called with its newest end, which may correct the one that a stop was lifted for."""
    if allocation.lifted and not (allocation.dismissal or allocation.verdict):
        allocation.dismissal, allocation.lifted = allocation.lifted, None
        count(state, job, allocation, 1)
        state.recompute_allocation(allocation)
    if not _is_reversible(job, allocation):
        return
    if job.is_gang and allocation.placed and allocation.placed.seq < job.requeued_at:
        _reconsider_gang(state, job)
    elif _succeeded(state, allocation) or _had_failed(job, allocation):
        _lift(state, job, allocation)


def forgive_if_unstarted(state: State, job: Job, allocation: Allocation) -> bool:
    """Whether its time ran out before its node began it. It has then used none, and runs again."""
    end = allocation.end
    if not (end and end.data.reason == NEVER_STARTED and allocation.cause == "time_limit"):
        return False
    if not _is_reversible(job, allocation):
        return False
    count(state, job, allocation, -1)
    allocation.stop_is_fatal = False
    state.recompute_allocation(allocation)
    return True


def _reconsider_gang(state: State, job: Job) -> None:
    """A gang that was requeued runs again whole, unless it had succeeded whole."""
    groups = [g for g in job.groups.values() if g.task.leader] or list(job.groups.values())
    if job.launched or any(group.counts["leaving"] for group in groups):
        return
    names = {group.name for group in groups}
    last = [
        each
        for each in state.attempts_of(job.id)
        if each.task in names and _is_reversible(job, each) and _succeeded(state, each)
        if each.placed and each.placed.seq >= job.launched_at
    ]
    if len(last) == sum(group.task.count for group in groups):
        for each in last:
            _lift(state, job, each)


def _lift(state: State, job: Job, allocation: Allocation) -> None:
    count(state, job, allocation, -1)
    allocation.lifted, allocation.dismissal = allocation.dismissal, None
    state.recompute_allocation(allocation)


def _is_reversible(job: Job, allocation: Allocation) -> bool:
    """Whether the daemon stopped it, nobody asked for that, and nothing has taken its place."""
    if not (allocation.dismissal and isinstance(allocation.dismissal.data, Decision)):
        return False
    if allocation.verdict != ("given_up" if allocation.stop_is_fatal and job.is_array else None):
        return False
    if allocation.cause == "surplus" or isinstance(allocation.dismissal.data, decisions.JobPlaced):
        return False
    if allocation.index is None:
        return allocation.stop_is_fatal
    group = job.group(allocation.task)
    is_latest = group.launches.get(allocation.index) == allocation.restarts + 1
    return is_latest and allocation.index not in group.cancelled


def _succeeded(state: State, allocation: Allocation) -> bool:
    """An agent reports a task that it stopped as `stopped`, whatever its exit code."""
    is_trusted = awaits_end(state, allocation) or _ended_first(allocation)
    return allocation.status == "succeeded" and is_trusted


def _had_failed(job: Job, allocation: Allocation) -> bool:
    """A gang's task fails when its peers are stopped, so a gang that may run again is spared."""
    counts = allocation.stop_is_fatal or not job.is_gang
    return allocation.status == "failed" and counts and _ended_first(allocation)


def _ended_first(allocation: Allocation) -> bool:
    end, stop = allocation.end, allocation.dismissal
    return bool(end and stop and end.time < stop.time)
