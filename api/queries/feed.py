"""The log as it grows. Streams share its reads, and nothing is queued for a slow one."""

import asyncio
import contextlib
from typing import NamedTuple

from allotd.api.auth.callers import Caller
from allotd.api.auth.redaction import line_for
from allotd.api.backend import Backend
from allotd.api.queries.scanning import READ_RECORDS, Filter, seq_of

TICK_SECONDS = 0.025
"""Streams hear of commits at most this often, so their cost does not grow with the commit rate."""

_SHARED_BYTES = 8 * 2**20


class Chunk(NamedTuple):
    """Server-sent events for what matches up to the record `through`."""

    text: bytes
    through: int


class Feed:
    def __init__(self, backend: Backend) -> None:
        self.head = backend.state.seq
        self.closed = False
        self._backend = backend
        self._grown = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._chunks: dict[object, asyncio.Task[Chunk]] = {}
        self._shared_bytes = 0
        backend.listeners.append(self._committed)

    def close(self) -> None:
        self.closed = True
        self._backend.listeners.remove(self._committed)
        self._grown.set()

    async def next(
        self, after: int, wanted: Filter, caller: Caller, patience: float, *, skip: bool
    ) -> Chunk:
        """The first records that match, or none if the patience runs out or the feed is closed.

        With `skip`, all but the newest record are passed over.
        """
        chunk = Chunk(b"", after)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not chunk.text and not self.closed:
                    if self.head > chunk.through:
                        start = self.head - 1 if skip else chunk.through
                        chunk = await self._chunk(start, wanted, caller)
                    else:
                        await self._grown.wait()
        return chunk

    async def _chunk(self, after: int, wanted: Filter, caller: Caller) -> Chunk:
        key = (after, wanted, caller.visibility)
        if (reading := self._chunks.get(key)) is None:
            reading = self._chunks[key] = asyncio.create_task(
                self._read(after, self.head, wanted, caller)
            )
        return await asyncio.shield(reading)

    async def _read(self, after: int, head: int, wanted: Filter, caller: Caller) -> Chunk:
        try:
            lines = await self._backend.store.read(
                after, READ_RECORDS, until=head, **wanted._asdict()
            )
        except Exception:
            self._forget()
            raise
        number, identities = self._backend.state.numbering.of, self._backend.state.identities
        text = b"".join(
            b"id: %d\ndata: %b\n\n" % (number(seq_of(line)), line_for(caller, identities, line))
            for line in lines
        )
        self._shared_bytes += len(text) + 1024
        if self._shared_bytes > _SHARED_BYTES:
            self._forget()
        return Chunk(text, seq_of(lines[-1]) if len(lines) == READ_RECORDS else head)

    def _committed(self, *_: object) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self.head = self._backend.state.seq
        grown, self._grown = self._grown, asyncio.Event()
        grown.set()

    def _forget(self) -> None:
        self._chunks.clear()
        self._shared_bytes = 0
