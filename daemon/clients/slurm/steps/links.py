"""A stream into a task that comes back after a broken connection, as when a daemon restarts."""

import asyncio
import os
import time
from contextlib import suppress

from msgspec.structs import replace

from allotd.api.client import Client
from allotd.api.client.client import NotEntered
from allotd.api.client.streams import DATA, ERROR, Broken, Stream
from allotd.daemon.clients.slurm.messages import tell
from allotd.daemon.common.resending import Sent
from allotd.events.errors import Overloaded, Refusal, Unavailable
from allotd.projections.views.streams import (
    STEP_IS_OVER,
    Abort,
    Barrier,
    Closed,
    Eof,
    Open,
    Resize,
    Signal,
)

_RETRY_SECONDS = 0.5


class Link:
    """Each end counts what it has received, and the other sends the rest again."""

    def __init__(self, client: Client, allocation: str, request: Open) -> None:
        self._client, self._allocation = client, allocation
        self._request = replace(request, step=os.urandom(8).hex(), received=(0, 0))
        self._stream: Stream | None = None
        self._received = {DATA: 0, ERROR: 0}
        self._sent, self._sent_all = Sent(), False
        self._writable = asyncio.Event()
        """Set while the stream has been given all earlier input, and once it is closed."""
        self._catching_up: asyncio.Task[None] | None = None
        self._owed: list[Resize | Signal | Barrier] = []
        """What is to be sent on the next connection."""

    async def open(self) -> None:
        self._stream = await self._client.enter(self._allocation, self._request)
        self._writable.set()
        await self._send_owed()

    async def close(self) -> None:
        """The step is stopped, if it still runs."""
        stream, self._stream = self._stream, None
        self._writable.set()
        if stream:
            await stream.send(Closed())
            await stream.close()

    async def read(self) -> tuple[bytes, bytes] | Barrier | Abort | Closed:
        while stream := self._stream:
            try:
                item = await stream.read()
            except Broken:
                self._hold_input(stream)
                await stream.close()
                if failure := await self._resume():
                    return Closed(error=failure)
                continue
            if isinstance(item, tuple):
                self._received[item[0]] += len(item[1])
            if isinstance(item, tuple | Barrier | Abort | Closed):
                return item
        return Closed()

    async def write(self, data: bytes) -> None:
        """An empty piece ends the input."""
        while not self._writable.is_set():
            await self._writable.wait()
        self._sent.add(data)
        self._sent_all = not data
        if stream := self._stream:
            try:
                await (stream.write(data) if data else stream.send(Eof()))
            except Broken:
                self._hold_input(stream)

    async def send(self, message: Resize | Signal | Barrier) -> None:
        self._owed.append(message)
        await self._send_owed()

    async def _send_owed(self) -> None:
        while self._owed and self._stream and not self._stream.ended.is_set():
            await self._stream.send(self._owed.pop(0))

    def _hold_input(self, broken: Stream) -> None:
        if broken is self._stream:
            self._writable.clear()

    async def _resume(self) -> str | None:
        """Returns the cause if it fails."""
        received = self._received[DATA], self._received[ERROR]
        request = Open(step=self._request.step, resume=True, received=received)
        deadline = time.monotonic() + self._request.linger
        while self._stream:
            try:
                return await self._go_on(await self._client.enter(self._allocation, request))
            except (ConnectionError, Unavailable, Overloaded, NotEntered) as error:
                if str(error) == STEP_IS_OVER or time.monotonic() > deadline:
                    return str(error)
            except Refusal as error:
                return str(error)
            await asyncio.sleep(_RETRY_SECONDS)
        return None

    async def _go_on(self, stream: Stream) -> str | None:
        was_closed, self._stream = self._stream is None, stream
        if was_closed:
            await self.close()
            return None
        offset = stream.opened.received
        if offset is None and self._request.command:
            tell(f"{self._allocation} began under an older agent, so output may be missing here")
        missed = self._sent.since(offset or 0)
        if missed is None or (offset is None and missed):
            return "the connection broke, and some of its input may be lost"
        # The step may read no input until its output is read.
        self._catching_up = asyncio.create_task(self._catch_up(stream, missed))
        await self._send_owed()
        return None

    async def _catch_up(self, stream: Stream, missed: bytes) -> None:
        with suppress(Broken):
            await stream.write(missed)
            if self._sent_all:
                await stream.send(Eof())
            if not stream.ended.is_set():
                self._writable.set()
