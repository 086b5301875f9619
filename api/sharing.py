"""Answers that many callers can share, such as a room full of dashboards."""

import time
from collections.abc import Awaitable, Callable, Hashable

from allotd.events import codec

_KEPT = 32


class SharedAnswers:
    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[float, bytes]] = {}

    async def get(self, key: Hashable, age: float, make: Callable[[], Awaitable[object]]) -> bytes:
        """The JSON that was made for `key` within `age` seconds, or else a new one."""
        kept = self._made.get(key)
        if kept and time.monotonic() - kept[0] < age:
            return kept[1]
        answer = codec.encode(await make())
        self._made.pop(key, None)
        self._made[key] = (time.monotonic(), answer)
        if len(self._made) > _KEPT:
            del self._made[next(iter(self._made))]
        return answer
