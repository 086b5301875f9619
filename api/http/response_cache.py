"""Answers that many callers can share, such as a room full of dashboards."""

import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Annotated, NamedTuple

from msgspec import Meta, Raw

from allotd.events import codec
from allotd.events.times import Duration

Stale = Annotated[Duration, Meta(description="Accept an answer made up to this long ago")]
FRESH = Duration(0)

_KEPT = 32
_LARGEST_BYTES = 2**20
# An answer is kept for a second, or for so long that making it takes 1% of the daemon's time.
_LEAST_SECONDS = 1
_SECONDS_PER_CPU_SECOND = 100


class _Cached(NamedTuple):
    answer: Raw
    time: float
    lasts: float


class ResponseCache:
    def __init__(self) -> None:
        self._cached: dict[Hashable, _Cached] = {}

    async def get(self, key: Hashable, stale: float, make: Callable[[], Awaitable[object]]) -> Raw:
        """The JSON that was made for `key` lately, and within `stale` seconds, or a new one."""
        kept = self._cached.get(key)
        if kept and time.monotonic() - kept.time < min(stale, kept.lasts):
            return kept.answer
        began = time.thread_time()
        answer = Raw(codec.encode(await make()))
        lasts = max(_LEAST_SECONDS, _SECONDS_PER_CPU_SECOND * (time.thread_time() - began))
        self._cached.pop(key, None)
        if stale and len(answer) <= _LARGEST_BYTES:
            self._cached[key] = _Cached(answer, time.monotonic(), lasts)
        if len(self._cached) > _KEPT:
            del self._cached[next(iter(self._cached))]
        return answer
