"""Checks of the decisions that move a job through its life."""

from collections.abc import Iterator
from typing import Any

from allotd.events import decisions
from allotd.events.record import Record
from allotd.events.times import TICK, TICKS
from allotd.projections.audit.pending import PendingState
from allotd.projections.editions import Bounds, Since
from allotd.projections.state.jobs import Group, Job
from allotd.projections.state.stops import awaits_end
from allotd.projections.state.totals import Totals


def is_eligible(pending: PendingState, job: Job) -> bool:
    return not (pending.is_pending(job) or _is_kept_waiting(pending, job))


def least_demand(job: Job) -> Totals:
    """The smallest demand that its next placement can have. If tasks differ, the smallest are
    counted.
    """
    sizes = [group.task.resources.units for group in job.groups.values() if group.waiting]
    named, others = job.shortfall()
    count = max(sum(named.values()) + others, 1) if job.is_gang else 1
    return {name: count * min(size.get(name, 0) for size in sizes) for name in (sizes or [{}])[0]}


def is_pending(pending: PendingState, record: Record[decisions.JobAdmitted]) -> Iterator[str]:
    job = _job(pending, record)
    if not pending.is_pending(job):
        yield f"job {job.id} is {job.status}, not pending"


def may_be_admitted(pending: PendingState, record: Record[decisions.JobAdmitted]) -> Iterator[str]:
    state, job = pending.state, _job(pending, record)
    if _is_kept_waiting(pending, job):
        yield f"job {job.id} is held, or waits for another"
    queue = state.queues.get(job.queue) if "enqueue" in state.config.actions else None
    for quota in queue.quotas_on(job) if queue and queue.binds(job) else ():
        cost = quota.usage.cost(job, least_demand(job))
        if any(cost.get(name, 0) > most for name, most in quota.limit.items()):
            yield f"job {job.id} is larger than the {quota.KEY} of queue {quota.queue}"


def may_reserve(pending: PendingState, record: Record[decisions.JobReserved]) -> Iterator[str]:
    job = _job(pending, record)
    if not job.waiting or _is_kept_waiting(pending, job):
        yield f"job {job.id} has nothing to place"
    if record.recorded + TICK < job.queued_at + pending.state.config.reserve_after:
        yield f"job {job.id} has not waited for reserve_after"


def may_be_nominated(pending: PendingState, record: Record[decisions.JobClaimed]) -> Iterator[str]:
    job = _job(pending, record)
    if not is_eligible(pending, job):
        yield f"job {job.id} is not admitted, is held, or waits for another"
    if {"preempt", "reclaim", "consolidate"}.isdisjoint(pending.state.config.actions):
        yield "no action that evicts is configured"


def has_reserved_room(
    pending: PendingState, record: Record[decisions.JobReleased]
) -> Iterator[str]:
    if _job(pending, record).reserved is None:
        yield f"no room is reserved for job {record.subject}"


def has_a_retry(pending: PendingState, record: Record[decisions.JobRetrying]) -> Iterator[str]:
    job, retry = _job(pending, record), record.data
    if job.is_array or not job.failures_answered < retry.failures == job.counts["failed"]:
        yield f"job {job.id} has no failure {retry.failures} to answer"
    elif retry.failures > job.spec.retries:
        yield f"job {job.id} has used its {job.spec.retries} retries"
    if retry.not_before.timestamp() > record.recorded + Bounds.RETRY_BACKOFF_SECONDS + TICKS:
        yield f"job {job.id} would wait over {Bounds.RETRY_BACKOFF_SECONDS} s for its retry"


def gang_is_broken(pending: PendingState, record: Record[decisions.JobRequeued]) -> Iterator[str]:
    job = _job(pending, record)
    if record.data.timed_out:
        spec, used = job.spec, job.timeouts.get(None, 0)
        if not (job.is_gang and spec.on_timeout == "requeue" and used < spec.max_restarts):
            yield f"job {job.id} is not a gang with a restart left"
        if not _has_overrun(pending, job, record):
            yield f"no task of job {job.id} has reached its time_limit"
    elif not (job.launched and job.is_gang and job.below_minimum):
        yield f"job {job.id} is not a started gang below its minimum"


def is_disrupted(pending: PendingState, record: Record[decisions.JobHeld]) -> Iterator[str]:
    if _job(pending, record).disruptions.exhausted != record.data.cause:
        yield f"job {record.subject} has not met {record.data.cause} {Bounds.DISRUPTIONS} times"


