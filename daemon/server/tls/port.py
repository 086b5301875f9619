"""One port that takes TLS from anywhere, and plain HTTP only from loopback."""

import asyncio
import ipaddress
import socket
import ssl
from contextlib import ExitStack, suppress

import structlog
from aiohttp import web

from allotd.api.http.problems import problem
from allotd.daemon.common.addresses import LOOPBACK_OF
from allotd.events.errors import Unavailable

log = structlog.get_logger()

_HANDSHAKE = b"\x16"
_FIRST_BYTE_SECONDS = 60


class SharedPort:
    """It tells TLS from HTTP by a connection's first byte."""

    def __init__(self, server: web.Server, tls: ssl.SSLContext) -> None:
        self._server, self._tls = server, tls
        self._refuser = web.Server(_refuse, access_log=None)
        self._sockets = ExitStack()
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self, host: str, port: int, backlog: int) -> tuple[int, tuple[str, int]]:
        """Returns the port that it took, and where it is reached on loopback."""
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        for family, address in dict.fromkeys((each[0], str(each[4][0])) for each in found):
            port = self._listen(family, address, port, backlog)
        if host in LOOPBACK_OF:
            return port, (LOOPBACK_OF[host], port)
        try:
            local = self._listen(socket.AF_INET, "127.0.0.1", port, backlog)
        except OSError:  # A daemon on another of this machine's addresses may have it.
            local = self._listen(socket.AF_INET, "127.0.0.1", 0, backlog)
        return port, ("127.0.0.1", local)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._sockets.close()
        await self._refuser.shutdown(0.1)

    def _listen(self, family: int, host: str, port: int, backlog: int) -> int:
        listener = socket.create_server((host, port), family=family, backlog=backlog)
        self._sockets.enter_context(listener).setblocking(False)
        self._keep(asyncio.create_task(self._accept(listener)))
        return int(listener.getsockname()[1])

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, peer = await asyncio.get_running_loop().sock_accept(listener)
            except ConnectionError:
                continue
            except OSError as error:
                log.error("can't accept connections", cause=error.strerror)
                await asyncio.sleep(1)
            else:
                self._keep(asyncio.create_task(self._hand_over(connection, peer[0])))

    async def _hand_over(self, connection: socket.socket, peer: str) -> None:
        with connection, suppress(OSError):
            tls = self._tls if await _first_byte(connection) == _HANDSHAKE else None
            server = (
                self._server if tls or ipaddress.ip_address(peer).is_loopback else self._refuser
            )
            owned = socket.socket(fileno=connection.detach())
            await asyncio.get_running_loop().connect_accepted_socket(server, owned, ssl=tls)


async def _first_byte(connection: socket.socket) -> bytes:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), _FIRST_BYTE_SECONDS)
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)


async def _refuse(_: web.BaseRequest) -> web.Response:
    # An agent drops the events that get a 400, and keeps those that get a 503.
    response = problem(Unavailable.status, "this daemon serves other machines only by https://")
    response.force_close()
    return response
