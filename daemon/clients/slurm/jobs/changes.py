"""Sends commands to the jobs, or the tasks of arrays, that records stand for."""

from collections.abc import Iterable
from itertools import groupby

from allotd.daemon.clients.slurm.answers import Job
from allotd.daemon.clients.slurm.api import Daemon, Event, Json
from allotd.daemon.clients.slurm.jobs.records import Record, is_array
from allotd.daemon.clients.slurm.messages import tell, unsupported
from allotd.events.errors import Refusal
from allotd.events.indices import Indices

_JOBS_AT_ONCE = 500
_INDICES_AT_ONCE = 50_000

Batch = list[tuple[int, list[Event]]]
"""The events for each job, by its number."""


def send(
    daemon: Daemon, records: Iterable[Record], *commands: tuple[str, Json], ended: bool = False
) -> bool:
    """Returns whether every job took them. One that refuses any does not hold up the rest.

    With `ended`, those that have ended are meant too.
    """
    batch: Batch = []
    size, taken = 0, True
    meant = (record for record in records if ended or not record.outcome)
    for _, alike in groupby(meant, lambda record: record.job["number"]):
        some = list(alike)
        job, count = some[0].job, sum(len(record.indices) for record in some)
        is_part = is_array(job) and (ended or count < _unfinished_tasks(job))
        if is_part and any(
            type == "job.updated" and data.keys() != {"held"} for type, data in commands
        ):
            raise unsupported("changing part of an array", f"name all of it, as {job['number']}")
        ranges = (run for record in some for run in record.indices.ranges)
        chosen = {"indices": str(Indices.union(ranges))} if is_part else {}
        if (size := size + count * is_part) > _INDICES_AT_ONCE or len(batch) == _JOBS_AT_ONCE:
            taken &= _post(daemon, batch)
            batch, size = [], count * is_part
        batch.append((job["number"], [(type, job["id"], data | chosen) for type, data in commands]))
    return _post(daemon, batch) and taken


def _unfinished_tasks(job: Job) -> int:
    counts = job["counts"]
    return int(counts["total"] - counts["succeeded"] - counts["failed"] - counts["cancelled"])


def _post(daemon: Daemon, batch: Batch) -> bool:
    size = len(batch)
    while batch:
        try:
            daemon.post([event for _, events in batch for event in events])
            break
        except Refusal as error:
            if error.index is None:
                raise
            tell(f"error: job {batch.pop(error.index // len(batch[0][1]))[0]}: {error}")
    return len(batch) == size
