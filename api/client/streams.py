"""One end of a stream into a running task, over a WebSocket.

A frame's first byte says whether the rest is data, standard error, or a message in JSON. Each end
sends data only as far as the other has given it credit. So the socket is always read, and a signal
or a broken connection is noticed even while the data is held up.
"""

import asyncio
import struct
from collections.abc import Callable
from contextlib import suppress
from socket import SO_LINGER, SOL_SOCKET
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import aiohttp
import msgspec

from allotd.events import codec
from allotd.projections.views.streams import (
    AnyMessage,
    Barrier,
    Closed,
    Credit,
    Eof,
    Opened,
    Resize,
    Signal,
)

if TYPE_CHECKING:
    from aiohttp import web

Socket: TypeAlias = "aiohttp.ClientWebSocketResponse[Any] | web.WebSocketResponse"

DATA, ERROR, MESSAGE = b"\0", b"\1", b"\2"
PIECE_BYTES = 2**18
FRAME_BYTES = 4 * 2**20
HEARTBEAT_SECONDS = 30

_WINDOW_BYTES = 2 * 2**20
# Every frame takes this much credit besides, so that tiny ones can't pile up.
_FRAME_COST = 128

_decode = msgspec.json.Decoder(AnyMessage, dec_hook=codec.decode_hook).decode


class Broken(ConnectionError):
    def __init__(self, cause: str = "the connection broke") -> None:
        super().__init__(cause)


def encode_message(message: AnyMessage) -> bytes:
    return MESSAGE + codec.encode(message)


def decode_message(frame: bytes) -> AnyMessage:
    try:
        message: AnyMessage = _decode(frame[1:])
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise Broken(f"a message of the stream can't be read: {str(error)[:300]}") from None
    return message


class Stream:
    """Use it with `async with`."""

    def __init__(self, socket: Socket) -> None:
        self.on_control: Callable[[Resize | Signal | Barrier], None] | None = None
        """Takes the messages that must not wait behind the data."""
        self.ended = asyncio.Event()
        """The other end has closed, or the connection is broken."""
        self.was_closed = False
        """The other end said `Closed`, so it is not coming back."""
        self.opened = Opened()
        """The agent's first message, once that has come."""
        self._socket = socket
        self._inbox: asyncio.Queue[bytes | AnyMessage | Broken] = asyncio.Queue()
        self._credit, self._has_credit = _WINDOW_BYTES, asyncio.Event()
        self._unread = self._read = 0
        self._receiving = asyncio.create_task(self._receive())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        with suppress(TimeoutError, ConnectionError, aiohttp.ClientError):
            async with asyncio.timeout(2):
                if self.was_closed:  # So that a step need not linger to say it again.
                    await self._socket.send_bytes(encode_message(Closed()))
                await self._socket.close()
        self._receiving.cancel()

    async def write(self, data: bytes, channel: bytes = DATA) -> None:
        for start in range(0, len(data), PIECE_BYTES):
            piece = data[start : start + PIECE_BYTES]
            while self._credit <= 0 and not self.ended.is_set():
                self._has_credit.clear()
                await self._has_credit.wait()
            self._credit -= len(piece) + _FRAME_COST
            await self._send(channel + piece)

    async def send(self, message: AnyMessage) -> None:
        """If the other end has gone, `read` says so, after all that it had sent."""
        with suppress(Broken):
            await self._send(encode_message(message))

    async def read(self) -> tuple[bytes, bytes] | AnyMessage:
        """A message, or a channel with its data. Asking for more is what gives credit."""
        if self._read >= _WINDOW_BYTES // 4:
            size, self._read = self._read, 0
            self._unread -= size
            await self.send(Credit(size))
        item = await self._inbox.get()
        if isinstance(item, Broken):
            self._inbox.put_nowait(item)
            raise item
        if not isinstance(item, bytes):
            self._unread -= _FRAME_COST
            return item
        self._read += len(item) - 1 + _FRAME_COST
        return item[:1], item[1:]

    async def join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Carry a TCP connection until both of its directions have ended, or either side breaks."""

        async def outward() -> None:
            while data := await reader.read(PIECE_BYTES):
                await self.write(data)
            await self.send(Eof())

        async def inward() -> None:
            while isinstance(item := await self.read(), tuple):
                writer.write(item[1])
                await writer.drain()
            if not isinstance(item, Eof):
                raise Broken
            writer.write_eof()

        async def outward_until_ended() -> None:
            ways = [asyncio.ensure_future(way) for way in (outward(), self.ended.wait())]
            try:
                await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for way in ways:
                    way.cancel()
                await asyncio.gather(*ways, return_exceptions=True)

        with suppress(OSError, RuntimeError):
            sending = asyncio.create_task(outward_until_ended())
            try:
                await inward()
                await sending
            except Broken:
                _reset(writer)
            finally:
                sending.cancel()

    async def _send(self, frame: bytes) -> None:
        try:
            if self.ended.is_set():
                raise Broken
            await self._socket.send_bytes(frame)
        except (ConnectionError, aiohttp.ClientError):
            raise Broken from None

    async def _receive(self) -> None:
        broken = Broken()
        try:
            while (frame := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
                if self._take(frame.data):
                    break
        except Broken as error:
            broken = error
        finally:
            self._inbox.put_nowait(broken)
            self.ended.set()
            self._has_credit.set()

    def _take(self, frame: bytes) -> bool:
        """Returns whether it was the last."""
        message = decode_message(frame) if frame[:1] == MESSAGE else None
        if isinstance(message, Opened):
            self.opened = message
        if isinstance(message, Credit):
            self._credit += message.size
            self._has_credit.set()
        elif self.on_control and isinstance(message, Resize | Signal | Barrier):
            self.on_control(message)
        elif not isinstance(message, Resize | Signal):
            self._unread += len(frame) - 1 + _FRAME_COST if message is None else _FRAME_COST
            if self._unread > 2 * _WINDOW_BYTES:
                raise Broken("the other end sent more than it had credit for")
            self._inbox.put_nowait(message or frame)
        self.was_closed = isinstance(message, Closed)
        return self.was_closed


def _reset(writer: asyncio.StreamWriter) -> None:
    """Closing it as usual would pass what was cut short off as whole."""
    no_linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(SOL_SOCKET, SO_LINGER, no_linger)
    writer.transport.abort()


async def relay(one: Socket, other: Socket) -> None:
    """Pass frames both ways until either side closes. A slow side holds up only its sender."""

    async def pass_on(source: Socket, target: Socket) -> None:
        while (frame := await source.receive()).type is aiohttp.WSMsgType.BINARY:
            # A target that has gone may have sent last words, which the other way is passing on.
            with suppress(ConnectionError, aiohttp.ClientError):
                await target.send_bytes(frame.data)
            # Neither call waits while its buffer allows, and others must get their turn.
            await asyncio.sleep(0)

    ways = [asyncio.create_task(pass_on(*pair)) for pair in ((one, other), (other, one))]
    try:
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for way in ways:
            way.cancel()
        await asyncio.wait(ways)
