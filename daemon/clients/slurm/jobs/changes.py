"""Sends a command to the jobs, or the tasks of arrays, that records stand for."""

from collections.abc import Iterable
from itertools import groupby

from allotd.daemon.clients.slurm.answers import Job
from allotd.daemon.clients.slurm.api import Daemon, Event, Json
from allotd.daemon.clients.slurm.jobs.records import Record, is_array
from allotd.daemon.clients.slurm.messages import tell, unsupported
from allotd.events.errors import Refusal
from allotd.events.indices import Indices

_JOBS_AT_ONCE = 500
_INDICES_AT_ONCE = 100_000


def send(daemon: Daemon, records: Iterable[Record], type: str, data: Json) -> bool:
    """Returns whether every job took it. One that is refused does not hold up the rest."""
    batch: list[tuple[int, Event]] = []
    size, taken = 0, True
    unfinished = (record for record in records if not record.outcome)
    for _, alike in groupby(unfinished, lambda record: record.job["number"]):
        some = list(alike)
        job = some[0].job
        count = sum(len(record.indices) for record in some)
        is_part = is_array(job) and count < _unfinished_tasks(job)
        if is_part and type == "job.updated":
            raise unsupported("changing part of an array", f"name all of it, as {job['number']}")
        ranges = (run for record in some for run in record.indices.ranges)
        chosen = {"indices": str(Indices.union(ranges))} if is_part else {}
        batch.append((job["number"], (type, job["id"], data | chosen)))
        size += count if is_part else 0
        if len(batch) == _JOBS_AT_ONCE or size >= _INDICES_AT_ONCE:
            taken &= _post(daemon, batch)
            batch, size = [], 0
    return _post(daemon, batch) and taken


def _unfinished_tasks(job: Job) -> int:
    counts = job["counts"]
    return int(counts["total"] - counts["succeeded"] - counts["failed"] - counts["cancelled"])


def _post(daemon: Daemon, batch: list[tuple[int, Event]]) -> bool:
    size = len(batch)
    while batch:
        try:
            daemon.post([event for _, event in batch])
            break
        except Refusal as error:
            if error.index is None:
                raise
            tell(f"error: job {batch.pop(error.index)[0]}: {error}")
    return len(batch) == size
