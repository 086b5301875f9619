"""Streams into running tasks. Who opened each is logged, and its bytes pass the writer by."""

import asyncio
from contextlib import suppress

from aiohttp import WSMsgType, web
from msgspec import Struct

from allotd.api.agents.switchboard import Circuit
from allotd.api.auth.callers import ADMINS
from allotd.api.call import Call
from allotd.api.client import streams
from allotd.api.http.callers_sockets import callers_socket
from allotd.api.http.routing import Routes
from allotd.events.commands import AllocationEntered
from allotd.events.envelope import Event
from allotd.events.errors import Conflict, Forbidden, Invalid, NotFound, Refusal
from allotd.events.facts import ONLY_USER_LABEL
from allotd.projections.state.cluster import State
from allotd.projections.views.streams import Closed, Open

routes = Routes()

_OPEN_SECONDS = 10
_LOGGED_WORDS, _LOGGED_CHARACTERS = 64, 512


class Upgradable(Struct):
    """The answer to a request that is not a WebSocket's, where one would have been taken."""

    upgrade: str = "websocket"


@routes.get("/v1/allocations/{id}/stream", ADMINS | {"submitter"}, answer=Upgradable, urgent=True)
async def open_stream(call: Call, id: str) -> web.StreamResponse | Upgradable:
    """A WebSocket into a running task, for its job's owner or an admin."""
    node, socket = _node_to_enter(call, id), callers_socket(call.request)
    if not socket.can_prepare(call.request):
        return Upgradable()
    await socket.prepare(call.request)
    try:
        first = await _first_frame(socket)
        await _log_entry(call, id, streams.decode_message(first))
        async with call.services.agents.streams.call(call.caller.name, node, id) as circuit:
            await circuit.agents_end.result().send_bytes(first)
            await _relay(call, socket, circuit)
    except (Refusal, ConnectionError) as error:
        with suppress(ConnectionError):
            await socket.send_bytes(streams.encode_message(Closed(error=str(error))))
    return socket


@routes.get("/v1/nodes/{id}/streams/{stream}", ADMINS | {"agent"}, answer=Upgradable, urgent=True)
async def answer_stream(call: Call, id: str, stream: str) -> web.StreamResponse | Upgradable:
    """An agent's WebSocket for one of the `streams` in its assignments."""
    call.check_node(id)
    circuit, socket = call.services.agents.streams.find(id, stream), _agents_socket()
    if circuit is None:
        raise NotFound("nobody waits for that stream")
    if not socket.can_prepare(call.request):
        return Upgradable()
    await socket.prepare(call.request)
    if not circuit.agents_end.done():
        circuit.agents_end.set_result(socket)
        await circuit.over.wait()
    return socket


def _agents_socket() -> web.WebSocketResponse:
    return web.WebSocketResponse(
        heartbeat=streams.HEARTBEAT_SECONDS,
        max_msg_size=streams.FRAME_BYTES,
        compress=False,
        timeout=2,
    )


def _node_to_enter(call: Call, id: str) -> str:
    state, caller = call.backend.state, call.caller
    allocation = state.allocations.get(id)
    job = state.jobs.get(allocation.job or "") if allocation else None
    if allocation is None or allocation.node is None or job is None:
        raise NotFound(f"there is no allocation {id} of a job")
    if caller.role != "admin":
        if not caller.owns(job.identity):
            raise Forbidden(f"the job {job.id} belongs to {job.account}")
        # An admin's job is let onto a private node, where it runs as that node's user.
        host = _host_of(state, id) if job.by_admin else None
        if host not in (None, caller.user, _host_of(state, call.token.job_token)):
            raise Forbidden(f"an admin started {job.id} on a node of {host}")
    if not allocation.active:
        raise Conflict(f"{id} is not running: it is {allocation.status}")
    return allocation.node


def _host_of(state: State, allocation: str | None) -> str | None:
    """The user whose private node a task is on. It has that user's rights already."""
    node = state.node_of(allocation or "")
    return node.labels.get(ONLY_USER_LABEL) if node else None


async def _first_frame(socket: web.WebSocketResponse) -> bytes:
    with suppress(TimeoutError):
        if (frame := await socket.receive(_OPEN_SECONDS)).type is WSMsgType.BINARY:
            return bytes(frame.data)
    raise Invalid("a stream starts with the message `open`, in a binary frame")


async def _log_entry(call: Call, id: str, request: object) -> None:
    if not isinstance(request, Open):
        raise Invalid("a stream starts with the message `open`")
    if sum(map(bool, (request.port, request.command, request.measure))) > 1:
        raise Invalid("`open` takes a `command`, a `port` or `measure`, not both")
    _node_to_enter(call, id)
    # A job can run anything in its own tasks as it is, and reports its steps itself.
    job_of = call.backend.state.job_of
    if request.measure or job_of(call.token.job_token or "") is job_of(id):
        return
    # A browser makes many connections to one port, and one record stands for them all.
    key = call.token.seq, call.token.job_token, id, request.port
    if request.resume or (request.port and key in call.services.forwards):
        return
    words = (word[:_LOGGED_CHARACTERS] for word in (request.command or ())[:_LOGGED_WORDS])
    await call.submit([Event(id, AllocationEntered(tuple(words) or None, request.port))])
    if request.port:
        call.services.forwards.add(key)
        asyncio.get_running_loop().call_later(600, call.services.forwards.discard, key)


async def _relay(call: Call, socket: web.WebSocketResponse, circuit: Circuit) -> None:
    relaying = asyncio.create_task(streams.relay(socket, circuit.agents_end.result()))
    over = asyncio.create_task(circuit.over.wait())
    try:
        while not (relaying.done() or over.done()):
            await asyncio.wait([relaying, over], timeout=1, return_when=asyncio.FIRST_COMPLETED)
            if not relaying.done():
                call.confirm_token()
    finally:
        relaying.cancel()
        over.cancel()
        await asyncio.wait([relaying])
