"""The agents' waiting polls, and the reads of tasks' output that travel over them."""

import asyncio
import math
import secrets
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from allotd.api.agents.identity import AgentIdentities
from allotd.api.agents.switchboard import Switchboard
from allotd.api.backend import Backend
from allotd.events.errors import Overloaded, Unavailable
from allotd.projections.views import assignments
from allotd.projections.views.assignments import Output, OutputRead

K = TypeVar("K")
V = TypeVar("V")

READS_PER_TOKEN = 1000
ANSWER_SECONDS = 5.0
"""How long an agent has to pick up a read, and then to answer it beyond its own wait."""


@dataclass
class _Read:
    request: OutputRead
    taken: asyncio.Event = field(default_factory=asyncio.Event)
    answer: asyncio.Future[Output] = field(default_factory=asyncio.Future)


class Agents:
    """A commit wakes only the polls of the nodes that it changed."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.identities = AgentIdentities(backend.state)
        self._changes = backend.state.watch_nodes()
        self._timeout = backend.state.config.node_timeout
        self._polls: dict[str, dict[asyncio.Event, bool]] = {}
        """Each node's waiting polls, and whether each is its agent's."""
        self._reads: dict[str, dict[str, _Read]] = {}
        self._readers: Counter[str] = Counter()
        self.streams = Switchboard(self._wake)
        self._last_poll: dict[str, float] = {}
        self._closed = False
        backend.listeners.append(self._committed)

    def close(self) -> None:
        self._closed = True
        self.streams.close()
        self._backend.listeners.remove(self._committed)
        self._backend.state.unwatch(self._changes)
        for node in self._polls:
            self._wake(node)

    async def wait(self, node: str, version: str, seconds: float, *, is_agent: bool) -> None:
        """Until the node's list differs from `version`, or someone waits for its agent."""
        state, woken = self._backend.state, asyncio.Event()
        self._polls.setdefault(node, {})[woken] = is_agent
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, assignments.interval(state, node))):
                    while assignments.version(state, node) == version and not self._closed:
                        if is_agent and (self._untaken(node) or self.streams.has_news(node)):
                            return
                        await woken.wait()
                        woken.clear()
        finally:
            _drop(self._polls, node, woken)
            if is_agent and node in state.nodes:
                self._last_poll[node] = time.monotonic()

    def is_polling(self, node: str) -> bool:
        between_polls = time.monotonic() - self._last_poll.get(node, -math.inf) < 1
        return between_polls or any(self._polls.get(node, {}).values())

    def take_reads(self, node: str, *, afresh: bool) -> tuple[OutputRead, ...]:
        """An agent that starts `afresh` is also given those that the last one never answered."""
        reads = list(self._reads.get(node, {}).values()) if afresh else self._untaken(node)
        for read in reads:
            read.taken.set()
        return tuple(read.request for read in reads)

    def answer(self, node: str, id: str, output: Output) -> bool:
        """False if nobody waits for it any more."""
        read = self._reads.get(node, {}).get(id)
        if read is None or read.answer.done():
            return False
        read.answer.set_result(output)
        return True

    async def read(
        self, reader: str, node: str, allocation: str, offset: int, wait: float, *, paces: bool
    ) -> Output:
        if self._readers[reader] >= READS_PER_TOKEN:
            raise Overloaded(f"a token reads the output of at most {READS_PER_TOKEN} tasks at once")
        read = _Read(OutputRead(secrets.token_hex(8), allocation, offset, wait, paces))
        self._reads.setdefault(node, {})[read.request.id] = read
        self._readers[reader] += 1
        self._wake(node)
        try:
            await asyncio.wait_for(read.taken.wait(), ANSWER_SECONDS)
            return await asyncio.wait_for(read.answer, wait + ANSWER_SECONDS)
        except TimeoutError:
            raise Unavailable(f"the output is on {node}, whose agent does not answer") from None
        finally:
            _drop(self._reads, node, read.request.id)
            self._readers -= Counter([reader])

    def _untaken(self, node: str) -> list[_Read]:
        return [read for read in self._reads.get(node, {}).values() if not read.taken.is_set()]

    def _committed(self, *_: object) -> None:
        for node in self._changes.take().nodes:
            self._wake(node)
            if node not in self._backend.state.nodes:
                self._last_poll.pop(node, None)
        if (timeout := self._backend.state.config.node_timeout) != self._timeout:
            # A poll that was held for the old timeout must not look like silence under a shorter
            # one.
            self._timeout = timeout
            for node, polls in self._polls.items():
                if any(polls.values()):
                    self._backend.heartbeat(node)
                self._wake(node)

    def _wake(self, node: str) -> None:
        for woken in self._polls.get(node, ()):
            woken.set()


def _drop(by_node: dict[str, dict[K, V]], node: str, key: K) -> None:
    del by_node[node][key]
    if not by_node[node]:
        del by_node[node]
