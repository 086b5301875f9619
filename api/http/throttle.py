"""Sharing the daemon between tokens, so that a flood delays only its sender."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from aiohttp import web

from allotd.api.http.bodies import GRACE_SECONDS
from allotd.api.http.routing import JSON
from allotd.events import limits

SLICE_SECONDS = 0.025
"""A token's requests may start for this long in one pass of the event loop. The rest wait."""

REST_SECONDS = 0.005
"""The pause between a token's slices. It is long enough to answer another caller."""

UNSENT_BYTES = 2 * limits.BODY_BYTES
"""A token's reads wait while it has more than this in answers that it has not received."""

PIECE_BYTES = 256 * 2**10


class Throttle:
    def __init__(self) -> None:
        self._began: dict[str, float] = {}
        self._resting: dict[str, asyncio.Event] = {}
        self._unsent: Counter[str] = Counter()
        self._sent = asyncio.Event()

    async def take(self, token: str, *, reading: bool) -> None:
        """Returns at once, unless the token has had its share."""
        while True:
            if reading and self._unsent[token] > UNSENT_BYTES:
                await self._sent.wait()
            elif token in self._resting or self._spent(token):
                await self._rest(token)
            else:
                return

    async def send(self, request: web.Request, token: str, body: bytes) -> web.StreamResponse:
        """Send a large answer, which counts against the token until it is taken."""
        self._unsent[token] += len(body)
        try:
            pieces = (body[at : at + PIECE_BYTES] for at in range(0, len(body), PIECE_BYTES))
            return await _write(request, pieces, len(body))
        finally:
            self._unsent -= Counter({token: len(body)})
            sent, self._sent = self._sent, asyncio.Event()
            sent.set()

    def _spent(self, token: str) -> bool:
        now = time.monotonic()
        if not self._began:
            asyncio.get_running_loop().call_soon(self._began.clear)
        return now - self._began.setdefault(token, now) > SLICE_SECONDS

    async def _rest(self, token: str) -> None:
        """Waiters wake in their order, and those that find the next slice spent rest again."""
        if token not in self._resting:
            self._resting[token] = asyncio.Event()
            loop = asyncio.get_running_loop()
            loop.call_soon(loop.call_later, REST_SECONDS, lambda: self._resting.pop(token).set())
        await self._resting[token].wait()


async def stream(request: web.Request, parts: Iterable[bytes]) -> web.StreamResponse:
    """Send JSON that is made only as fast as the caller takes it."""
    pieces = _gathered(parts)
    first = next(pieces)
    if len(first) < PIECE_BYTES:
        return web.Response(body=first, content_type=JSON)
    return await _write(request, chain([first], pieces))


def _gathered(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Only the last piece is under `PIECE_BYTES`."""
    piece = bytearray()
    for part in parts:
        piece += part
        if len(piece) >= PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


async def _write(
    request: web.Request, pieces: Iterable[bytes], length: int | None = None
) -> web.StreamResponse:
    """A caller who stops taking the answer is cut off."""
    response = web.StreamResponse()
    response.content_type, response.content_length = JSON, length
    try:
        await response.prepare(request)
        for piece in pieces:
            async with asyncio.timeout(GRACE_SECONDS):
                await response.write(piece)
            await asyncio.sleep(0)  # A write to a quick caller never waits.
    except (TimeoutError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()
    return response
