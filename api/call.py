"""What a route is given."""

import asyncio
from dataclasses import dataclass

from aiohttp import hdrs, web

from allotd.api.agents import Agents
from allotd.api.auth import Caller, authenticate
from allotd.api.backend import Backend, Past
from allotd.api.bodies import BodyReader
from allotd.api.feed import Feed
from allotd.api.metrics import Metrics
from allotd.api.sharing import SharedAnswers
from allotd.api.turns import Turns
from allotd.events import limits
from allotd.events.errors import Unauthenticated


class Services:
    """What all requests share, once the state is rebuilt."""

    def __init__(self, backend: Backend, past: Past) -> None:
        self.backend = backend
        self.past = past
        self.bodies = BodyReader()
        self.turns = Turns()
        self.feed = Feed(backend)
        self.agents = Agents(backend)
        self.metering = asyncio.Semaphore(2)  # Each sum of usage takes a process.
        self.metrics = Metrics(backend)
        self.answers = SharedAnswers()

    def close(self) -> None:
        self.feed.close()
        self.agents.close()


@dataclass(slots=True)
class Call:
    """One request, by a caller whose role may use its route."""

    request: web.Request
    caller: Caller
    services: Services

    @property
    def backend(self) -> Backend:
        return self.services.backend

    async def body(self, limit: int = limits.BODY_BYTES) -> bytes:
        return await self.services.bodies.read(self.request, self.caller.name, limit)

    def still_authorised(self) -> bool:
        """For a route that answers over time, during which its token may be revoked."""
        try:
            authenticate(self.backend.state, self.request.headers[hdrs.AUTHORIZATION])
        except Unauthenticated:
            return False
        return True
