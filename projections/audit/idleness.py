"""Checks of the decisions about idle GPUs."""

import math
from collections.abc import Iterator

from allotd.events.decisions import AllocationMarkedIdle, AllocationPreempted
from allotd.events.record import Record
from allotd.events.times import TICK
from allotd.projections.audit.pending import PendingState
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job


def mark_is_due(pending: PendingState, record: Record[AllocationMarkedIdle]) -> Iterator[str]:
    allocation, job = (
        pending.state.allocations.get(record.subject),
        pending.state.job_of(record.subject),
    )
    if not (allocation and job and allocation.live and allocation.resources.gpu):
        yield f"{record.subject} is not a running task with GPUs"
    elif record.recorded + TICK < allocation.idle_since + _timeout(pending.state, job):
        yield f"the GPUs of {allocation.id} have not been idle for an idle_timeout"
    elif allocation.marked_idle < math.inf:
        yield f"{allocation.id} has been marked"


def of_eviction(
    pending: PendingState, preemptor: Job, victim: Job, record: Record[AllocationPreempted]
) -> Iterator[str]:
    """A gang goes as a whole, so all its GPUs must be idle."""
    state, due = pending.state, record.recorded + TICK - _timeout(pending.state, victim)
    if (key := ("idle", victim.id if victim.is_gang else record.subject)) not in pending.worked_out:
        tasks = state.attempts_of(victim.id) if victim.is_gang else [state.allocations[key[1]]]
        marks = (each.marked_idle for each in tasks if each.live and each.resources.gpu)
        pending.worked_out[key] = max(marks, default=math.inf)
    if pending.worked_out[key] > due:
        yield f"{record.subject} has not been marked as idle for an idle_timeout"
    if preemptor is victim or not any(task.resources.gpu for task in preemptor.spec.tasks):
        yield f"job {preemptor.id} is not another that waits for GPUs"


def _timeout(state: State, job: Job) -> float:
    lineage = state.queues[job.queue].lineage() if job.queue in state.queues else ()
    return next(filter(None, (queue.spec.idle_timeout for queue in lineage)), math.inf)
