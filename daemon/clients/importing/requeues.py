"""Slurm runs a job again under the same id. Each run is charged once, whichever import has it.

A run is known by its allocations, whose ids have its start.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from allotd.api.client import Client
from allotd.daemon.clients.importing.identity import KNOWN, content_id
from allotd.events.commands import JobCancelled, JobSubmitted, Task
from allotd.events.envelope import Event
from allotd.events.errors import NotFound
from allotd.events.facts import AllocationEnded, AllocationReported
from allotd.events.parser.dialects.slurm.history import ALLOCATION_PREFIX
from allotd.events.parser.entries import Entry, LatestRun, Reading
from allotd.events.quantities import Resources
from allotd.projections.views import AllocationView


async def as_further_run(entry: Entry, client: Client) -> Entry | None:
    """For a job whose id is taken: the same as `ID@START`, if it is a run that is not yet known."""
    id, report = entry.events[0].subject, _first_report(entry)
    if report is None or (name := _run_of(report)) == id:
        return None
    if await _job_of(report, client) not in (None, name):
        return None
    events = []
    for event in entry.events:
        data = event.data
        if isinstance(data, AllocationReported):
            data = replace(data, job=name)
        events.append(Event(name if data.ABOUT == "job" else event.subject, data, time=event.time))
        events[-1].id = content_id(events[-1], None)
    return replace(entry, events=events)


async def without_known_runs(entries: list[Entry], client: Client, reading: Reading) -> list[Entry]:
    """A run that one file gives as `ID@START` may have been the only one in another, as `ID`."""
    kept = []
    for entry in entries:
        name = entry.events[0].subject if entry.events else ""
        report = _first_report(entry) if "@" in name else None
        if report and await _job_of(report, client) not in (None, name):
            reading.pass_over(KNOWN)
        else:
            kept.append(entry)
    return kept


def _first_report(entry: Entry) -> str | None:
    """The id of the first allocation of a finished run."""
    is_job = isinstance(entry.events[0].data, JobSubmitted) and len(entry.events) > 1
    id = entry.events[1].subject if is_job else ""
    return id if id.startswith(ALLOCATION_PREFIX) else None


def _run_of(allocation: str) -> str:
    return allocation.removeprefix(ALLOCATION_PREFIX).partition("/")[0]


async def _job_of(allocation: str, client: Client) -> str | None:
    try:
        return (await client.allocation(allocation)).job
    except NotFound:
        return None


async def requeued_runs(entries: list[Entry], client: Client, reading: Reading) -> list[Entry]:
    """Ends the runs that an earlier import found running, as the jobs that `sacct -D` shows."""
    latest, reading.latest_runs = reading.latest_runs, {}
    if not latest:
        return []
    told = {event.subject for entry in entries for event in entry.events}
    runs: dict[str, list[AllocationView]] = {}
    async for each in client.allocations(active=True):
        if each.id.startswith(ALLOCATION_PREFIX) and each.id not in told:
            run = _run_of(each.id)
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
