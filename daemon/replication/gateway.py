"""Which daemon answers a request."""

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from allotd.api.problems import problem
from allotd.daemon.replication.forwarding import Forwarder
from allotd.daemon.replication.replica import Replica
from allotd.events.errors import Unavailable

ROLE = "Allotd-Role"

LEADERS_READS = frozenset(
    ("/v1/nodes/{id}/assignments", "/v1/allocations/{id}/output", "/v1/jobs/{id}/why")
)
"""These use what is not in the log: heartbeats, waiting agents and the scheduler's plans."""


class Gateway:
    def __init__(self, forwarder: Forwarder) -> None:
        self.replica: Replica | None = None
        self._forwarder = forwarder

    @web.middleware
    async def route(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        replica, resource = self.replica, request.match_info.route.resource
        if replica is None or resource is None:
            return await handler(request)
        if resource.canonical == "/readyz":
            response = await handler(request)
            response.headers[ROLE] = "leader" if replica.leading else "follower"
            return response
        if replica.leading or not resource.canonical.startswith("/v1/"):
            return await handler(request)
        anyones = request.method == hdrs.METH_GET and resource.canonical not in LEADERS_READS
        if anyones and await replica.confirm():
            return await handler(request)
        try:
            if replica.leader is None:
                raise Unavailable("no daemon leads just now; try again shortly")
            return await self._forwarder.forward(request, replica.leader)
        except Unavailable as refusal:
            return problem(refusal.status, refusal.detail)
