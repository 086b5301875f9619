"""Things to look at again at a given time."""

import heapq
import math
from collections.abc import Iterator


class Timers:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []

    def set(self, key: str, at: float) -> None:
        """Replace the key's timer. Infinity clears it."""
        if at == math.inf:
            self._due.pop(key, None)
        elif self._due.get(key) != at:
            self._due[key] = at
            heapq.heappush(self._heap, (at, key))
            if len(self._heap) > 2 * len(self._due) + 1000:
                self._heap = sorted((at, key) for key, at in self._due.items())

    def get(self, key: str, default: float) -> float:
        return self._due.get(key, default)

    @property
    def next_at(self) -> float:
        while self._heap and self._due.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def expired(self, now: float, most: float = math.inf) -> Iterator[str]:
        while most > 0 and self.next_at <= now:
            _, key = heapq.heappop(self._heap)
            del self._due[key]
            most -= 1
            yield key
