"""What a turn must know that only the disk holds: repeats, and what has left memory."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from allotd.events.commands import JobSubmitted
from allotd.events.data import DAEMON, Command, Data, Fact
from allotd.events.decisions import (
    AllocationArchived,
    JobArchived,
    JobOutcome,
    NodeArchived,
)
from allotd.events.envelope import Event
from allotd.events.facts import AllocationReported
from allotd.events.log.store import Store
from allotd.events.record import Archived, Record, Removal, decode_record
from allotd.events.times import to_datetime
from allotd.projections.history.as_of import ARCHIVE_TYPES
from allotd.projections.projection import State


@dataclass(slots=True)
class Recall:
    logged: dict[tuple[str, str], Record[Any]] = field(default_factory=dict)
    jobs: dict[str, JobOutcome] = field(default_factory=dict)
    allocations: set[str] = field(default_factory=set)
    summaries: dict[str, AllocationArchived] = field(default_factory=dict)
    nodes: dict[str, Removal] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)
    """Who submitted the archived jobs that the batches want to change."""

    def learn(self, subject: str, data: Data) -> None:
        if isinstance(data, JobArchived):
            self.jobs[subject] = data.status
        elif isinstance(data, AllocationArchived):
            self.summaries[subject] = data
            if data.final:
                self.allocations.add(subject)
        elif isinstance(data, NodeArchived):
            self.nodes[subject] = Removal(data.removed, data.source, data.id)

    def note_for(self, event: Event) -> Archived | None:
        """What the event's record must say for replay to need no disk."""
        if not (self.jobs or self.allocations or self.nodes):
            return None
        gone = event.data.ABOUT == "allocation" and event.subject in self.allocations
        jobs = {job: self.jobs[job] for job in _other_jobs(event.data) if job in self.jobs}
        nodes = {node: self.nodes[node] for node in _nodes(event) if node in self.nodes}
        return Archived(gone, jobs, nodes) if gone or jobs or nodes else None


async def recall(
    store: Store, state: State, batches: Iterable[tuple[str, Sequence[Event]]]
) -> Recall:
    """Look up all that these batches, each with its caller's name, need."""
    found = Recall()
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
        found.owners = {record.subject: record.principal for record in submissions}
    return found


def _redated(state: State, record: Record[Any]) -> Any:
    """A removal from before the clock stepped back would outrank every new registration."""
    if not isinstance(record.data, NodeArchived):
        return record.data
    steps = (to_datetime(time) for seq, time in state.set_back if seq > record.seq)
    return replace(record.data, removed=min([record.data.removed, *steps]))


def _absent(state: State, events: Sequence[Event]) -> Iterator[str]:
    in_memory: dict[str, Container[str]] = {"job": state.jobs, "allocation": state.allocations}
    for event in events:
        known = in_memory.get(event.data.ABOUT)
        if known is not None and event.subject not in known:
            yield event.subject
        yield from (job for job in _other_jobs(event.data) if job not in state.jobs)
        yield from (node for node in _nodes(event) if node not in state.nodes)


def _nodes(event: Event) -> tuple[str, ...]:
    if isinstance(event.data, AllocationReported):
        return (event.data.node,)
    return (event.subject,) if event.data.ABOUT == "node" and isinstance(event.data, Fact) else ()


def _other_jobs(data: Data) -> tuple[str, ...]:
    if isinstance(data, JobSubmitted):
        return data.after
    return (data.job,) if isinstance(data, AllocationReported) and data.job else ()
