"""One connection to the database, made again whenever it has been lost."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from allotd.events.errors import StoreError
from allotd.events.log.postgres.connecting import FAILURES, Connection, cause_of, connect_to_primary
from allotd.events.log.postgres.url import Address

ANSWER_SECONDS = 10.0

_SETTINGS = """
    SET client_connection_check_interval = '1s';
    SET idle_in_transaction_session_timeout = '1min';
    SET default_transaction_isolation = 'read committed';
    SET client_min_messages = warning;
    SET jit = off;
    -- A plan made while the log was short must still be good when it is long.
    SET enable_seqscan = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
"""


class Unreplicated(StoreError):
    """A commit is visible on the primary, but a failover could undo it."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name}: no synchronous standby confirms the latest commits. Bring one back, or "
            "take it out of `synchronous_standby_names`"
        )


class Channel:
    """Callers take turns. Whatever goes wrong is a `StoreError` that holds no password."""

    def __init__(self, address: Address, prepare: Callable[[Connection], Awaitable[None]]) -> None:
        self.name = address.name
        self._address = address
        self._prepare = prepare
        self._turn = asyncio.Lock()
        self._connection: Connection | None = None
        self._closed = False
        self._unconfirmed = False

    async def value(self, sql: str, *values: object) -> Any:
        async with self.use() as connection:
            return await connection.fetchval(sql, *values)

    @asynccontextmanager
    async def use(self, seconds: float | None = ANSWER_SECONDS) -> AsyncIterator[Connection]:
        limit = asyncio.timeout(seconds)
        try:
            async with limit, self._turn:
                self._unconfirmed = False
                try:
                    yield await self._connected()
                    if self._unconfirmed:
                        raise Unreplicated(self.name)
                finally:
                    if limit.expired():
                        self._drop()
        except FAILURES as error:
            raise StoreError(f"{self.name}: {cause_of(error)}") from error

    def close(self) -> None:
        self._closed = True
        self._drop()

    def _hear(self, _: object, notice: object) -> None:
        """A commit whose wait for a standby is cancelled succeeds, with only a warning."""
        if getattr(notice, "server_source_function", None) == "SyncRepWaitForLSN":
            self._unconfirmed = True

    def _drop(self) -> None:
        if self._connection:
            self._connection.terminate()
            self._connection = None

    async def _connected(self) -> Connection:
        if self._closed:
            raise StoreError(f"{self.name} is closed")
        if self._connection and not self._connection.is_closed():
            return self._connection
        connection = self._connection = await connect_to_primary(self._address)
        connection.add_log_listener(self._hear)
        try:
            await connection.execute(_SETTINGS)
            await self._prepare(connection)
        except BaseException:
            self._drop()
            raise
        return connection
