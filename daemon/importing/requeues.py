"""Ends the runs that an earlier import found running, and that Slurm has requeued since."""

from collections.abc import Iterator

from allotd.api.client import Client
from allotd.daemon.importing.identity import content_id
from allotd.events.commands import JobCancelled, JobSubmitted, Task
from allotd.events.envelope import Event
from allotd.events.facts import AllocationEnded, AllocationReported
from allotd.events.parser.dialects.slurm.history import ALLOCATION_PREFIX
from allotd.events.parser.entries import Entry, LatestRun, Reading
from allotd.events.quantities import Resources
from allotd.projections.views import AllocationView


async def requeued_runs(entries: list[Entry], client: Client, reading: Reading) -> list[Entry]:
    """Each becomes the job that `sacct -D` would have shown."""
    latest, reading.latest_runs = reading.latest_runs, {}
    if not latest:
        return []
    told = {event.subject for entry in entries for event in entry.events}
    runs: dict[str, list[AllocationView]] = {}
    async for each in client.allocations(active=True):
        if each.id.startswith(ALLOCATION_PREFIX) and each.id not in told:
            run = each.id.removeprefix(ALLOCATION_PREFIX).partition("/")[0]
            later = latest.get(run.partition("@")[0])
            if later and each.started and each.started < later.since:
                runs.setdefault(run, []).append(each)
    found = [
        Entry(list(_as_job(run, parts, latest[run.partition("@")[0]])), f"the run {run}", 1)
        for run, parts in runs.items()
    ]
    for event in (event for entry in found for event in entry.events):
        event.id = content_id(event, None)
    return found


def _as_job(name: str, parts: list[AllocationView], later: LatestRun) -> Iterator[Event]:
    tasks = tuple(Task(Resources.of(each.resources)) for each in parts)
    job = JobSubmitted(tasks, later.queue, min_available="all", held=True, user=later.user)
    yield Event(name, job, time=parts[0].started)
    for position, (each, task) in enumerate(zip(parts, tasks, strict=True)):
        report = AllocationReported(each.node or "", task.resources, name, str(position))
        yield Event(each.id, report, time=each.started)
    yield Event(name, JobCancelled(), time=later.since)
    end = AllocationEnded("stopped", message="REQUEUED in Slurm")
    yield from (Event(each.id, end, time=later.since) for each in parts)
