"""What a route is given."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from aiohttp import web

from allotd.api.agents.polls import Agents
from allotd.api.attachments import Sidecar
from allotd.api.auth.callers import Caller
from allotd.api.auth.provider import ProviderClient
from allotd.api.backend import Backend, Past
from allotd.api.http.bodies import BodyReader
from allotd.api.http.response_cache import ResponseCache
from allotd.api.http.throttle import Throttle
from allotd.api.metrics import Metrics
from allotd.api.queries.bridges import Bridges
from allotd.api.queries.explaining import Explainers
from allotd.api.queries.feed import Feed
from allotd.api.queries.forecasting import Forecasts
from allotd.api.queries.index.follower import Index
from allotd.api.queries.planning import Loads
from allotd.events import limits
from allotd.events.commands import JobSubmitted
from allotd.events.decisions import TokenIssued
from allotd.events.envelope import Event
from allotd.events.errors import Forbidden, Unauthenticated
from allotd.events.log.sidecar import Database
from allotd.events.record import Receipt, Record
from allotd.projections.checks.permissions import is_valid

STRANGER = Record(0, "", "", "/", 0, 0, "", TokenIssued("viewer", ""))
"""It stands for the caller of a route that needs no token. No token can have its name."""


class Services:
    """What all requests share, once the state is rebuilt."""

    def __init__(self, backend: Backend, past: Past, sidecar: Database, index: Index) -> None:
        self.backend = backend
        self.past = past
        self.sidecar = Sidecar(backend, sidecar)
        self.index = index
        self.forwards: set[Hashable] = set()
        """Who has lately been logged as reaching which port."""
        self.bodies = BodyReader()
        self.throttle = Throttle()
        self.feed = Feed(backend)
        self.agents = Agents(backend)
        self.bridges = Bridges(backend)
        self.metering = asyncio.Semaphore(2)  # Each sum of usage takes a process.
        self.answers = ResponseCache()
        self.explainers = Explainers(backend)
        self.forecasts = Forecasts(backend, self.explainers)
        self.loads = Loads(backend, self.explainers)
        self.metrics = Metrics(backend, self.forecasts)
        self.provider = ProviderClient()

    def close(self) -> None:
        self.sidecar.close()
        self.feed.close()
        self.agents.close()
        self.bridges.close()
        self.forecasts.close()
        self.loads.close()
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
        name = self.caller.name
        if not any(isinstance(e.data, JobSubmitted) and e.data.attachments() for e in events):
            return await self.backend.submit(events, name, size, self.token)
        async with self.services.sidecar.checked(self.caller.identity, events):
            return await self.backend.submit(events, name, size, self.token)

    def check_node(self, node: str) -> None:
        if self.caller.node not in (None, node):
            raise Forbidden(f"this token is for the node {self.caller.node}, not {node}")

    def still_authorised(self) -> bool:
        """A token may be revoked, and its name issued again, whenever a request waits."""
        token, expires = self.token, self.token.data.expires
        # What began in a session, such as a shell, outlasts it. The next request needs a new one.
        if expires and not token.session and expires.timestamp() <= self.backend.now():
            return False
        return token is STRANGER or is_valid(self.backend.state, token)

    def confirm_token(self) -> None:
        if not self.still_authorised():
            raise Unauthenticated("the token has been revoked")
