"""One connection to the database, made again whenever it has been lost."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from allotd.events.log.store import StoreError

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

ANSWER_SECONDS = 10.0

# Stricter than the driver, which would read part of an unescaped password as the host, and say so.
_URL = re.compile(
    r"postgres(?:ql)?://(?:[^@/?#]*@)?(?P<place>(?P<hosts>[^@/?#]*)[^@?#]*)(?:\?[^@#]*)?", re.I
)
_SETTINGS = """
    SET client_connection_check_interval = '1s';
    SET idle_in_transaction_session_timeout = '1min';
    SET default_transaction_isolation = 'read committed';
    SET jit = off;
    -- A plan made while the log was short must still be good when it is long.
    SET enable_seqscan = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
"""
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


def public_name(url: str) -> str:
    """The URL without its user, password and options."""
    return f"postgresql://{_parts(url)['place']}"


class Channel:
    """Callers take turns. Whatever goes wrong is a `StoreError` that holds no password."""

    def __init__(self, url: str, prepare: Callable[[Connection], Awaitable[None]]) -> None:
        self.name = public_name(url)
        self._url = url
        self._prepare = prepare
        self._turn = asyncio.Lock()
        self._connection: Connection | None = None
        self._closed = False

    async def value(self, sql: str, *values: object) -> Any:
        async with self.use() as connection:
            return await connection.fetchval(sql, *values)

    @asynccontextmanager
    async def use(self, seconds: float | None = ANSWER_SECONDS) -> AsyncIterator[Connection]:
        limit = asyncio.timeout(seconds)
        try:
            async with limit, self._turn:
                try:
                    yield await self._connected()
                finally:
                    if limit.expired():
                        self._drop()
        except _FAILURES as error:
            raise StoreError(f"{self.name}: {_cause(error)}") from error

    def close(self) -> None:
        self._closed = True
        self._drop()

    def _drop(self) -> None:
        if self._connection:
            self._connection.terminate()
            self._connection = None

    async def _connected(self) -> Connection:
        if self._closed:
            raise StoreError(f"{self.name} is closed")
        if self._connection and not self._connection.is_closed():
            return self._connection
        connection = self._connection = await _connect_to_primary(self._url)
        try:
            await connection.execute(_SETTINGS)
            await self._prepare(connection)
        except BaseException:
            self._drop()
            raise
        return connection


async def _connect_to_primary(url: str) -> Connection:
    """Asks every host at once. The driver asks in turn, and never gets past one that is silent."""
    parts = _parts(url)
    before, after = url[: parts.start("hosts")], url[parts.end("hosts") :]
    attempts = [
        asyncio.create_task(_connect(before + h + after)) for h in parts["hosts"].split(",")
    ]
    primary, causes = None, set[str]()
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                primary = await attempt
            except _FAILURES as error:
                causes.add(_cause(error))
            else:
                return primary
        raise ConnectionError("; ".join(sorted(causes)))
    finally:
        for task in attempts:
            if not task.cancel() and not task.exception() and task.result() is not primary:
                task.result().terminate()


async def _connect(url: str) -> Connection:
    try:
        connection: Connection = await asyncpg.connect(
            url,
            timeout=ANSWER_SECONDS,
            target_session_attrs=SessionAttribute.primary,
            server_settings={"application_name": "allotd"},
        )
    except (ValueError, IndexError, OverflowError):
        raise _malformed() from None
    return connection


def _parts(url: str) -> re.Match[str]:
    parts = _URL.fullmatch(url)
    if not parts:
        raise _malformed()
    return parts


def _cause(error: BaseException) -> str:
    return str(error).partition("\n")[0] or "it does not answer"


def _malformed() -> StoreError:
    return StoreError(
        "the store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS, "
        "or has a wrong option. Percent-encode @ / ? # in a password, or put it in PGPASSWORD."
    )
