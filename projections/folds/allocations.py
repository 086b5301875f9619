"""Folds of events about allocations."""

from collections.abc import Callable
from typing import Any

from allotd.events.commands import StopRequested
from allotd.events.data import Data
from allotd.events.decisions import AllocationArchived, AllocationPreempted, Disruption
from allotd.events.facts import NODE_FAULT, AllocationEnded, AllocationReported, AllocationStatus
from allotd.events.record import Outcome, Record
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import Books
from allotd.projections.state.nodes import Node

Fold = Callable[[Books, Record[Any]], Outcome]


def reported(books: Books, record: Record[AllocationReported]) -> Outcome:
    report = record.data
    if record.archived and record.archived.allocation:
        return "superseded"
    node = books.nodes.get(report.node)
    if node is None:
        return books.parking.park(("node", report.node), record)
    allocation = find_or_add(books, record.subject)
    if allocation.placed is None:
        allocation.started = min(allocation.started, record.time)
    newest = record.newer_than(allocation.report)
    if newest:
        allocation.report = record
    if report.job and record.newer_than(allocation.named_job):
        allocation.named_job = record
        allocation.job_archived = bool(record.archived and report.job in record.archived.jobs)
    if report.task and record.newer_than(allocation.named_task):
        allocation.named_task = record
    books.settle_allocation(allocation)
    if newest and allocation.active:
        return "applied"
    return "parked" if newest and node.parks(record) and not allocation.end else "superseded"


def status(books: Books, record: Record[AllocationStatus]) -> Outcome:
    if record.archived and record.archived.allocation:
        return "superseded"
    allocation = books.allocations.get(record.subject)
    if allocation is None:
        return books.parking.park(("allocation", record.subject), record)
    won = _merge_status(allocation, record)
    books.settle_allocation(allocation)
    if allocation.status == "running" and (node := _placed_on(books, allocation)):
        node.failed_starts = 0
    return "applied" if won and not allocation.end else "superseded"


def ended(books: Books, record: Record[AllocationEnded]) -> Outcome:
    if record.archived and record.archived.allocation:
        return "superseded"
    allocation = find_or_add(books, record.subject)
    first_fault = record.data.reason == NODE_FAULT and not allocation.end
    if first_fault and (node := _placed_on(books, allocation)):
        node.failed_starts += 1
    if record.data.exit_code is not None and record.newer_than(allocation.exited):
        allocation.exited = record
    _merge_message(allocation, record)
    if not record.newer_than(allocation.end):
        return "superseded"
    allocation.end = record
    allocation.node_fault = books.rules >= 2 and record.data.reason == NODE_FAULT
    books.settle_allocation(allocation)
    job = books.jobs.get(allocation.job or "")
    if job and allocation.node and record.data.outcome == "failed" and not allocation.dismissal:
        job.failed_on[allocation.node] = None
    if allocation.node_fault and not allocation.dismissal:
        disrupt(books, allocation, "node_fault")
    return "applied"


def stop_requested(books: Books, record: Record[StopRequested]) -> Outcome:
    allocation = books.allocations.get(record.subject)
    if allocation is None or allocation.end:
        return "superseded"
    if allocation.stop_requested != "kill":
        allocation.stop_requested = record.data.signal
    books.settle_allocation(allocation)
    return "applied"


def preempted(books: Books, record: Record[AllocationPreempted]) -> Outcome:
    allocation = books.allocations.get(record.subject)
    if allocation and (job := books.jobs.get(allocation.job or "")):
        claimant = books.jobs.get(record.data.by)
        if claimant is None or claimant.eviction is None:
            job.rematches = 0
        elif job.eviction is None or job.eviction.seq < claimant.eviction.seq:
            job.rematches += 1
        job.eviction = record
    return dismissed(books, record)


def dismissed(books: Books, record: Record[Data]) -> Outcome:
    if allocation := books.allocations.get(record.subject):
        dismiss(books, allocation, record)
    return "applied"


def archived(books: Books, record: Record[AllocationArchived]) -> Outcome:
    books.has_archive = True
    if record.data.final:
        books.parking.void_reports(record.subject)
    if allocation := books.allocations.get(record.subject):
        books.drop_allocation(allocation)
    return "applied"


def dismiss(books: Books, allocation: Allocation, decision: Record[Data]) -> None:
    if allocation.dismissal is None:
        allocation.dismissal = decision
        books.settle_allocation(allocation)


def disrupt(books: Books, allocation: Allocation, cause: Disruption) -> None:
    job = books.jobs.get(allocation.job or "")
    placed, placement = allocation.placed, allocation.placement
    if job and placed and placement:
        task = None if job.is_gang else (placement.task, placement.index)
        job.disruptions.note(cause, task, placed.seq, books.seq)


def find_or_add(books: Books, id: str) -> Allocation:
    """The allocation, with any statuses that waited for it. The caller settles it."""
    allocation = books.allocations.get(id)
    if allocation is None:
        allocation = books.add_allocation(id)
        for record in books.parking.release(("allocation", id)):
            _merge_status(allocation, record)
    return allocation


def _placed_on(books: Books, allocation: Allocation) -> Node | None:
    return books.nodes.get(allocation.placement.node) if allocation.placement else None


def _merge_status(allocation: Allocation, record: Record[AllocationStatus]) -> bool:
    if record.data.usage is not None and record.newer_than(allocation.measured):
        allocation.measured = record
    _merge_message(allocation, record)
    if not record.newer_than(allocation.progress):
        return False
    allocation.progress = record
    return record.newer_than(allocation.report)


def _merge_message(
    allocation: Allocation, record: Record[AllocationStatus | AllocationEnded]
) -> None:
    if record.data.message is not None and record.newer_than(allocation.noted):
        allocation.noted = record
