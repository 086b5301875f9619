"""The daemon's end of a caller's WebSocket."""

import socket
from contextlib import suppress

from aiohttp import web

from allotd.api.client.streams import FRAME_BYTES, HEARTBEAT_SECONDS

_PROBES = 3


def callers_socket(request: web.Request) -> web.WebSocketResponse:
    """The caller's kernel is asked whether it is there, as a suspended process answers no ping."""
    if connection := request.transport and request.transport.get_extra_info("socket"):
        with suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in (
                (socket.TCP_KEEPIDLE, HEARTBEAT_SECONDS),
                (socket.TCP_KEEPINTVL, HEARTBEAT_SECONDS // (2 * _PROBES)),
                (socket.TCP_KEEPCNT, _PROBES),
            ):
                connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return web.WebSocketResponse(max_msg_size=FRAME_BYTES, compress=False, timeout=2)
