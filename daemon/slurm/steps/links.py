"""A stream into a task that comes back after a broken connection, as when a daemon restarts."""

import asyncio
import os
import time
from contextlib import suppress

from msgspec.structs import replace

from allotd.api.client import Client
from allotd.api.client.client import NotEntered
from allotd.api.client.streams import Broken, Stream
from allotd.daemon.slurm.api import Daemon
from allotd.events.errors import Overloaded, Refusal, Unavailable
from allotd.projections.views.streams import STEP_IS_OVER, AnyMessage, Closed, Eof, Open

_RETRY_SECONDS = 0.5


def client_of(daemon: Daemon) -> Client:
    return Client(daemon.urls, daemon.token, ca_file=daemon.ca_file)


class Link:
    """Bytes that are on their way when the connection breaks are lost."""

    def __init__(self, client: Client, allocation: str, request: Open) -> None:
        self._client, self._allocation = client, allocation
        self._request = replace(request, step=os.urandom(8).hex())
        self._stream: Stream | None = None
        self._connected = asyncio.Event()
        self._owed: list[AnyMessage] = []
        """What is to be sent, or sent again, on the next connection."""

    async def open(self) -> None:
        await self._use(await self._client.enter(self._allocation, self._request))

    async def close(self) -> None:
        """The step is stopped, if it still runs."""
        stream, self._stream = self._stream, None
        self._connected.set()
        if stream:
            await stream.send(Closed())
            await stream.close()

    async def read(self) -> tuple[bytes, bytes] | Closed:
        while self._stream:
            try:
                if isinstance(item := await self._stream.read(), tuple | Closed):
                    return item
            except Broken:
                self._connected.clear()
                await self._stream.close()
                if failure := await self._resume():
                    return Closed(error=failure)
        return Closed()

    async def write(self, data: bytes) -> None:
        await self._connected.wait()
        if self._stream:
            with suppress(Broken):
                await self._stream.write(data)

    async def send(self, message: AnyMessage) -> None:
        if isinstance(message, Eof) or not self._connected.is_set():
            self._owed.append(message)
        if self._stream and self._connected.is_set():
            await self._stream.send(message)

    async def _use(self, stream: Stream) -> None:
        self._stream, owed = stream, self._owed
        self._owed = []
        self._connected.set()
        for message in owed:
            await self.send(message)

    async def _resume(self) -> str | None:
        request = Open(step=self._request.step, resume=True)
        deadline = time.monotonic() + self._request.linger
        while True:
            try:
                await self._use(await self._client.enter(self._allocation, request))
                return None
            except (ConnectionError, Unavailable, Overloaded, NotEntered) as error:
                if str(error) == STEP_IS_OVER or time.monotonic() > deadline:
                    return str(error)
            except Refusal as error:
                return str(error)
            await asyncio.sleep(_RETRY_SECONDS)
