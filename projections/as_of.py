"""The state as it was true at a time: the fold of only those events that had happened by then."""

from collections.abc import Container
from typing import Any

from msgspec.structs import replace

from allotd.events.decisions import AllocationArchived, JobArchived
from allotd.events.record import Archived, Record

ARCHIVE_TYPES = (JobArchived.TYPE, AllocationArchived.TYPE)


def noted_as_archived(record: Record[Any]) -> list[tuple[str, str]]:
    """The `(type, subject)` of each archiving that the record's note relies on."""
    if record.archived is None:
        return []
    own = [(AllocationArchived.TYPE, record.subject)] if record.archived.allocation else []
    return own + [(JobArchived.TYPE, job) for job in record.archived.jobs]


def as_if_on_time(record: Record[Any], archived: Container[tuple[str, str]]) -> Record[Any]:
    """A late event as it would have been logged when only `archived` had left memory."""
    if record.archived is None:
        return record
    jobs = record.archived.jobs
    note = Archived(
        record.archived.allocation and (AllocationArchived.TYPE, record.subject) in archived,
        {job: outcome for job, outcome in jobs.items() if (JobArchived.TYPE, job) in archived},
    )
    return replace(record, archived=note)
