"""Folds of the events that single out some of a job's tasks."""

from collections.abc import Iterator
from typing import Any

from allotd.events import commands, decisions, facts
from allotd.events.indices import Indices
from allotd.events.record import Applied, Record
from allotd.events.signal_names import SignalName
from allotd.events.signals import Audience, SignalOrder
from allotd.events.steps import StepReported
from allotd.projections.folds import stops
from allotd.projections.folds.allocations import conclude
from allotd.projections.state import dependencies
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.stops import awaits_end

_SIGNALS_KEPT_APART = 16


def cancelled(state: State, job: Job, record: Record[commands.JobCancelled]) -> None:
    cancel(state, job, record.data.chosen or Indices(), record)
    dependencies.tasks_changed(state, job, ())


def cancel(state: State, job: Job, chosen: Indices, cause: Record[Any]) -> None:
    """A task that has succeeded, or failed for good, stays so."""
    for allocation in state.attempts_of(job.id):
        held = allocation.index in chosen and job.holds_index(allocation.attempt_state)
        if held and allocation.attempt_state not in ("succeeded", "given_up"):
            conclude(state, allocation, "withdrawn", cause)
    for group in job.groups.values():
        held_by_attempts = Indices.of(index for index in group.taken if index in chosen)
        group.cancel(group.indices.subset(chosen) - group.indices.subset(held_by_attempts))
        state.recompute_group(job, group)


def signalled(state: State, job: Job, record: Record[commands.JobSignalled]) -> None:
    for allocation in _attempts(state, job, record.data):
        if allocation.active:
            _signal(state, allocation, record.data.signal, record.data.to, record.data.step)


def warned(state: State, record: Record[decisions.AllocationWarned]) -> Applied:
    allocation, job = _task(state, record)
    if not (allocation and job and job.spec.warning):
        return "superseded"
    allocation.warned_for = job.time_limit
    _signal(state, allocation, job.spec.warning.signal, job.spec.warning.to)
    return "applied"


def retried(state: State, record: Record[decisions.AllocationRetried]) -> Applied:
    allocation, job = _task(state, record)
    if not (allocation and job):
        return "superseded"
    key = job.key_of(allocation)
    job.retries_used[key] = job.retries_used.get(key, 0) + 1
    conclude(state, allocation, "retried", record)
    return "applied"


def given_up(state: State, record: Record[decisions.AllocationGivenUp]) -> Applied:
    allocation, job = _task(state, record)
    if allocation is None:
        return "superseded"
    if job and not allocation.end and awaits_end(state, allocation):
        allocation.stop_is_fatal = True
        stops.count(state, job, allocation, 1)
    conclude(state, allocation, "given_up", record)
    return "applied"


def entered(state: State, record: Record[commands.AllocationEntered]) -> Applied:
    """It is logged for the audit, and changes nothing."""
    return "applied"


def step_reported(state: State, record: Record[StepReported]) -> Applied:
    """The steps themselves are read from the log."""
    if (allocation := state.allocations.get(record.subject)) is None:
        return "superseded"
    allocation.steps = max(allocation.steps, record.data.step + 1)
    allocation.step_status = max(allocation.step_status, record.data.status)
    return "applied"


def token_issued(state: State, record: Record[facts.JobTokenIssued]) -> Applied:
    allocation, job = _task(state, record)
    if not (allocation and job and job.group(allocation.task).task.token):
        return "superseded"
    if record.data.sha256 in state.job_tokens:
        return "superseded"
    state.job_tokens.pop(allocation.job_token or "", None)
    allocation.job_token = record.data.sha256
    state.job_tokens[record.data.sha256] = allocation.id
    return "applied"


def _task(state: State, record: Record[Any]) -> tuple[Allocation | None, Job | None]:
    allocation = state.allocations.get(record.subject)
    return allocation, state.jobs.get(allocation.job or "") if allocation else None


def _attempts(state: State, job: Job, command: commands.TasksCommand) -> Iterator[Allocation]:
    chosen = command.chosen
    return (each for each in state.attempts_of(job.id) if chosen is None or each.index in chosen)


def _signal(
    state: State, allocation: Allocation, signal: SignalName, to: Audience, step: int | None = None
) -> None:
    """Of older orders, the last of each kind stands for its like, as a pending Unix signal does."""
    orders = (*allocation.signals, SignalOrder(state.numbering.of(state.seq), signal, to, step))
    last = {(order.signal, order.to, order.step): order for order in orders}
    older, newer = orders[:-_SIGNALS_KEPT_APART], orders[-_SIGNALS_KEPT_APART:]
    allocation.signals = (
        *(each for each in older if last[each.signal, each.to, each.step] is each),
        *newer,
    )
    state.recompute_allocation(allocation)
