"""Finds the records of a history: by the index where that is quicker, and otherwise by a scan.

All reads go through `Store.read`, which never waits for the writer, or makes it wait.
"""

import asyncio
import sys
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple

import msgspec

from allotd.api.queries.index.follower import Index
from allotd.api.queries.scanning import seq_of
from allotd.events import decisions, facts
from allotd.events.log import Store
from allotd.events.log.reading import decode_stored, line_at, pages
from allotd.events.record import Record
from allotd.projections.history.node_histories import as_seen_from
from allotd.projections.history.timelines import NODE_DISRUPTIONS, Kind, Timeline
from allotd.projections.projection import Projection

INDEXED_ALLOCATIONS = 500
INDEXED_BYTES = 4 * 2**20
"""A history that exceeds either limit is found by a scan, which takes no memory."""

_READ_LINES = 128


class Span(NamedTuple):
    """The records with `after < seq <= last` that are dated no later than `happened_by`."""

    after: int
    last: int
    happened_by: float


class _Subject(msgspec.Struct, gc=False):
    subject: str


_decode_subject = msgspec.json.Decoder(_Subject).decode


class _TooLong(Exception):
    pass


async def kinds_named(store: Store, state: Projection, id: str) -> list[Kind]:
    """What the id is known as."""
    in_memory: dict[Kind, bool] = {
        "job": id in state.jobs or id in state.attempts,
        "node": id in state.nodes,
        "allocation": id in state.allocations,
    }
    logged = {record.data.ABOUT for record in decode_stored(await store.read(0, 16, subject=id))}
    return [kind for kind, known in in_memory.items() if known or kind in logged]


async def node_has_history(index: Index, head: int, node: str) -> bool:
    sql = "SELECT 1 FROM node_histories WHERE node = ? LIMIT 1"
    return bool(await index.query(head, sql, (node,)))


async def read_node_history(
    store: Store, index: Index, node: str, span: Span, count: int, *, newest_first: bool
) -> AsyncGenerator[tuple[Record[Any], bytes]]:
    """The first `count` records, with their lines. No other is read."""
    sql = f"""SELECT seq FROM node_histories WHERE node = ? AND seq > ? AND seq <= ? AND time <= ?
        ORDER BY seq {"DESC" if newest_first else "ASC"} LIMIT ?"""
    for (seq,) in await index.query(span.last, sql, (node, *span, count)):
        line = await line_at(store, seq)
        yield as_seen_from(node, decode_stored([line])[0]), line


async def read_history(
    store: Store, state: Projection, kind: Kind, id: str
) -> AsyncGenerator[tuple[Record[Any], bytes]]:
    """A job's or an allocation's records and lines, in order, as far as `state` has read."""
    index = _Index(store, state)
    try:
        await index.gather(kind, id)
    except _TooLong:
        index.lines.clear()
    timeline = Timeline(kind, id, index.allocations)
    candidates = index.in_order() if index.lines else _scan(store, index.head, timeline)
    async with aclosing(candidates):
        async for line in candidates:
            if record := timeline.select(decode_stored([line])[0]):
                yield record, line
            await asyncio.sleep(0)


async def _scan(store: Store, head: int, timeline: Timeline) -> AsyncGenerator[bytes]:
    name = msgspec.json.encode(timeline.id)
    async with aclosing(pages(store, 0, head)) as log:
        async for page in log:
            for line in page:
                # The log keeps `data` as it was sent, so the name may be spelled with escapes.
                if (
                    name in line
                    or b"\\" in line
                    or _decode_subject(line).subject in timeline.subjects
                ):
                    yield line


class _Index:
    """Gathers what may belong to a job's or an allocation's history."""

    def __init__(self, store: Store, state: Projection) -> None:
        self.head = state.seq
        self.lines: dict[int, bytes] = {}
        self.allocations: set[str] = set()
        self._store, self._state = store, state
        self._bytes = 0
        self._jobs: set[str] = set()
        self._nodes: set[str] = set()

    async def gather(self, kind: Kind, id: str) -> None:
        if kind == "job":
            await self._job(id)
        else:
            await self._allocation(id)
        for node in self._nodes:
            for disruption in NODE_DISRUPTIONS:
                await self._read(subject=node, type=disruption.TYPE)

    async def in_order(self) -> AsyncGenerator[bytes]:
        for seq in sorted(self.lines):
            yield self.lines[seq]

    async def _job(self, id: str) -> None:
        self.allocations.update(self._state.attempts.get(id, ()))
        first, last = sys.maxsize, 0
        for record in await self._read(subject=id):
            first, last = min(first, record.seq), record.seq
            if isinstance(record.data, decisions.JobArchived):
                self.allocations.update(record.data.allocations)
            elif isinstance(record.data, decisions.JobPlaced):
                self._note(record.data.allocations)
        if len(self.allocations) > INDEXED_ALLOCATIONS:
            raise _TooLong
        for allocation in self.allocations:
            self._learn(await self._read(subject=allocation))
        waited_until = self.head if id in self._state.jobs else last
        for kind in (decisions.AllocationPreempted, decisions.AllocationMoved):
            await self._read(first, waited_until, type=kind.TYPE)

    async def _allocation(self, id: str) -> None:
        self.allocations.add(id)
        if (live := self._state.allocations.get(id)) and live.job:
            self._jobs.add(live.job)
        self._learn(await self._read(subject=id))
        for job in self._jobs:
            for record in await self._read(subject=job):
                if isinstance(record.data, decisions.JobPlaced):
                    self._note(each for each in record.data.allocations if each.id == id)

    def _note(self, placements: Iterable[decisions.Placement]) -> None:
        for placement in placements:
            self.allocations.add(placement.id)
            self._nodes.add(placement.node)

    def _learn(self, records: list[Record[Any]]) -> None:
        for record in records:
            if isinstance(record.data, facts.AllocationReported | decisions.AllocationArchived):
                self._jobs.update(filter(None, [record.data.job]))
                self._nodes.update(filter(None, [record.data.node]))

    async def _read(
        self, after: int = 0, until: int | None = None, **wanted: str
    ) -> list[Record[Any]]:
        records: list[Record[Any]] = []
        until = self.head if until is None else until
        while after < until:
            lines = await self._store.read(after, _READ_LINES, until=until, **wanted)
            self._bytes += sum(map(len, lines))
            if self._bytes > INDEXED_BYTES:
                raise _TooLong
            self.lines.update((seq_of(line), line) for line in lines)
            records += decode_stored(lines)
            after = records[-1].seq if len(lines) == _READ_LINES else until
        return records
