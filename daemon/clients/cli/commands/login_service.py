"""`allotd login-service`."""

import asyncio
import os
import socket as sockets
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import filelock
import structlog
from cyclopts import Parameter

from allotd.api.client import Client
from allotd.api.client.sessions import DEFAULT_SOCKET, SOCKET_VARIABLE
from allotd.api.client.transport import route
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.login.service import LoginService
from allotd.daemon.common.local import find_local_daemon
from allotd.daemon.common.logs import LogFormat, LogLevel, configure_logs
from allotd.daemon.common.signals import until_signalled
from allotd.events.errors import NotFound

_MAKE_ONE = "An admin makes one with: allotd token NAME --role login"


async def login_service(
    *,
    socket: Annotated[Path, Parameter(env_var=SOCKET_VARIABLE)] = Path(DEFAULT_SOCKET),
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
    connection: Connection = LOCAL,
) -> None:
    """Let everyone who can log in to this machine use the cluster, as themselves and with no token.

    It needs a token of the role `login`. Beside a daemon of the same user, it makes its own.

    Parameters
    ----------
    socket
        Where commands find it.
    log_level
        The least that is worth a line.
    log_format
        `auto` is text on a terminal, and JSON elsewhere.
    """
    if sys.platform != "linux":
        raise Failure("the login service runs only on Linux")
    configure_logs(log_level, log_format)
    _check_private(connection)
    os.umask(0o022)
    socket.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(f"{socket}.lock", mode=0o600, blocking=False).acquire()
    except filelock.Timeout:
        raise Failure(f"a login service already listens at {socket}") from None
    with held:
        if not (connection.token or connection.token_file):
            connection = await _with_own_token(connection)
        async with connection.open() as client:
            await _check_role(client)
            await until_signalled(_serve(LoginService(client), socket))


def _check_private(connection: Connection) -> None:
    if any(word.partition("=")[0] == "--token" for word in sys.argv):
        raise Failure("every user can see a --token, and this one vouches for all", "Use a file.")
    if file := connection.token_file:
        status = file.stat()
        if status.st_mode & 0o077 or status.st_uid not in (0, os.getuid()):
            raise Failure(
                f"others can read {file}, and its token vouches for everyone",
                "Revoke that token, and put a new one in a file of root's with the mode 0600.",
            )


async def _with_own_token(connection: Connection) -> Connection:
    if (local := find_local_daemon()) is None:
        raise Failure("the login service needs a token, as --token-file", _MAKE_ONE)
    name = f"login-{sockets.gethostname()}"
    async with Client(local.url, local.token) as client:
        with suppress(NotFound):
            await client.revoke_token(name)
        return replace(connection, url=local.url, token=await client.issue_token(name, "login"))


async def _check_role(client: Client) -> None:
    """A daemon that is down now may be up by the time that someone asks."""
    with suppress(ConnectionError):
        caller = await client.get(dict[str, object], route("whoami"))
        if caller["role"] != "login":
            problem = f"the token {caller['name']} has the role {caller['role']}, not login"
            raise Failure(problem, _MAKE_ONE)


async def _serve(service: LoginService, socket: Path) -> None:
    async with await asyncio.start_unix_server(service.answer, socket, backlog=1024) as server:
        await asyncio.to_thread(socket.chmod, 0o666)
        structlog.get_logger().info("listening", socket=str(socket))
        await server.serve_forever()
