"""Folds of events about jobs."""

import math
from collections import Counter
from typing import Any

from allotd.events import decisions
from allotd.events.commands import JobCancelled, JobSubmitted, JobUpdated
from allotd.events.decisions import JobOutcome, Placement, Slot
from allotd.events.record import Outcome, Record
from allotd.projections.folds.allocations import dismiss, find_or_add
from allotd.projections.state.cluster import Books
from allotd.projections.state.disruptions import Disruptions
from allotd.projections.state.footprints import excess_bytes
from allotd.projections.state.jobs import NO_TASKS, Group, Hold, Job
from allotd.projections.state.queues import default_time_limit
from allotd.projections.state.totals import total


def submitted(books: Books, record: Record[JobSubmitted]) -> Outcome:
    if record.subject in books.jobs:
        return "superseded"
    job = books.jobs[record.subject] = _new_job(books, record)
    books.job_counts[job.status] += 1
    books.footprints.count_unfinished(job.owner, job.excess_bytes, 1)
    books.footprints.count_unarchived(job.owner, job.excess_bytes, 1)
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
    if change.held is False:
        job.held_for = None
    books.update_job(
        job,
        job.priority if change.priority is None else change.priority,
        job.time_limit if change.time_limit is None else float(change.time_limit),
        job.held if change.held is None else change.held,
    )


def held(books: Books, job: Job, record: Record[decisions.JobHeld]) -> None:
    books.update_job(job, job.priority, job.time_limit, held=True)
    # A release starts the count afresh.
    job.held_for, job.disruptions = record.data.cause, Disruptions()


def cancelled(books: Books, job: Job, record: Record[JobCancelled]) -> None:
    _finish(books, job, "cancelled", f"{record.principal} asked for it", record.time)


def finished(books: Books, job: Job, record: Record[decisions.JobFinished]) -> None:
    _finish(books, job, record.data.status, record.data.message, record.time)


def admitted(books: Books, job: Job, record: Record[decisions.JobAdmitted]) -> None:
    job.admitted = True
    if job.hold:
        books.set_hold(job, None)


def placed(books: Books, job: Job, record: Record[decisions.JobPlaced]) -> None:
    keeps_claim = job.hold and job.hold.claim and not (job.is_gang and job.below_minimum)
    job.launched = job.admitted = True
    job.message = None
    job.borrowed |= dict.fromkeys(record.data.lenders, record.time)
    for placement in record.data.allocations:
        if placement.node not in books.nodes:
            continue
        if placement.replaces in books.allocations:
            dismiss(books, books.allocations[placement.replaces], record)
        allocation = find_or_add(books, placement.id)
        allocation.placed, allocation.placement, allocation.started = record, placement, record.time
        books.settle_allocation(allocation)
    if job.hold:
        slots = _unused(job, job.hold.slots, record.data.allocations) if keeps_claim else ()
        books.set_hold(job, _hold(job, True, slots, job.hold.since) if slots else None)


def reserved(books: Books, job: Job, record: Record[decisions.JobReserved]) -> None:
    starts = record.data.starts.timestamp() if record.data.starts else None
    since = job.hold.since if job.hold else record.time
    books.set_hold(job, _hold(job, False, record.data.slots, since, starts))


def claimed(books: Books, job: Job, record: Record[decisions.JobClaimed]) -> None:
    earlier = job.hold if job.hold and job.hold.claim else None
    slots, since = record.data.slots, earlier.since if earlier else record.time
    if earlier and earlier.slots and earlier.demand and slots and job.status != "pending":
        demand = total([earlier.demand, _hold(job, True, slots, since).demand])
        books.set_hold(job, Hold(True, earlier.slots + slots, demand, since))
    else:
        books.set_hold(job, _hold(job, True, (earlier.slots if earlier else ()) + slots, since))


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
    books.footprints.count_unarchived(job.owner, job.excess_bytes, -1)
    del books.jobs[job.id]
    return "applied"


def _new_job(books: Books, record: Record[JobSubmitted]) -> Job:
    spec, token = record.data, books.tokens.get(record.principal)
    groups, tasks, least = {}, 0, 0
    for name, task in zip(spec.task_names(), spec.tasks, strict=True):
        groups[name] = Group(name, task, NO_TASKS.copy())
        tasks += task.count
        least += task.min_available
    queue = books.queues.get(spec.queue)
    return Job(
        id=record.subject,
        submission=record,
        user=spec.user or (token.data.user if token else None),
        by_admin=token.data.role == "admin" if token else books.rules < 2,
        groups=groups,
        total=tasks,
        minimum=tasks if spec.min_available == "all" else max(spec.min_available, least),
        priority=spec.priority,
        time_limit=float(spec.time_limit or (default_time_limit(queue) if queue else math.inf)),
        held=spec.held,
        counts=NO_TASKS.copy(),
        queued_at=record.recorded,
        excess_bytes=excess_bytes(spec),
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
    books.footprints.count_unfinished(job.owner, job.excess_bytes, -1)
    for allocation in books.attempts_of(job.id) if books.rules >= 2 else ():
        if not (allocation.end or allocation.stop_requested):
            allocation.job_finished_at = time
    if queue := books.queues.get(job.queue):
        queue.open_jobs -= 1
    if job.hold:
        books.set_hold(job, None)
    for group in job.groups.values():
        books.settle_group(job, group)
    books.stop_attempts(job)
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
    near: dict[tuple[str, str], dict[int, Slot]] = {(p.task, p.node): {} for p in placements}
    for position, slot in enumerate(slots):
        if (slot.task, slot.node) in near:
            near[slot.task, slot.node][position] = slot
    used = set()
    for placement in placements:
        if here := near[placement.task, placement.node]:
            exact = (at for at, slot in here.items() if slot.devices == placement.devices)
            used.add(position := next(exact, next(iter(here))))
            del here[position]
    kept, counts = [], Counter[str]()
    for position, slot in enumerate(slots):
        group = job.groups.get(slot.task)
        if position not in used and group and counts[slot.task] < group.waiting:
            counts[slot.task] += 1
            kept.append(slot)
    return tuple(kept)
