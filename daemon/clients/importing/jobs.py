"""Puts jobs behind those that they wait for, and finds those that the daemon would refuse."""

from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from allotd.api.client import Client
from allotd.events.commands import JobSubmitted
from allotd.events.errors import NotFound
from allotd.events.parser.entries import IN_SEQUENCE, Entry
from allotd.events.quoting import quoted
from allotd.events.times import describe_duration
from allotd.projections.state.queues import Queue


def objection(job: JobSubmitted, queues: dict[str, Queue]) -> str | None:
    if (queue := queues.get(job.queue)) is None:
        return f"there is no queue {quoted(job.queue)}; add it with `allotd config`"
    if job.time_limit and job.time_limit > (longest := queue.longest_time_limit):
        most = describe_duration(longest)
        return f"`time_limit` is over the {most} that queue {queue.path} allows"
    return None


def as_history(job: JobSubmitted, queues: dict[str, Queue]) -> JobSubmitted:
    """What ran elsewhere may have had a longer time limit than its queue allows today."""
    queue = queues.get(job.queue)
    is_over = queue and job.held and job.time_limit and job.time_limit > queue.longest_time_limit
    return replace(job, time_limit=None) if is_over else job


async def in_order(entries: list[Entry], client: Client | None) -> list[Entry]:
    """What has no need to move keeps its place, as jobs are served in the order they came."""
    jobs = {e.events[0].subject: e for e in entries if _is_job(e)}
    waits = {name: after for name, entry in jobs.items() if (after := _after(entry))}
    if not waits:
        return entries
    outside = {other: name for name, after in waits.items() for other in after if other not in jobs}
    for other, name in outside.items():
        if not await _exists(other, client):
            raise jobs[name].error(f"`after` names the unknown job {quoted(other)}")
    if any(entry.version == IN_SEQUENCE for entry in entries):
        return entries
    # A job's place is its own, or just behind the last of those that it waits for.
    listed = {entry.events[0].subject: n for n, entry in enumerate(entries) if _is_job(entry)}
    places = [(n, 0) for n in range(len(entries))]
    try:
        for name in filter(waits.get, TopologicalSorter(waits).static_order()):
            ahead = (places[listed[other]] for other in waits[name] if other in listed)
            places[listed[name]] = max([places[listed[name]], *((n, d + 1) for n, d in ahead)])
    except CycleError as error:
        circle = error.args[1]
        raise jobs[circle[0]].error(f"`after` goes in a circle: {', '.join(circle)}") from None
    return [entries[n] for n in sorted(range(len(entries)), key=places.__getitem__)]


def _is_job(entry: Entry) -> bool:
    return isinstance(entry.events[0].data, JobSubmitted)


def _after(entry: Entry) -> tuple[str, ...]:
    job = entry.events[0].data
    return tuple(id for _, id in job.dependencies()) if isinstance(job, JobSubmitted) else ()


async def _exists(job: str, client: Client | None) -> bool:
    try:
        return client is not None and bool(await client.job(job))
    except NotFound:
        return False
