"""Keeps the index behind the log: gently in the background, and at once for a query."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import structlog

from allotd.api.backend import Backend
from allotd.api.queries.index.tables import Tables, digest_of, records_in
from allotd.events.errors import StoreError
from allotd.events.log.reading import line_at, pages

T = TypeVar("T")

INDEX_FILE = "index.sqlite"
_LAG_RECORDS = 1024
_LOOK_SECONDS = 1
_RETRY_SECONDS = 60
# While events pour in, it rests this many times as long as it works.
_REST_WHILE_BUSY = 20
_BUSY_RECORDS_PER_SECOND = 500

log = structlog.get_logger()


class Index:
    """Use it with `async with`. One that is damaged, or from another log, is built again."""

    def __init__(self, backend: Backend, folder: Path) -> None:
        self.path = folder / INDEX_FILE
        self._backend = backend
        self._tables: Tables | None = None
        self._opened: list[int | None] = []
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "index")

    async def __aenter__(self) -> Self:
        self._following = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._following.cancel()
        await asyncio.wait([self._following])
        await self._in_thread(self._close)
        self._thread.shutdown()

    async def query(self, seq: int, sql: str, values: object) -> list[Any]:
        """Rows of the tables, once they have read the log at least up to `seq`."""
        async with self.held(seq):
            try:
                return await self._with_tables(lambda tables: tables.select(sql, values))
            except _Damaged:
                await self._reach(seq)
                return await self._with_tables(lambda tables: tables.select(sql, values))

    async def discard(self) -> None:
        """For a reader in another process that could not use the files."""
        async with self._turn:
            await self._in_thread(self._delete)

    @asynccontextmanager
    async def held(self, seq: int) -> AsyncIterator[int]:
        """Gives how far it has read, which is at least `seq`. It stays there during the block."""
        async with self._turn:
            try:
                reached = await self._reach(seq)
            except _Damaged:
                reached = await self._reach(seq)
            yield reached

    async def _follow(self) -> None:
        state, position = self._backend.state, 0
        seen, seen_at = state.seq, time.monotonic()
        while True:
            if state.seq - position < _LAG_RECORDS:
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            began = time.monotonic()
            try:
                async with self.held(min(position + _LAG_RECORDS, state.seq)) as position:
                    now = time.monotonic()
            except StoreError as error:
                log.warning("the index can't follow the log", cause=str(error))
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            is_busy = state.seq - seen > _BUSY_RECORDS_PER_SECOND * (now - seen_at)
            seen, seen_at = state.seq, now
            await asyncio.sleep(min((now - began) * (_REST_WHILE_BUSY if is_busy else 0.5), 5))

    async def _reach(self, seq: int) -> int:
        store = self._backend.store
        await self._in_thread(self._delete_if_replaced)
        if self._tables is None:
            position, digest = await self._with_tables(lambda tables: (tables.seq, tables.digest))
            known = position <= self._backend.state.seq
            if position and not (known and digest == digest_of(await line_at(store, position))):
                await self._in_thread(self._delete)
        position = await self._with_tables(lambda tables: tables.seq)
        async with aclosing(pages(store, position, seq)) as lines:
            async for page in lines:
                position += len(page)
                await self._with_tables(_applying(page, position))
        return int(position)

    async def _with_tables(self, work: Callable[[Tables], T]) -> T:
        def run() -> T:
            try:
                self.path.parent.mkdir(0o700, exist_ok=True)
                if self._tables is None:
                    self._tables = Tables(self.path)
                    self._opened = self._files()
                return work(self._tables)
            except (sqlite3.OperationalError, OSError) as error:
                self._close()
                raise StoreError(f"{self.path}: {error}") from None
            except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
                self._delete()
                raise _Damaged(f"{self.path} is damaged, and will be rebuilt: {error}") from None

        return await self._in_thread(run)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _files(self) -> list[int | None]:
        """The inode of the database, and of each file that SQLite keeps beside it."""
        return [_inode(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm")]

    def _delete_if_replaced(self) -> None:
        """An open file goes on working once it is deleted, but only for this process."""
        if self._tables and self._files() != self._opened:
            self._delete()

    def _close(self) -> None:
        if self._tables:
            self._tables.close()
            self._tables = None

    def _delete(self) -> None:
        self._close()
        for file in self.path.parent.glob(f"{INDEX_FILE}*"):
            file.unlink(missing_ok=True)


class _Damaged(StoreError):
    pass


def _inode(path: str) -> int | None:
    try:
        return Path(path).stat().st_ino
    except OSError:
        return None


def _applying(page: list[bytes], seq: int) -> Callable[[Tables], None]:
    return lambda tables: tables.apply(records_in(page), seq, page[-1])
