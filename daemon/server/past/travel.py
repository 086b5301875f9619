"""Time travel: the state at a past moment, rebuilt from the nearest snapshot before it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from allotd.daemon.server.past.snapshots import Snapshots
from allotd.events import limits
from allotd.events.as_of import AsOf, describe_instant
from allotd.events.config import CLUSTER
from allotd.events.decisions import ClockStepped
from allotd.events.errors import Unprocessable
from allotd.events.log import Store
from allotd.events.log.reading import decode_stored, line_at, pages
from allotd.events.log.tiles import Tiles
from allotd.events.record import Record
from allotd.projections.history.as_of import (
    ARCHIVE_TYPES,
    as_if_on_time,
    in_order,
    noted_as_archived,
)
from allotd.projections.projection import Projection

KEPT_STATES = 3
KEPT_SECONDS = 60
SLICE_RECORDS = 64
"""A rebuild gives way to the writer after this many records."""


@dataclass(slots=True)
class _Kept:
    state: Projection
    expiry: asyncio.TimerHandle


class TimeTravel:
    def __init__(
        self,
        store: Store,
        snapshots: Snapshots,
        tiles: Tiles,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store, self._snapshots, self._tiles, self._clock = store, snapshots, tiles, clock
        self._kept: dict[AsOf, _Kept] = {}
        # One rebuild runs at a time. That bounds their memory, and equal requests share one result.
        self._rebuilding = asyncio.Lock()

    async def state(self, moment: AsOf, head: int) -> Projection:
        """The state at a moment of the first `head` records. Callers share it, and only read."""
        seq = await self.resolve(moment, head)
        key = AsOf(None if moment.at is None else seq, moment.effective)
        if not (state := await self._lookups(key, seq)):
            async with self._rebuilding:
                state = await self._lookups(key, seq) or await self._rebuild(seq, moment.effective)
                self._keep(key, state)
        return state

    async def resolve(self, moment: AsOf, head: int) -> int:
        """The last `seq` that was known at the moment."""
        at = moment.at
        for name, instant in moment._asdict().items():
            if isinstance(instant, float) and instant > self._clock() + limits.FUTURE_SECONDS:
                now = describe_instant(self._clock())
                raise Unprocessable(f"`{name}` is in the future: it is now {now}")
        if at is None:
            return head
        if isinstance(at, int):
            if at > head:
                raise Unprocessable(f"`at` is seq {at}, but the log ends at seq {head}")
            return at
        steps = decode_stored(await self._store.about([CLUSTER], [ClockStepped.TYPE]))
        set_back = [(each.seq, each.recorded) for each in steps if each.data.seconds < 0]

        async def recorded(seq: int) -> float:
            return in_order(set_back, decode_stored([await line_at(self._store, seq)])[0])

        if head and at < (first := await recorded(1)):
            raise Unprocessable(f"`at` is before the log, which starts {describe_instant(first)}")
        low, high = 0, head
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if await recorded(middle) <= at else (low, middle - 1)
        return low

    async def _lookups(self, key: AsOf, seq: int) -> Projection | None:
        if not (kept := self._kept.get(key)):
            return None
        if key.effective is not None:
            # The log has grown since, but that matters only if something late has come.
            async for _ in self._happened_by(key.effective, kept.state.seq, seq):
                return None
            kept.state.seq = max(kept.state.seq, seq)
        return kept.state

    def _keep(self, key: AsOf, state: Projection) -> None:
        self._forget(key)
        if len(self._kept) == KEPT_STATES:
            self._forget(next(iter(self._kept)))
        expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, self._forget, key)
        self._kept[key] = _Kept(state, expiry)

    def _forget(self, key: AsOf) -> None:
        if kept := self._kept.pop(key, None):
            kept.expiry.cancel()

    async def _rebuild(self, seq: int, effective: float | None) -> Projection:
        if effective is None:
            return await self._replay(seq)
        await self._tiles.extend(seq)
        state = await self._replay(self._tiles.all_by(effective, seq))
        async for records in self._happened_by(effective, state.seq, seq):
            archived = await self._archived_by(effective, records)
            for record in records:
                state.apply(as_if_on_time(record, archived))
        state.seq, state.recorded = seq, effective
        return state

    async def _replay(self, seq: int) -> Projection:
        state = await self._snapshots.load(seq)
        async for records in self._slices(state.seq, seq):
            for record in records:
                state.apply(record)
            if saving := self._snapshots.offer(state):  # This fills a gap in the cache.
                await asyncio.wait([saving])
        return state

    async def _happened_by(
        self, instant: float, after: int, until: int
    ) -> AsyncIterator[list[Record[Any]]]:
        for span in self._tiles.any_by(instant, after, until):
            async for records in self._slices(*span):
                if happened := [record for record in records if record.time <= instant]:
                    yield happened

    async def _slices(self, after: int, until: int) -> AsyncIterator[list[Record[Any]]]:
        async for lines in pages(self._store, after, until):
            for start in range(0, len(lines), SLICE_RECORDS):
                yield decode_stored(lines[start : start + SLICE_RECORDS])
                await asyncio.sleep(0)

    async def _archived_by(
        self, instant: float, records: list[Record[Any]]
    ) -> set[tuple[str, str]]:
        subjects = {subject for record in records for _, subject in noted_as_archived(record)}
        archivings = decode_stored(await self._store.about(subjects, ARCHIVE_TYPES))
        return {(record.type, record.subject) for record in archivings if record.time <= instant}
