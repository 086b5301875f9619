"""What a route is given."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from aiohttp import web

from allotd.api.agents.polls import Agents
from allotd.api.auth.callers import Caller
from allotd.api.backend import Backend, Past
from allotd.api.http.bodies import BodyReader
from allotd.api.http.response_cache import ResponseCache
from allotd.api.http.throttle import Throttle
from allotd.api.metrics import Metrics
from allotd.api.queries.explaining import Explainers
from allotd.api.queries.feed import Feed
from allotd.events import limits
from allotd.events.decisions import TokenIssued
from allotd.events.envelope import Event
from allotd.events.errors import Unauthenticated
from allotd.events.record import Receipt, Record


class Services:
    """What all requests share, once the state is rebuilt."""

    def __init__(self, backend: Backend, past: Past) -> None:
        self.backend = backend
        self.past = past
        self.bodies = BodyReader()
        self.throttle = Throttle()
        self.feed = Feed(backend)
        self.agents = Agents(backend)
        self.metering = asyncio.Semaphore(2)  # Each sum of usage takes a process.
        self.metrics = Metrics(backend)
        self.answers = ResponseCache()
        self.explainers = Explainers(backend)

    def close(self) -> None:
        self.feed.close()
        self.agents.close()
        self.explainers.close()


@dataclass(slots=True)
class Call:
    """One request, by a caller whose role may use its route."""

    request: web.Request
    token: Record[TokenIssued]
    caller: Caller
    services: Services

    @property
    def backend(self) -> Backend:
        return self.services.backend

    async def body(self, limit: int = limits.BODY_BYTES) -> bytes:
        body = await self.services.bodies.read(self.request, self.caller.name, limit)
        self.confirm_token()
        return body

    async def submit(self, events: Sequence[Event], size: int = 0) -> Receipt:
        return await self.backend.submit(events, self.caller.name, size, self.token)

    def still_authorised(self) -> bool:
        """A token may be revoked, and its name issued again, whenever a request waits."""
        current = self.backend.state.tokens.get(self.token.subject)
        return current is not None and current.seq == self.token.seq

    def confirm_token(self) -> None:
        if not self.still_authorised():
            raise Unauthenticated("the token has been revoked")
