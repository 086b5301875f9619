"""Joins a caller's stream to the one that an agent opens for it, since agents open no port."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from allotd.api.client.streams import Socket
from allotd.events import limits
from allotd.events.errors import Overloaded, Unavailable
from allotd.projections.views.assignments import StreamRequest

_ANSWER_SECONDS = 10


@dataclass
class Circuit:
    node: str
    request: StreamRequest
    agents_end: asyncio.Future[Socket] = field(default_factory=asyncio.Future)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Switchboard:
    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._circuits: dict[str, Circuit] = {}
        self._untold: dict[str, dict[str, StreamRequest]] = {}
        self._callers: Counter[str] = Counter()

    def close(self) -> None:
        for circuit in self._circuits.values():
            circuit.over.set()

    def has_news(self, node: str) -> bool:
        return bool(self._untold.get(node))

    def take(self, node: str) -> tuple[StreamRequest, ...]:
        return tuple(self._untold.pop(node, {}).values())

    def find(self, node: str, id: str) -> Circuit | None:
        circuit = self._circuits.get(id)
        return (
            circuit if circuit and circuit.node == node and not circuit.agents_end.done() else None
        )

    @asynccontextmanager
    async def call(self, caller: str, node: str, allocation: str) -> AsyncIterator[Circuit]:
        """A circuit whose agent has answered."""
        if self._callers[caller] >= limits.STREAMS_PER_TOKEN:
            raise Overloaded(f"a token has at most {limits.STREAMS_PER_TOKEN} streams at once")
        id = secrets.token_hex(16)
        circuit = self._circuits[id] = Circuit(node, StreamRequest(id, allocation))
        self._untold.setdefault(node, {})[id] = circuit.request
        self._callers[caller] += 1
        self._wake(node)
        try:
            if not (await asyncio.wait([circuit.agents_end], timeout=_ANSWER_SECONDS))[0]:
                raise Unavailable(f"the agent of {node} does not answer")
            yield circuit
        finally:
            circuit.over.set()
            del self._circuits[id]
            self._untold.get(node, {}).pop(id, None)
            self._callers -= Counter([caller])
