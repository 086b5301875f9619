"""Reading request bodies within bounds of size, time and memory."""

import asyncio
import zlib
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from allotd.api.http.problems import TooSlow, UnsupportedEncoding
from allotd.events import limits
from allotd.events.errors import Invalid, Overloaded, TooLarge

TOKEN_BYTES = 2 * limits.BODY_BYTES + 2**20
TOTAL_BYTES = 3 * TOKEN_BYTES
GRACE_SECONDS = 10.0
SLOWEST_BYTES_PER_SECOND = 64 * 2**10

# Each waiting connection counts for this much, so that bodies which never arrive are bounded too.
_WAITING_BYTES = 4 * 2**10
_SLICE_BYTES = 256 * 2**10
_COMPRESSED = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class BodyReader:
    """Counts the bytes of unfinished bodies by token, so that a flood hurts only its sender."""

    def __init__(self) -> None:
        self._held: Counter[str] = Counter()
        self._total = 0

    async def read(self, request: web.Request, token: str, limit: int) -> bytes:
        """The whole body, decompressed."""
        encoding = request.headers.get(hdrs.CONTENT_ENCODING, "identity").lower()
        if encoding != "identity" and encoding not in _COMPRESSED:
            raise UnsupportedEncoding(f"Content-Encoding {encoding[:40]!r}: use gzip or deflate")
        _check_size(request.content_length or 0, limit)
        if encoding == "identity" and request.content.is_eof():
            body = request.content.read_nowait()
            _check_size(len(body), limit)
            return body
        chunks = arriving(request, limit)
        return await self._collect(
            chunks if encoding == "identity" else _inflated(chunks), token, limit
        )

    async def _collect(self, chunks: AsyncGenerator[bytes, None], token: str, limit: int) -> bytes:
        parts, size = [], 0
        try:
            self._hold(token, _WAITING_BYTES)
            async with aclosing(chunks):
                async for chunk in chunks:
                    size += len(chunk)
                    self._hold(token, len(chunk))
                    _check_size(size, limit)
                    parts.append(chunk)
            return b"".join(parts)
        finally:
            self._release(token, _WAITING_BYTES + size)

    def _hold(self, token: str, size: int) -> None:
        self._total += size
        self._held[token] += size
        # When many tokens flood at once, a caller who sends little still gets through.
        allowed = TOKEN_BYTES if self._total <= TOTAL_BYTES else limits.EVENT_BYTES
        if self._held[token] > allowed:
            raise Overloaded("this token is sending too much at once; send fewer batches at a time")

    def _release(self, token: str, size: int) -> None:
        self._total -= size
        self._held[token] -= size
        if not self._held[token]:
            del self._held[token]


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"the request body is over the limit of {limit} bytes")


async def arriving(request: web.Request, limit: int) -> AsyncGenerator[bytes, None]:
    clock = asyncio.get_running_loop().time
    patience, size = GRACE_SECONDS, 0
    while not request.content.at_eof():
        asked = clock()
        try:
            async with asyncio.timeout(patience):
                chunk = await request.content.readany()
        except TimeoutError:
            raise TooSlow("the request body arrived too slowly") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise Invalid("the request body is cut short or badly chunked") from None
        earned = len(chunk) / SLOWEST_BYTES_PER_SECOND
        patience = min(GRACE_SECONDS, patience - (clock() - asked) + earned)
        size += len(chunk)
        _check_size(size, limit)
        yield chunk


async def _inflated(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    async with aclosing(chunks):
        async for rest in chunks:
            while rest:
                if inflater.eof:  # gzip files may be joined end to end
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                try:
                    yield inflater.decompress(rest, _SLICE_BYTES)
                except zlib.error as error:
                    raise Invalid(f"the compressed body is damaged: {error}") from None
                rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                # A few bytes can take long to inflate, so others get a turn between slices.
                await asyncio.sleep(0)
    if not inflater.eof:
        raise Invalid("the compressed body is cut short")
