"""Requests that wait for the writer: bounded in bytes, and served to callers in turn."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from allotd.events import limits
from allotd.events.envelope import Event
from allotd.events.errors import Overloaded
from allotd.events.record import Receipt
from allotd.projections.checks.permissions import Token

TOTAL_BYTES = 6 * limits.BODY_BYTES
CALLER_BYTES = 2 * limits.BODY_BYTES
# What a waiting request costs beside its body.
_OVERHEAD_BYTES = 4096


@dataclass(slots=True)
class Request:
    events: Sequence[Event]
    principal: str
    size: int
    answer: asyncio.Future[Receipt]
    token: Token | None = None


class Inbox:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[Request]] = {}
        self._bytes: Counter[str] = Counter()
        self._total_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def put(self, request: Request) -> None:
        size = request.size + _OVERHEAD_BYTES
        own = self._bytes[request.principal]
        if self._total_bytes + size > TOTAL_BYTES or (own and own + size > CALLER_BYTES):
            raise Overloaded("too many requests are waiting to be written; try again shortly")
        self._waiting.setdefault(request.principal, deque()).append(request)
        self._bytes[request.principal] += size
        self._total_bytes += size

    def take(self, events: float, weigh: Callable[[Request], int] = lambda _: 0) -> list[Request]:
        """Whole requests until they hold this many events, one from each caller at a time.

        `weigh` gives how many more a request counts for.
        """
        taken = []
        while self._waiting and events > 0:
            principal = next(iter(self._waiting))
            own = self._waiting.pop(principal)
            request = own.popleft()
            self._bytes[principal] -= request.size + _OVERHEAD_BYTES
            self._total_bytes -= request.size + _OVERHEAD_BYTES
            if own:
                self._waiting[principal] = own
            else:
                del self._bytes[principal]
            taken.append(request)
            events -= (len(request.events) or 1) + (weigh(request) if self._waiting else 0)
        return taken
