"""Folds of events about allocations."""

import math
from collections.abc import Callable
from typing import Any

from allotd.events.commands import StopRequested
from allotd.events.data import Data
from allotd.events.decisions import (
    AllocationArchived,
    AllocationMarkedIdle,
    AllocationPreempted,
    AllocationRestored,
    Disruption,
)
from allotd.events.facts import (
    NODE_FAULT,
    AllocationCheckpointed,
    AllocationEnded,
    AllocationReported,
    AllocationStatus,
    EvictionRefused,
)
from allotd.events.record import Applied, Record
from allotd.projections.editions import Since
from allotd.projections.folds import stops
from allotd.projections.state.allocations import Allocation, Verdict
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.ledger import note_report
from allotd.projections.state.nodes import Node
from allotd.projections.state.stops import awaits_end

Fold = Callable[[State, Record[Any]], Applied]


def reported(state: State, record: Record[AllocationReported]) -> Applied:
    report = record.data
    if record.archived and record.archived.allocation:
        return "superseded"
    node = state.nodes.get(report.node)
    if node is None:
        if (moved := state.allocations.get(record.subject)) and (moved.job or moved.report):
            note_report(moved, record)
            state.book(moved)
        return state.parking.park(("node", report.node), record)
    allocation = find_or_add(state, record.subject)
    for parked in () if allocation.report else state.parking.reports_of(record.subject):
        note_report(allocation, parked)
    if report.job or allocation.job or allocation.report or allocation.stays:
        note_report(allocation, record)
    if allocation.placed is None and record.time < allocation.started:
        allocation.started = record.time
    newest = record.newer_than(allocation.report)
    if newest:
        allocation.report = record
    if report.job and record.newer_than(allocation.named_job):
        allocation.named_job = record
        allocation.job_archived = bool(record.archived and report.job in record.archived.jobs)
    if report.task and record.newer_than(allocation.named_task):
        allocation.named_task = record
    state.recompute_allocation(allocation)
    if allocation.job:
        state.book(allocation)
    if newest and allocation.active:
        return "applied"
    return "parked" if newest and node.parks(record) and not allocation.end else "superseded"


def status(state: State, record: Record[AllocationStatus]) -> Applied:
    if record.archived and record.archived.allocation:
        return "superseded"
    allocation = state.allocations.get(record.subject)
    if allocation is None:
        return state.parking.park(("allocation", record.subject), record)
    won = _merge_status(allocation, record)
    state.recompute_allocation(allocation)
    if allocation.status == "running" and (node := _placed_on(state, allocation)):
        node.failed_starts = 0
    return "applied" if won and not allocation.end else "superseded"


def checkpointed(state: State, record: Record[AllocationCheckpointed]) -> Applied:
    if record.archived and record.archived.allocation:
        return "superseded"
    allocation = state.allocations.get(record.subject)
    if allocation is None:
        return state.parking.park(("allocation", record.subject), record)
    if not _merge_checkpoint(allocation, record):
        return "superseded"
    state.recompute_allocation(allocation)
    return "superseded" if allocation.end else "applied"


def marked_idle(state: State, record: Record[AllocationMarkedIdle]) -> Applied:
    allocation = state.allocations.get(record.subject)
    if allocation is None or allocation.idle_since == math.inf:
        return "superseded"
    allocation.marked_idle = record.time
    state.recompute_allocation(allocation)
    return "applied"


