"""Finished work and removed nodes that have left memory, read back from the log."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.structs import replace

from allotd.events.commands import JobSubmitted, JobUpdated
from allotd.events.data import Data
from allotd.events.decisions import AllocationArchived, JobArchived, JobPlaced, NodeArchived
from allotd.events.indices import parse_indices
from allotd.events.log import Store
from allotd.events.log.reading import line_at
from allotd.events.record import Record, decode_line, decode_record
from allotd.projections.history.as_of import in_order
from allotd.projections.projection import Projection
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.nodes import Node
from allotd.projections.views import AllocationView, JobView, TaskCounts
from allotd.projections.views.entities import measures_of, submitted_fields

D = TypeVar("D", bound=Data)


async def latest(
    store: Store, state: Projection, subjects: Collection[str], kind: type[D]
) -> dict[str, Record[D]]:
    """Each subject's last record of a kind, as far as `state` has read."""
    if not (subjects and state.has_archive):
        return {}
    records = map(decode_record, await store.about(subjects, [kind.TYPE]))
    # A state at an `effective` time has read the whole log, but is `recorded` at that time.
    known = (
        each
        for each in records
        if each.seq <= state.seq and in_order(state.set_back, each) <= state.recorded
    )
    return {record.subject: record for record in known}


async def archived_allocations(
    store: Store, state: Projection, ids: Collection[str]
) -> dict[str, AllocationView]:
    records = await latest(store, state, ids, AllocationArchived)
    return {id: _allocation_view(id, record.data) for id, record in records.items()}


async def archived_attempts(store: Store, state: Projection, job: str) -> dict[str, AllocationView]:
    record = (await latest(store, state, [job], JobArchived)).get(job)
    return await archived_allocations(store, state, record.data.allocations if record else ())


async def attempts_of(
    store: Store, state: Projection, job: str
) -> Mapping[str, Allocation | AllocationView]:
    if job in state.jobs:
        return state.attempts.get(job, {})
    return {**await archived_attempts(store, state, job), **state.attempts.get(job, {})}


async def archived_job(store: Store, state: Projection, id: str) -> JobView | None:
    return (await archived_jobs(store, state, [id])).get(id)


async def archived_jobs(
    store: Store, state: Projection, ids: Collection[str]
) -> dict[str, JobView]:
    ends = await latest(store, state, ids, JobArchived)
    submissions = await latest(store, state, ends, JobSubmitted)
    for update in map(decode_record, await store.about(ends, [JobUpdated.TYPE]) if ends else ()):
        if update.data.revisions:
            earlier = submissions[update.subject]
            submissions[update.subject] = replace(
                earlier, data=update.data.applied_to(earlier.data)
            )
    return {
        id: await _job_view(store, state, submissions[id], end.data) for id, end in ends.items()
    }


async def _job_view(
    store: Store, state: Projection, submission: Record[JobSubmitted], end: JobArchived
) -> JobView:
    total, succeeded = sum(task.count for task in submission.data.tasks), end.succeeded
    if succeeded is None and end.status == "succeeded":
        succeeded = total
    elif succeeded is None:
        attempts = await archived_allocations(store, state, end.allocations)
        succeeded = sum(attempt.status == "succeeded" for attempt in attempts.values())
    cancelled = len(parse_indices(end.cancelled)) if end.cancelled else 0
    return JobView(
        status=end.status,
        message=end.message,
        user=end.user,
        allocated={},
        pending={},
        counts=TaskCounts(total, 0, 0, succeeded, end.failed, cancelled),
        failures=end.failures,
        priority=end.priority,
        nice=submission.data.nice,
        time_limit=end.time_limit,
        held=False,
        started=end.started,
        finished=end.finished,
        cause=end.cause,
        cancelled=end.cancelled,
        cancelled_by=end.cancelled_by,
        **submitted_fields(state, submission, submission.data),
    )


async def job_numbered(
    store: Store, state: Projection, number: int, *, or_task: bool = False
) -> str | None:
    """A job's number is that of its submission, and a task's that of its placement."""
    types = (JobSubmitted.TYPE, JobPlaced.TYPE) if or_task else (JobSubmitted.TYPE,)
    seq = state.numbering.seq_of(number)
    line = await line_at(store, seq) if seq and seq <= state.seq else b""
    record = decode_line(line) if line else None
    return record.subject if record and record.type in types else None


async def job_meant(store: Store, state: Projection, name: str) -> str:
    """The id of the job with this id, or else with this number, or else the latest of this pod."""
    is_number = name.isascii() and name.isdecimal() and len(name) < 16
    if not (is_number or "/" in name) or name in state.jobs:
        return name
    if await latest(store, state, [name], JobArchived):
        return name
    if not is_number:
        return next((job.id for job in reversed(state.jobs.values()) if job.has_pod(name)), name)
    return await job_numbered(store, state, int(name)) or name


async def archived_node(store: Store, state: Projection, id: str) -> Node | None:
    record = (await latest(store, state, [id], NodeArchived)).get(id)
    if record is None:
        return None
    return Node.placeholder(id, record.data.capacity, record.data.labels)


def _allocation_view(id: str, last: AllocationArchived) -> AllocationView:
    return AllocationView(
        id=id,
        node=last.node,
        job=last.job,
        task=last.task,
        index=last.index,
        resources=last.resources.numbers,
        devices=last.devices,
        status=last.status,
        started=last.started,
        ended=last.ended,
        exit_code=last.exit_code,
        message=last.message,
        cause=last.cause,
        restarts=last.restarts,
        number=last.number,
        steps=last.steps,
        step_status=last.step_status,
        **measures_of(last),
    )
