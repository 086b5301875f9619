"""Checks of the decisions about one task: its warning, its time limit and its retries."""

from collections.abc import Iterator
from typing import Any

from allotd.events.decisions import AllocationGivenUp, AllocationRetried, AllocationWarned
from allotd.events.record import Record
from allotd.events.times import TICK
from allotd.projections.audit.pending import PendingState
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job


def warning_is_due(pending: PendingState, record: Record[AllocationWarned]) -> Iterator[str]:
    allocation, job = _task(pending, record)
    if not (allocation and job and allocation.live and job.spec.warning):
        yield f"{record.subject} is not a running task with a `warning`"
    elif record.recorded + TICK + job.spec.warning.before < allocation.timed_from + job.time_limit:
        yield f"the time_limit of {allocation.id} is not near"
    elif allocation.warned_for == job.time_limit:
        yield f"{allocation.id} has been warned"


def has_a_retry(pending: PendingState, record: Record[AllocationRetried]) -> Iterator[str]:
    allocation, job = _task(pending, record)
    if not (allocation and job and job.is_array and allocation.attempt_state == "failed"):
        yield f"{record.subject} is not a failed task of an array"
    elif _retries_used(job, allocation) >= job.spec.retries:
        yield f"the task of {allocation.id} has used its {job.spec.retries} retries"


def has_no_retry(pending: PendingState, record: Record[AllocationGivenUp]) -> Iterator[str]:
    allocation, job = _task(pending, record)
    if not (allocation and job and job.is_array):
        yield f"{record.subject} is not a task of an array"
    elif record.data.cause == "time_limit":
        if not has_overrun(job, allocation, record) or has_a_restart(job, allocation):
            yield f"{allocation.id} is within its time_limit, or has a restart left"
    elif record.data.cause == "lost":
        if allocation.attempt_state != "lost" or job.spec.on_lost != "fail":
            yield f"{allocation.id} has no fatal loss"
    elif allocation.attempt_state != "failed" or _retries_used(job, allocation) < job.spec.retries:
        yield f"{allocation.id} has not failed, or has a retry left"


def has_overrun(job: Job, allocation: Allocation, record: Record[Any]) -> bool:
    return allocation.live and allocation.timed_from + job.time_limit <= record.recorded + TICK


def has_a_restart(job: Job, allocation: Allocation) -> bool:
    used = job.timeouts.get(job.key_of(allocation), 0)
    return job.spec.on_timeout == "requeue" and used < job.spec.max_restarts


def _retries_used(job: Job, allocation: Allocation) -> int:
    return job.retries_used.get(job.key_of(allocation), 0)


def _task(pending: PendingState, record: Record[Any]) -> tuple[Allocation | None, Job | None]:
    allocation = pending.state.allocations.get(record.subject)
    return allocation, pending.state.jobs.get(allocation.job or "") if allocation else None
