"""Checks of the decisions that stop an allocation."""

from collections.abc import Iterator

from allotd.events.config import Config
from allotd.events.decisions import (
    AllocationDismissed,
    AllocationPreempted,
    AllocationRestored,
)
from allotd.events.record import Record
from allotd.events.times import TICK, TICKS
from allotd.projections.audit import entitlement, idleness
from allotd.projections.audit.jobs import is_eligible
from allotd.projections.audit.pending import PendingState
from allotd.projections.audit.tasks import has_a_restart, has_overrun
from allotd.projections.editions import Bounds
from allotd.projections.state.jobs import Job
from allotd.projections.state.stops import awaits_end


def is_entitled(pending: PendingState, record: Record[AllocationPreempted]) -> Iterator[str]:
    state, id, eviction = pending.state, record.subject, record.data
    allocation, preemptor = state.allocations.get(id), state.jobs.get(eviction.by)
    victim = state.jobs.get(allocation.job or "") if allocation else None
    if allocation is None or not allocation.live:
        yield f"{id} is not running"
    elif victim is None or not (victim.spec.preemptible or eviction.rule == "idle"):
        yield f"{id} is foreign or not preemptible"
    elif record.recorded + TICK < victim.spared_until:
        yield f"job {victim.id} is spared, since an eviction of it was refused"
    elif preemptor is None or not preemptor.waiting or not is_eligible(pending, preemptor):
        yield f"job {eviction.by} is not admitted and waiting"
    else:
        yield from _config_allows(state.config, preemptor, record)
        if eviction.rule == "idle":
            yield from idleness.of_eviction(pending, preemptor, victim, record)
            return
        yield from entitlement.rule_is_asked_for(pending, preemptor, victim, eviction.rule)
        if eviction.rule == "priority":
            if victim.queue != preemptor.queue or not entitlement.outranks(preemptor, victim):
                yield f"{id} is not of a lower priority in the queue of job {preemptor.id}"
        elif victim.queue == preemptor.queue:
            yield f"{id} is in the queue of job {preemptor.id}, which can't reclaim from itself"
        elif victim.queue in state.queues and preemptor.queue in state.queues:
            taken = allocation.resources.units
            yield from entitlement.reclaiming(pending, preemptor, victim, taken, eviction.rule)


def was_refused(pending: PendingState, record: Record[AllocationRestored]) -> Iterator[str]:
    allocation, until = pending.state.allocations.get(record.subject), record.data.spared_until
    if not (allocation and allocation.refusal and allocation.cause == "evicted"):
        yield f"no eviction of {record.subject} was refused"
    elif until and allocation.refusal.collateral:
        yield f"{record.subject} was left only because of another, and may not be spared"
    elif until and until.timestamp() > record.recorded + Bounds.SPARED_SECONDS + TICKS:
        yield f"{record.subject} would be spared for over {Bounds.SPARED_SECONDS} s"


def dismissal_has_a_cause(
    pending: PendingState, record: Record[AllocationDismissed]
) -> Iterator[str]:
    state, id = pending.state, record.subject
    allocation = state.allocations.get(id)
    job = state.jobs.get(allocation.job or "") if allocation else None
    if allocation is None or job is None or not allocation.live:
        yield f"{id} is not a running task"
    elif record.data.reason == "surplus":
        group = job.group(allocation.task)
        if job.present(group.counts) <= group.task.count:
            yield f"group {group.name} of job {job.id} has no surplus task"
    elif record.data.reason == "time_limit":
        only_asks = awaits_end(state, allocation) and not job.is_array
        may_stop = only_asks or has_a_restart(job, allocation)
        if not (has_overrun(job, allocation, record) and may_stop):
            yield f"{id} is within its time_limit, or has no restart left"
    elif state.nodes[allocation.node or ""].drain_deadline > record.recorded + TICK:
        yield f"node {allocation.node} is not past the deadline of a drain"


def _config_allows(
    config: Config, preemptor: Job, record: Record[AllocationPreempted]
) -> Iterator[str]:
    action = "preempt" if record.data.rule == "priority" else "reclaim"
    if not preemptor.spec.preempts:
        yield f"job {preemptor.id} may not evict"
    if action not in config.actions and record.data.rule != "idle":
        yield f"the action {action} is not configured"
    if record.recorded + TICK < preemptor.queued_at + config.preemption_delay:
        yield f"job {preemptor.id} has not waited the preemption_delay"