def success_is_whole(pending: PendingState, record: Record[decisions.JobFinished]) -> Iterator[str]:
    job = _job(pending, record)
    if job.spec.pods:
        return
    is_strict = pending.state.edition >= Since.SUCCESS_NEEDS_EVERY_TASK
    for group in _deciding_groups(job) if record.data.status == "succeeded" else ():
        excused = 0 if is_strict else len(group.cancelled)
        if group.counts["succeeded"] + excused < group.task.count:
            yield f"group {group.name} of job {job.id} has not succeeded"


def failure_has_a_cause(
    pending: PendingState, record: Record[decisions.JobFinished]
) -> Iterator[str]:
    job = _job(pending, record)
    if job.spec.pods:
        return
    if record.data.status == "cancelled":
        if not (job.failed_dependency or _ends_by_cancelled_tasks(pending, job)):
            yield f"no dependency of job {job.id} has failed"
    elif record.data.status == "failed" and job.spec.on_failure == "continue":
        if not job.counts["given_up"] or any(g.done < g.task.count for g in job.groups.values()):
            yield f"job {job.id} has tasks left to run, or none that failed"
    elif record.data.status == "failed" and not (
        job.counts["failed"] > job.spec.retries
        or (job.counts["lost"] and job.spec.on_lost == "fail")
        or job.is_evicted_for_good
        or (job.fatal_stops and not job.counts["leaving"])
        or (_has_overrun(pending, job, record, unheard=True) and _has_no_restart(job))
    ):
        yield f"job {job.id} is within its retries and its time_limit, and has no fatal loss"


def pods_have_ended(pending: PendingState, record: Record[decisions.JobFinished]) -> Iterator[str]:
    job, status = _job(pending, record), record.data.status
    if not job.spec.pods or (status == "failed" and _has_overrun(pending, job, record)):
        return
    pods = pending.state.attempts_of(job.id)
    if not (pods and all(each.end for each in pods)):
        yield f"job {job.id} has a pod that has not ended"
    elif status == "succeeded" and sum(each.status == status for each in pods) < job.minimum:
        yield f"fewer than {job.minimum} pods of job {job.id} have succeeded"
    elif status == "failed" and not any(each.status == status or each.dismissal for each in pods):
        yield f"no pod of job {job.id} failed or was evicted"


def _has_no_restart(job: Job) -> bool:
    most = max(job.timeouts.values(), default=0)
    return job.spec.on_timeout == "fail" or most >= job.spec.max_restarts


def has_finished(pending: PendingState, record: Record[decisions.JobArchived]) -> Iterator[str]:
    if not _job(pending, record).outcome:
        yield f"job {record.subject} has not finished"


def summary_is_true(pending: PendingState, record: Record[decisions.JobArchived]) -> Iterator[str]:
    job = _job(pending, record)
    if job.outcome and record.data.status != job.outcome:
        yield f"job {job.id} {job.outcome}, and is archived as {record.data.status}"
    if any(each.active for each in pending.state.attempts_of(job.id)):
        yield f"job {job.id} still runs a task"


def _ends_by_cancelled_tasks(pending: PendingState, job: Job) -> bool:
    groups = _deciding_groups(job)
    if pending.state.edition < Since.SUCCESS_NEEDS_EVERY_TASK:
        return all(len(group.cancelled) == group.task.count for group in groups)
    is_over = all(g.counts["succeeded"] + len(g.cancelled) >= g.task.count for g in groups)
    return is_over and any(group.cancelled for group in groups)


def _deciding_groups(job: Job) -> list[Group]:
    return [group for group in job.groups.values() if group.task.leader] or [*job.groups.values()]


def _has_overrun(
    pending: PendingState, job: Job, record: Record[Any], *, unheard: bool = False
) -> bool:
    """With `unheard`, only a task counts whose end can't be waited for."""
    state, latest_start = pending.state, record.recorded + TICK - job.time_limit
    return any(
        each.live and each.timed_from <= latest_start and not (unheard and awaits_end(state, each))
        for each in state.attempts.get(job.id, {}).values()
    )


def _job(pending: PendingState, record: Record[Any]) -> Job:
    return pending.state.jobs[record.subject]


def _is_kept_waiting(pending: PendingState, job: Job) -> bool:
    return bool(job.held or job.blockers or job.failed_dependency or job.id in pending.paused)
