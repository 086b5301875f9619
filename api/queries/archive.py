"""Finished work and removed nodes that have left memory, read back from the log."""

from collections.abc import Collection
from typing import TypeVar

from allotd.events.commands import JobSubmitted
from allotd.events.data import Data
from allotd.events.decisions import AllocationArchived, JobArchived, NodeArchived
from allotd.events.log import Store
from allotd.events.record import Record, decode_record
from allotd.events.times import to_datetime
from allotd.projections.history.as_of import in_order
from allotd.projections.projection import Projection
from allotd.projections.state.nodes import Node
from allotd.projections.views import AllocationView, JobView, TaskCounts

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


async def archived_job(store: Store, state: Projection, id: str) -> JobView | None:
    record = (await latest(store, state, [id], JobArchived)).get(id)
    if record is None:
        return None
    submission = (await latest(store, state, [id], JobSubmitted))[id]
    spec, end = submission.data, record.data
    total = succeeded = sum(task.count for task in spec.tasks)
    if end.status != "succeeded":
        attempts = await archived_allocations(store, state, end.allocations)
        succeeded = sum(attempt.status == "succeeded" for attempt in attempts.values())
    return JobView(
        id=id,
        queue=spec.queue,
        status=end.status,
        message=end.message,
        owner=submission.principal,
        user=end.user,
        allocated={},
        pending={},
        counts=TaskCounts(total, 0, 0, succeeded),
        failures=end.failures,
        tasks=spec.tasks,
        priority=end.priority,
        min_available=spec.min_available,
        preemptible=spec.preemptible,
        time_limit=end.time_limit,
        retries=spec.retries,
        after=spec.after,
        on_lost=spec.on_lost,
        within=spec.within,
        held=False,
        submitted=to_datetime(submission.time),
        started=end.started,
        finished=end.finished,
    )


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
    )
