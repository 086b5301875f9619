"""The state as it was true at a time: the fold of only those events that had happened by then."""

from collections.abc import Container, Iterable
from typing import Any

from msgspec.structs import replace

from allotd.events.decisions import AllocationArchived, JobArchived, NodeArchived
from allotd.events.record import Archived, Record

ARCHIVE_TYPES = (JobArchived.TYPE, AllocationArchived.TYPE, NodeArchived.TYPE)


def noted_as_archived(record: Record[Any]) -> list[tuple[str, str]]:
    """The `(type, subject)` of each archiving that the record's note relies on."""
    if record.archived is None:
        return []
    own = [(AllocationArchived.TYPE, record.subject)] if record.archived.allocation else []
    own += [(NodeArchived.TYPE, node) for node in record.archived.nodes]
    return own + [(JobArchived.TYPE, job) for job in record.archived.jobs]


def as_if_on_time(record: Record[Any], archived: Container[tuple[str, str]]) -> Record[Any]:
    """A late event with the note that it would have had if only `archived` had been archived."""
    if record.archived is None:
        return record
    jobs, nodes = record.archived.jobs, record.archived.nodes
    note = Archived(
        record.archived.allocation and (AllocationArchived.TYPE, record.subject) in archived,
        {job: outcome for job, outcome in jobs.items() if (JobArchived.TYPE, job) in archived},
        {node: last for node, last in nodes.items() if (NodeArchived.TYPE, node) in archived},
    )
    return replace(record, archived=note)


def in_order(set_back: Iterable[tuple[int, float]], record: Record[Any]) -> float:
    """When it was recorded, but no later than any record after it that set the clock back."""
    return min([record.recorded, *(time for seq, time in set_back if seq > record.seq)])
