"""Getting a session of one's own on the primary."""

import asyncio
import socket
from typing import Any, TypeAlias

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from allotd.events.log.postgres.url import Address, malformed

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

_CONNECT_SECONDS = 10.0
_PROBE_SECONDS = 1.0
_PROBE_ROUNDS = 8
_POOLED = (
    "a pooler shares its server connections by transaction or by statement, but allotd keeps "
    "settings and listens in its sessions. Connect directly, or with `pool_mode = session`"
)


async def connect_to_primary(address: Address) -> Connection:
    """Asks every host at once. The driver asks in turn, and never gets past one that is silent."""
    attempts = [asyncio.create_task(_own_session(url, address)) for url in address.urls]
    primary, causes = None, set[str]()
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                primary = await attempt
            except FAILURES as error:
                causes.add(cause_of(error))
            else:
                return primary
        raise ConnectionError("; ".join(sorted(causes)))
    finally:
        for task in attempts:
            if not task.cancel() and not task.exception() and task.result() is not primary:
                task.result().terminate()


def cause_of(error: BaseException) -> str:
    return str(error).partition("\n")[0] or "it does not answer"


async def _own_session(url: str, address: Address) -> Connection:
    connection = await _connect(url, address)
    try:
        # A pooler makes up the process id that it gives at the start.
        pooled = await _server_process(connection) != connection.get_server_pid()
        if pooled and await _shares_servers(connection, url, address):
            raise ConnectionError(_POOLED)
    except BaseException:
        connection.terminate()
        raise
    return connection


async def _shares_servers(connection: Connection, url: str, address: Address) -> bool:
    """Whether the connection moves between server processes, or lends its own to another client.

    A pooler does not tell its mode. It hands out either the server that was freed last, which the
    other client then gets, or the one that was freed first, which makes this one move.
    """
    own, other = await _server_process(connection), None
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            other = await _connect(url, address)
            for _ in range(_PROBE_ROUNDS):
                again = {await _server_process(connection), await _server_process(connection)}
                if again != {own} or await _server_process(other) == own:
                    return True
    except FAILURES:
        pass  # A full pool that does not lend this idle server keeps it for this session.
    finally:
        if other:
            other.terminate()
    return False


async def _server_process(connection: Connection) -> int:
    """By COPY, as an ordinary query would leave a prepared statement for other clients to meet."""
    text = bytearray()

    async def collect(data: bytes) -> None:
        text.extend(data)

    await connection.copy_from_query("SELECT pg_backend_pid()", output=collect)
    return int(text)


async def _connect(url: str, address: Address) -> Connection:
    try:
        connection: Any = await asyncpg.connect(
            url,
            timeout=address.connect_seconds or _CONNECT_SECONDS,
            target_session_attrs=SessionAttribute.primary,
        )
    except (ValueError, IndexError, OverflowError) as error:
        # Of the driver's own messages, only those about TLS are sure to hold none of a password.
        if str(error).startswith(("root certificate", "direct TLS", "`ssl")):
            raise ConnectionError(cause_of(error)) from None
        raise malformed() from None
    # The driver has no public way to its socket.
    stream = connection._transport.get_extra_info("socket")
    if stream.family != socket.AF_UNIX:
        for option in address.socket_options:
            stream.setsockopt(*option)
    tuned: Connection = connection
    return tuned
