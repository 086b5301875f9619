"""Reads from the store all that a commit's checks need, so that they can run without I/O."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from allotd.events.commands import JobSubmitted
from allotd.events.data import DAEMON, Command
from allotd.events.decisions import (
    NodeArchived,
)
from allotd.events.envelope import Event
from allotd.events.log.store import Store
from allotd.events.record import Record, decode_record
from allotd.events.times import to_datetime
from allotd.projections.checks.lookups import Lookups, nodes_named, other_jobs_named
from allotd.projections.history.as_of import ARCHIVE_TYPES
from allotd.projections.projection import Projection


async def look_up(
    store: Store, state: Projection, batches: Iterable[tuple[str, Sequence[Event]]]
) -> Lookups:
    """Look up all that these batches, each with its caller's name, need."""
    found = Lookups()
    keys: set[tuple[str, str]] = set()
    absent: set[str] = set()
    commanded: set[str] = set()
    for principal, events in batches:
        keys.update((e.source or principal, e.id) for e in events if e.id and e.source != DAEMON)
        if state.has_archive:
            absent.update(_absent(state, events))
            commanded.update(each.subject for each in events if isinstance(each.data, Command))
    if keys:
        records = map(decode_record, await store.logged(keys))
        found.logged = {(record.source, record.id): record for record in records}
    if absent:
        for record in map(decode_record, await store.about(absent, ARCHIVE_TYPES)):
            found.learn(record.subject, _redated(state, record))
    stopped = (found.summaries[id].job for id in commanded & found.summaries.keys())
    if jobs := (commanded & found.jobs.keys()).union(filter(None, stopped)):
        submissions = map(decode_record, await store.about(jobs, (JobSubmitted.TYPE,)))
        found.owners = {each.subject: state.identities.of_job(each) for each in submissions}
    return found


def _redated(state: Projection, record: Record[Any]) -> Any:
    """A removal from before the clock stepped back would outrank every new registration."""
    if not isinstance(record.data, NodeArchived):
        return record.data
    steps = (to_datetime(time) for seq, time in state.set_back if seq > record.seq)
    return replace(record.data, removed=min([record.data.removed, *steps]))


def _absent(state: Projection, events: Sequence[Event]) -> Iterator[str]:
    in_memory: dict[str, Container[str]] = {"job": state.jobs, "allocation": state.allocations}
    for event in events:
        known = in_memory.get(event.data.ABOUT)
        if known is not None and event.subject not in known:
            yield event.subject
        yield from (job for job in other_jobs_named(event.data) if job not in state.jobs)
        yield from (node for node in nodes_named(event) if node not in state.nodes)