def ended(state: State, record: Record[AllocationEnded]) -> Applied:
    if record.archived and record.archived.allocation:
        return "superseded"
    allocation = find_or_add(state, record.subject)
    is_first = allocation.end is None
    if is_first and record.data.reason == NODE_FAULT and (node := _placed_on(state, allocation)):
        node.failed_starts += 1
    if is_first and record.data.node_problem and (node := _placed_on(state, allocation)):
        node.problem = record.data.node_problem
    if record.data.exit_code is not None and record.newer_than(allocation.exited):
        allocation.exited = record
    _merge_message(allocation, record)
    if record.time < allocation.ended_at:
        allocation.ended_at = record.time
        state.book(allocation)
    if not record.newer_than(allocation.end):
        return "superseded"
    is_correction, allocation.end = allocation.end is not None, record
    is_spared = state.edition >= Since.NODE_FAULT_IS_NO_FAILURE
    allocation.node_fault = is_spared and record.data.reason == NODE_FAULT
    state.recompute_allocation(allocation)
    job = state.jobs.get(allocation.job or "")
    was_stopped = allocation.dismissal or allocation.lifted
    if was_stopped and job and not job.outcome and state.edition >= Since.TRUE_OUTCOMES:
        stops.reconsider(state, job, allocation)
        if is_first and stops.forgive_if_unstarted(state, job, allocation):
            disrupt(state, allocation, "node_fault")
    if job and is_correction and state.edition >= Since.CORRECTED_END_COUNTS_ONCE:
        _count_task_once(state, job, allocation, record)
    if job and allocation.node and record.data.outcome == "failed" and not allocation.dismissal:
        job.failed_on[allocation.node] = None
    if allocation.node_fault and not allocation.dismissal:
        disrupt(state, allocation, "node_fault")
    if job and is_first and _shows_run_time(job, allocation):
        state.learn(job, record.time - allocation.timed_from)
    return "applied"


def _shows_run_time(job: Job, ended: Allocation) -> bool:
    """A gang counts once, with its last task. A run that the cluster cut short says nothing."""
    if (job.minimum > 1 and job.active) or ended.started == math.inf or ended.node_fault:
        return False
    return not (ended.lost_on or (ended.dismissal and ended.cause != "time_limit"))


def _count_task_once(state: State, job: Job, corrected: Allocation, cause: Record[Any]) -> None:
    """Its task may have been run again or cancelled since. Counted twice, it would stand in for
    another task, which would then never run. A success is kept, and any other attempt gives way.
    """
    group, index = job.group(corrected.task), corrected.index
    if job.outcome or index is None or not job.holds_index(corrected.attempt_state):
        return
    is_shared = group.taken[index] > 1
    if index in group.cancelled or (is_shared and corrected.attempt_state != "succeeded"):
        conclude(state, corrected, "withdrawn", cause)
    elif is_shared:
        for other in state.attempts_of(job.id):
            is_twin = (other.index, other.task) == (index, corrected.task)
            if is_twin and other is not corrected and job.holds_index(other.attempt_state):
                conclude(state, other, "withdrawn", cause)


def stop_requested(state: State, record: Record[StopRequested]) -> Applied:
    allocation = state.allocations.get(record.subject)
    if allocation is None or allocation.end:
        return "superseded"
    if allocation.stop_requested != "kill":
        allocation.stop_requested = record.data.signal
    state.recompute_allocation(allocation)
    return "applied"


def preempted(state: State, record: Record[AllocationPreempted]) -> Applied:
    allocation = state.allocations.get(record.subject)
    if allocation and (job := state.jobs.get(allocation.job or "")):
        preemptor = state.jobs.get(record.data.by)
        if preemptor is None or preemptor.eviction is None:
            job.eviction_streak = 0
        elif job.eviction is None or job.eviction.seq < preemptor.eviction.seq:
            job.eviction_streak += 1
        job.eviction = record
    return dismissed(state, record)


def eviction_refused(state: State, record: Record[EvictionRefused]) -> Applied:
    allocation = state.allocations.get(record.subject)
    if not (allocation and allocation.active and allocation.cause == "evicted"):
        return "superseded"
    allocation.refusal = record.data
    state.recompute_allocation(allocation)
    return "applied"


def restored(state: State, record: Record[AllocationRestored]) -> Applied:
    allocation = state.allocations.get(record.subject)
    job = state.jobs.get(allocation.job or "") if allocation else None
    if allocation is None or job is None:
        return "superseded"
    allocation.dismissal = allocation.refusal = job.eviction = None
    if record.data.spared_until:
        job.spared_until = record.data.spared_until.timestamp()
    state.recompute_allocation(allocation)
    return "applied"


