"""The HTTP application: it turns the route table into aiohttp handlers."""

import re
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import msgspec
import structlog
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from allotd.api import dashboard
from allotd.api.auth.callers import authenticate, caller_of
from allotd.api.call import STRANGER, Call, Services
from allotd.api.http import openapi
from allotd.api.http.problems import problem
from allotd.api.http.routing import JSON, Route
from allotd.api.http.throttle import PIECE_BYTES
from allotd.api.routes import TABLE
from allotd.events import codec, limits
from allotd.events.data import check_name
from allotd.events.errors import Forbidden, Invalid, Refusal, StoreError, Unavailable
from allotd.projections.state.identities import Identities

log = structlog.get_logger()

SERVER_OPTIONS: dict[str, Any] = {
    "auto_decompress": False,  # Bodies are inflated only for a known caller, and within bounds.
    "handler_cancellation": True,
    "keepalive_timeout": 75,
}
"""How aiohttp's runner must be set up for this application."""


class Api:
    """It can listen at once, and answers 503 until it is opened."""

    def __init__(self) -> None:
        self._services: Services | None = None
        self.app = web.Application()
        handlers: dict[str, dict[str, Handler]] = {
            "/healthz": {"GET": self._alive},
            "/readyz": {"GET": self._ready},
            "/openapi.json": {"GET": self._describe},
            **{path: {"GET": handler} for path, handler in dashboard.handlers().items()},
        }
        for methods in handlers.values():  # Load balancers probe with HEAD.
            methods["HEAD"] = methods["GET"]
        for route in TABLE:
            handlers.setdefault(route.path, {})[route.method] = self._handler(route)
        for path, methods in handlers.items():
            # An id may hold braces, which aiohttp's default pattern does not match.
            resource = self.app.router.add_resource(re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", path))
            for method, handler in methods.items():
                resource.add_route(method, handler)
            resource.add_route(hdrs.METH_ANY, _wrong_method(methods))
        self.app.router.add_route(hdrs.METH_ANY, "/{path:(?s:.*)}", _no_route)

    def open(self, services: Services) -> None:
        self._services = services

    def close(self) -> None:
        if self._services is not None:
            self._services.close()
        self._services = None

    def _handler(self, route: Route) -> Handler:
        # Not middleware: this is the path of every event, and each layer would cost.
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                call = self._admit(route, request)
                throttle, token = call.services.throttle, call.caller.name
                if not route.urgent:
                    await throttle.take(token, reading=route.method == hdrs.METH_GET)
                    call.confirm_token()
                answer = await route.handler(call, **await _arguments(route, call))
                if isinstance(answer, web.StreamResponse):
                    return answer
                if route.method == hdrs.METH_GET:
                    call.confirm_token()
                body = codec.encode(answer)
                if len(body) <= PIECE_BYTES:
                    return web.Response(body=body, content_type=JSON)
                del answer
                return await throttle.send(request, token, body)
            except Refusal as refusal:
                response = problem(refusal.status, refusal.detail, refusal.index)
            except Exception as error:
                response = _failure(request, error)
            if self._services is not None:
                self._services.metrics.refusals[response.status] += 1
            return response

        return handle

    def _admit(self, route: Route, request: web.Request) -> Call:
        if self._services is None:
            raise Unavailable(_NOT_READY)
        if not route.roles:
            return Call(request, STRANGER, caller_of(Identities(), STRANGER), self._services)
        header = request.headers.get(hdrs.AUTHORIZATION)
        state = self._services.backend.state
        token = authenticate(state, header, self._services.backend.now())
        caller = caller_of(state.identities, token)
        if caller.role not in route.roles:
            may = ", ".join(sorted(route.roles))
            raise Forbidden(
                f"the role {caller.role} may not {route.method} {route.path}; it needs one of {may}"
            )
        return Call(request, token, caller, self._services)

    async def _alive(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def _ready(self, _: web.Request) -> web.Response:
        if self._services is None:
            return problem(Unavailable.status, _NOT_READY)
        return web.json_response({"status": "ready"})

    async def _describe(self, _: web.Request) -> web.Response:
        return web.Response(body=openapi.document(TABLE), content_type=JSON)


_NOT_READY = "the daemon is starting or stopping"


async def _arguments(route: Route, call: Call) -> dict[str, Any]:
    request = call.request
    arguments: dict[str, Any] = dict(request.match_info)
    for name, value in arguments.items():
        check_name(name, value)
    if route.query is not None:
        arguments["query"] = route.read_query(request.query)
    elif request.query_string:
        route.read_query(request.query)
    if route.body is not None:
        body = await call.body(limits.EVENT_BYTES)
        try:
            arguments["body"] = msgspec.json.decode(
                body, type=route.body, dec_hook=codec.decode_hook
            )
        except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
            raise Invalid(str(error)[:500].replace("`$.", "`")) from None
    return arguments


def _failure(request: web.Request, error: Exception) -> web.Response:
    if isinstance(error, ConnectionError) and request.transport is None:
        return problem(Invalid.status, "the caller has gone")
    if request.writer.output_size:
        raise error  # Too late for a status. aiohttp logs it and cuts the answer short.
    if isinstance(error, StoreError):
        log.error("the log can't be read", error=str(error))
        return problem(Unavailable.status, "the log can't be read now")
    log.error("request failed", method=request.method, path=request.path, exc_info=error)
    return problem(500, "the daemon hit a bug; its log has the traceback")


def _wrong_method(allowed: Collection[str]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def refuse(request: web.Request) -> web.Response:
        response = problem(405, f"use {' or '.join(allowed)} here, not {request.method}")
        response.headers[hdrs.ALLOW] = ", ".join(allowed)
        return response

    return refuse


async def _no_route(request: web.Request) -> web.Response:
    return problem(
        404,
        f"no route {request.raw_path.partition('?')[0][:200]}; /openapi.json lists them, "
        "and a / inside an id is written %2F",
    )
