"""Folds of events about jobs."""

import math
from collections import Counter
from typing import Any

from allotd.events import decisions
from allotd.events.commands import JobCancelled, JobSubmitted, JobUpdated
from allotd.events.decisions import JobOutcome, Placement, Slot
from allotd.events.record import Outcome, Record
from allotd.projections.books import Books
from allotd.projections.folds.allocations import dismiss, find_or_add
from allotd.projections.jobs import NO_TASKS, Group, Hold, Job
from allotd.projections.queues import default_time_limit


def submitted(books: Books, record: Record[JobSubmitted]) -> Outcome:
    if record.subject in books.jobs:
        return "superseded"
    job = books.jobs[record.subject] = _new_job(books, record)
    books.job_counts[job.status] += 1
    if queue := books.queues.get(job.queue):
        queue.open_jobs += 1
    for dependency in job.spec.after:
        _depend(books, job, dependency)
    for allocation in books.attempts_of(job.id):
        allocation.task = job.group(allocation.task).name
        books.count_attempt(job, allocation, 1)
    for group in job.groups.values():
        books.settle_group(job, group)
    books.settle_job(job)
    return "applied"


def updated(books: Books, job: Job, record: Record[JobUpdated]) -> None:
    change = record.data
    books.charge_job(job, -1)
    if change.priority is not None:
        job.priority = change.priority
    if change.time_limit is not None:
        job.time_limit = float(change.time_limit)
    if change.held is not None:
        job.held = change.held
    job.committed = job.derive_commitment()
    books.charge_job(job, 1)
    for allocation in books.attempts_of(job.id):
        books.settle_allocation(allocation)


def cancelled(books: Books, job: Job, record: Record[JobCancelled]) -> None:
    _finish(books, job, "cancelled", f"{record.principal} asked for it", record.time)


def finished(books: Books, job: Job, record: Record[decisions.JobFinished]) -> None:
    _finish(books, job, record.data.status, record.data.message, record.time)


def admitted(books: Books, job: Job, record: Record[decisions.JobAdmitted]) -> None:
    job.admitted = True
    if job.hold:
        books.set_hold(job, None)


def placed(books: Books, job: Job, record: Record[decisions.JobPlaced]) -> None:
    launches_gang = job.is_gang and job.below_minimum
    job.launched = job.admitted = True
    job.message = None
    for placement in record.data.allocations:
        if placement.node not in books.nodes:
            continue
        if placement.replaces in books.allocations:
            dismiss(books, books.allocations[placement.replaces], record)
        allocation = find_or_add(books, placement.id)
        allocation.placed, allocation.placement, allocation.started = record, placement, record.time
        books.settle_allocation(allocation)
    if job.hold:
        keeps = job.hold.claim and not launches_gang
        slots = _unused(job, job.hold.slots, record.data.allocations) if keeps else ()
        books.set_hold(job, _hold(job, True, slots, job.hold.since) if slots else None)


def reserved(books: Books, job: Job, record: Record[decisions.JobReserved]) -> None:
    starts = record.data.starts.timestamp() if record.data.starts else None
    since = job.hold.since if job.hold else record.time
    books.set_hold(job, _hold(job, False, record.data.slots, since, starts))


def claimed(books: Books, job: Job, record: Record[decisions.JobClaimed]) -> None:
    earlier = job.hold if job.hold and job.hold.claim else None
    slots = (earlier.slots if earlier else ()) + record.data.slots
    books.set_hold(job, _hold(job, True, slots, earlier.since if earlier else record.time))


def released(books: Books, job: Job, record: Record[decisions.JobReleased]) -> None:
    books.set_hold(job, None)


def retrying(books: Books, job: Job, record: Record[decisions.JobRetrying]) -> None:
    job.failures_answered = record.data.failures
    job.not_before = record.data.not_before.timestamp()


def requeued(books: Books, job: Job, record: Record[decisions.JobRequeued]) -> None:
    job.launched, job.message = False, record.data.message
    books.set_hold(job, None)
    for allocation in books.attempts_of(job.id):
        if allocation.standing != "failed":
            dismiss(books, allocation, record)


def archived(books: Books, record: Record[decisions.JobArchived]) -> Outcome:
    books.has_archive = True
    job = books.jobs.get(record.subject)
    if job is None or job.outcome is None:
        return "superseded"
    for allocation in books.attempts_of(job.id):
        books.drop_allocation(allocation)
    books.settle_job(job)
    books.job_counts[job.status] -= 1
    del books.jobs[job.id]
    return "applied"


def _new_job(books: Books, record: Record[JobSubmitted]) -> Job:
    spec, token = record.data, books.tokens.get(record.principal)
    groups, total, least = {}, 0, 0
    for name, task in zip(spec.task_names(), spec.tasks, strict=True):
        groups[name] = Group(name, task, NO_TASKS.copy())
        total += task.count
        least += task.min_available
    queue = books.queues.get(spec.queue)
    return Job(
        id=record.subject,
        submission=record,
        user=spec.user or (token.data.user if token else None),
        by_admin=token.data.role == "admin" if token else books.rules < 2,
        groups=groups,
        total=total,
        minimum=total if spec.min_available == "all" else max(spec.min_available, least),
        priority=spec.priority,
        time_limit=float(spec.time_limit or (default_time_limit(queue) if queue else math.inf)),
        held=spec.held,
        counts=NO_TASKS.copy(),
    )


def _depend(books: Books, job: Job, dependency: str) -> None:
    archive = job.submission.archived
    if dependency in books.jobs:
        outcome = books.jobs[dependency].outcome
    else:
        outcome = archive.jobs.get(dependency) if archive else None
    if outcome is None:
        job.blockers[dependency] = None
        books.dependants.setdefault(dependency, []).append(job.id)
    elif outcome != "succeeded":
        job.failed_dependency = dependency


def _finish(books: Books, job: Job, outcome: JobOutcome, message: str | None, time: float) -> None:
    job.outcome, job.message, job.finished = outcome, message, time
    if queue := books.queues.get(job.queue):
        queue.open_jobs -= 1
    if job.hold:
        books.set_hold(job, None)
    for group in job.groups.values():
        books.settle_group(job, group)
    for allocation in books.attempts_of(job.id):
        if allocation.active:
            books.settle_allocation(allocation)
    for id in books.dependants.pop(job.id, ()):
        if dependant := books.jobs.get(id):
            dependant.blockers.pop(job.id, None)
            if outcome != "succeeded":
                dependant.failed_dependency = dependant.failed_dependency or job.id
            books.settle_job(dependant)


def _hold(job: Job, claim: bool, slots: tuple[Slot, ...], *times: Any) -> Hold:
    tasks = Counter(job.group(slot.task).name for slot in slots) if slots else job.next_tasks()
    return Hold(claim, slots, {} if job.status == "pending" else job.demand(tasks), *times)


def _unused(
    job: Job, slots: tuple[Slot, ...], placements: tuple[Placement, ...]
) -> tuple[Slot, ...]:
    """What is left of a claim: a placement uses up the slot that it is in, or one on its node."""
    left = list(slots)
    for placement in placements:
        near = [slot for slot in left if (slot.task, slot.node) == (placement.task, placement.node)]
        if near:
            left.remove(min(near, key=lambda slot: slot.devices != placement.devices))
    wanted = {name: group.waiting for name, group in job.groups.items()}
    kept = []
    for slot in left:
        if wanted.get(slot.task, 0) > 0:
            wanted[slot.task] -= 1
            kept.append(slot)
    return tuple(kept)
