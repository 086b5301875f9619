"""The log as it grows. Streams share its reads, and nothing is queued for a slow one."""

import asyncio
import contextlib
from typing import NamedTuple

import msgspec

from allotd.api.auth import Caller
from allotd.api.backend import Backend
from allotd.api.redaction import line_for

TICK_SECONDS = 0.025
"""Streams hear of commits at most this often, so their cost does not grow with the commit rate."""

_CHUNK_RECORDS = 256
_SHARED_BYTES = 8 * 2**20


class Filter(NamedTuple):
    subject: str | None = None
    type: str | None = None
    source: str | None = None


class Chunk(NamedTuple):
    """Server-sent events for what matches up to the record `through`."""

    text: bytes
    through: int


class _Numbered(msgspec.Struct, gc=False):
    seq: int


_decode_numbered = msgspec.json.Decoder(_Numbered).decode


def seq_of(line: bytes) -> int:
    return _decode_numbered(line).seq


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

    async def next(self, after: int, wanted: Filter, caller: Caller, patience: float) -> Chunk:
        """The first records that match, or none if the patience runs out or the feed is closed."""
        chunk = Chunk(b"", after)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not chunk.text and not self.closed:
                    if self.head > chunk.through:
                        chunk = await self._chunk(chunk.through, wanted, caller)
                    else:
                        await self._grown.wait()
        return chunk

    async def _chunk(self, after: int, wanted: Filter, caller: Caller) -> Chunk:
        key = (after, wanted, caller.sight)
        if (reading := self._chunks.get(key)) is None:
            reading = self._chunks[key] = asyncio.create_task(self._read(after, wanted, caller))
        return await asyncio.shield(reading)

    async def _read(self, after: int, wanted: Filter, caller: Caller) -> Chunk:
        head = self.head
        try:
            lines = await self._backend.store.read(
                after, _CHUNK_RECORDS, until=head, **wanted._asdict()
            )
        except Exception:
            self._forget()
            raise
        text = b"".join(
            b"id: %d\ndata: %b\n\n" % (seq_of(line), line_for(caller, line)) for line in lines
        )
        self._shared_bytes += len(text) + 1024
        if self._shared_bytes > _SHARED_BYTES:
            self._forget()
        return Chunk(text, seq_of(lines[-1]) if len(lines) == _CHUNK_RECORDS else head)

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
