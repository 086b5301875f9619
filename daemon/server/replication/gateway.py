"""Which daemon answers a request."""

import re

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from allotd.api.http.problems import problem
from allotd.daemon.server.replication.forwarding import Forwarder
from allotd.daemon.server.replication.replica import Replica
from allotd.events.errors import Invalid, Unavailable
from allotd.events.headers import WRITTEN

ROLE = "Allotd-Role"

LEADERS_READS = frozenset(
    (
        "/v1/nodes/{id}/assignments",
        "/v1/allocations/{id}/output",
        "/v1/jobs/{id}/why",
        "/v1/allocations/{id}/stream",
        "/v1/nodes/{id}/streams/{stream}",
    )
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
            response.headers[ROLE] = _role(replica)
            return response
        if replica.leading or not resource.canonical.startswith("/v1/"):
            return await handler(request)
        anyones = request.method == hdrs.METH_GET and resource.canonical not in LEADERS_READS
        try:
            if anyones and await replica.confirm(_written(request)):
                return await handler(request)
            if replica.leader is None:
                raise Unavailable("no daemon leads just now; try again shortly")
            return await self._forwarder.forward(request, replica.leader)
        except (Invalid, Unavailable) as refusal:
            return problem(refusal.status, refusal.detail)


def _role(replica: Replica) -> str:
    if replica.leading:
        return "leader"
    return "cut-off" if replica.cut_off else "follower"


def _written(request: web.Request) -> int:
    seq = request.headers.get(WRITTEN, "0")
    if not re.fullmatch("[0-9]{1,19}", seq):
        raise Invalid(f"the header {WRITTEN} takes the `seq` that a write was answered with")
    return int(seq)