def dismissed(state: State, record: Record[Data]) -> Applied:
    allocation = state.allocations.get(record.subject)
    if allocation is None or allocation.dismissal:
        return "applied"
    allocation.dismissal = record
    if job := state.jobs.get(allocation.job or ""):
        if allocation.cause == "time_limit":
            is_fatal = not job.may_restart(allocation)
        else:
            is_fatal = allocation.is_evicted and job.spec.on_evicted == "fail"
        allocation.stop_is_fatal = is_fatal and awaits_end(state, allocation)
        if allocation.stop_is_fatal or not (is_fatal and allocation.is_evicted):
            stops.count(state, job, allocation, 1)
        elif job.is_array:
            allocation.verdict = "given_up"
        else:
            job.is_evicted_for_good = True
    state.recompute_allocation(allocation)
    return "applied"


def archived(state: State, record: Record[AllocationArchived]) -> Applied:
    state.has_archive = True
    if record.data.final:
        state.parking.void_reports(record.subject)
    if allocation := state.allocations.get(record.subject):
        state.drop_allocation(allocation)
    return "applied"


def dismiss(state: State, allocation: Allocation, decision: Record[Data]) -> None:
    if allocation.dismissal is None:
        allocation.dismissal = decision
        state.recompute_allocation(allocation)


def conclude(
    state: State, allocation: Allocation, verdict: Verdict | None, cause: Record[Data]
) -> None:
    """Settle how an attempt counts, and stop it if it has not ended."""
    allocation.verdict = verdict
    if not allocation.end:
        allocation.dismissal = allocation.dismissal or cause
    state.recompute_allocation(allocation)


def disrupt(state: State, allocation: Allocation, cause: Disruption) -> None:
    job = state.jobs.get(allocation.job or "")
    if job and allocation.placed:
        job.disruptions.note(cause, job.key_of(allocation), allocation.placed.seq, state.seq)


def find_or_add(state: State, id: str) -> Allocation:
    """The allocation, with any facts that were parked for it. The caller must recompute it."""
    allocation = state.allocations.get(id)
    if allocation is None:
        allocation = state.add_allocation(id)
        for record in state.parking.release(("allocation", id)):
            is_status = isinstance(record.data, AllocationStatus)
            (_merge_status if is_status else _merge_checkpoint)(allocation, record)
    return allocation


def _placed_on(state: State, allocation: Allocation) -> Node | None:
    return state.nodes.get(allocation.placement.node) if allocation.placement else None


def _merge_status(allocation: Allocation, record: Record[AllocationStatus]) -> bool:
    if record.data.usage is not None:
        _merge_usage(allocation, record, is_idle=record.data.usage.get("gpu") == 0)
    _merge_message(allocation, record)
    if not record.newer_than(allocation.progress):
        return False
    allocation.progress = record
    return record.newer_than(allocation.report)


def _merge_usage(
    allocation: Allocation, record: Record[AllocationStatus], *, is_idle: bool
) -> None:
    """Usage that names no GPU was not measured there, and so is not taken for idle."""
    if record.newer_than(allocation.measured):
        allocation.measured = record
        allocation.idle_since = min(allocation.idle_since, record.time) if is_idle else math.inf
    elif is_idle or record.time < allocation.idle_since or not allocation.measured:
        return
    else:
        allocation.idle_since = allocation.measured.time
    if not is_idle:
        allocation.marked_idle = math.inf


def _merge_checkpoint(allocation: Allocation, record: Record[AllocationCheckpointed]) -> bool:
    if is_newest := record.newer_than(allocation.saved):
        allocation.saved = record
    return is_newest


def _merge_message(
    allocation: Allocation, record: Record[AllocationStatus | AllocationEnded]
) -> None:
    if record.data.message is not None and record.newer_than(allocation.noted):
        allocation.noted = record
