"""The log in one SQLite file.

One connection writes, and answers the writer's look-ups from its warm cache. Another, on its own
thread, serves `read` in short statements: a long one would keep the WAL from being reused.
"""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import aiosqlite
import msgspec

from allotd.events.errors import StoreError
from allotd.events.log.folder import drafting, lock_folder
from allotd.events.log.store import Damaged, Entry, check_continues
from allotd.migrations.runner import Migration, NewerSchema, migrate, pending

LOG_FILE = "log.sqlite"

INSERT_ROWS = 5_000
"""At six values a row, this stays under SQLite's 32,766 values a statement."""
SCAN_ROWS = 20_000
"""The most rows that one statement of a filtered read passes over."""
CHECKED_BYTES = 64 * 2**20
"""A file up to this size has every page checked on opening. A larger one would delay a restart."""

_WRITER_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -16000;
    PRAGMA wal_autocheckpoint = 8000;
    PRAGMA journal_size_limit = 67108864;
"""
_DRAFT_SETTINGS = """
    PRAGMA journal_mode = MEMORY;
    PRAGMA synchronous = OFF;
    PRAGMA cache_size = -64000;
"""
_LOGGED = """
    SELECT line FROM json_each(?) AS sources, json_each(sources.value) AS ids
    CROSS JOIN records ON source = sources.key AND records.id = ids.value AND source <> 'allotd'
    ORDER BY seq
"""
_ABOUT = """
    SELECT line FROM records INDEXED BY records_by_subject
    WHERE subject IN (SELECT value FROM json_each(?)) AND type IN (SELECT value FROM json_each(?))
    ORDER BY seq
"""


class SqliteStore:
    def __init__(
        self,
        path: Path,
        writer: aiosqlite.Connection,
        reader: aiosqlite.Connection,
        resources: AsyncExitStack,
    ) -> None:
        self.path = path
        self._writer = writer
        self._reader = reader
        self._resources = resources
        self._writing = asyncio.Lock()
        self._appended: int | None = None  # The head, when the last append is known to have worked.

    @classmethod
    async def open(cls, folder: Path, *, read_only: bool = False) -> Self:
        """Lock the folder and open its log, or start one. `read_only` works beside a daemon."""
        path = folder / LOG_FILE
        if read_only:
            return await cls.open_copy(path)
        async with AsyncExitStack() as resources:
            resources.callback(lock_folder(folder).release)
            if not log_exists(folder):
                # A log is renamed into place only once it has a schema, so an empty file is always
                # damage.
                with _explained(path), drafting(path) as draft:
                    await (await cls.start_draft(draft)).close()
            return await cls._open(path, _prepare_to_write, resources)

    @classmethod
    async def open_copy(cls, path: Path) -> Self:
        """Read a backup, or any other log file."""
        return await cls._open(path, _prepare_to_read, AsyncExitStack())

    @classmethod
    async def start_draft(cls, path: Path) -> Self:
        """Start a log in an empty file. Nothing in it is durable before it is published."""
        return await cls._open(path, _prepare_draft, AsyncExitStack())

    @classmethod
    async def _open(
        cls,
        path: Path,
        prepare: Callable[[aiosqlite.Connection, Path], Awaitable[None]],
        resources: AsyncExitStack,
    ) -> Self:
        async with resources:
            with _explained(path):
                writer = await resources.enter_async_context(_connect(path))
                await prepare(writer, path)
                reader = await resources.enter_async_context(_connect(path))
            return cls(path, writer, reader, resources.pop_all())

    async def head(self) -> int:
        return await self._head(self._reader)

    async def append(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        async with self._writing:
            head, self._appended = self._appended, None
            check_continues(await self._head(self._writer) if head is None else head, entries)
            if len(entries) <= INSERT_ROWS:
                await self._insert(entries)  # A lone statement is its own transaction.
            else:
                await self._insert_in_parts(entries)
            self._appended = entries[-1].seq

    async def read(
        self,
        after: int,
        limit: int,
        *,
        until: int | None = None,
        subject: str | None = None,
        type: str | None = None,
        source: str | None = None,
    ) -> list[bytes]:
        filters = {"subject": subject, "type": type, "source": source}
        wanted = {column: value for column, value in filters.items() if value is not None}
        where = "seq > ? AND seq <= ?" + "".join(f" AND {column} = ?" for column in wanted)
        head = await self.head()
        end = head if until is None else min(until, head)
        if subject is None:
            step = SCAN_ROWS
            sql = f"SELECT line FROM records NOT INDEXED WHERE {where} ORDER BY seq LIMIT ?"
        else:
            step = end
            sql = f"""SELECT line FROM records WHERE seq IN (
                SELECT seq FROM records INDEXED BY records_by_subject
                WHERE {where} ORDER BY seq LIMIT ?) ORDER BY seq"""
        lines: list[bytes] = []
        while after < end and len(lines) < limit:
            stop = min(after + step, end)
            values = (after, stop, *wanted.values(), limit - len(lines))
            lines += await self._lines(self._reader, sql, values)
            after = stop
        return lines

    async def logged(self, keys: Collection[tuple[str, str]]) -> list[bytes]:
        ids: defaultdict[str, set[str]] = defaultdict(set)
        for source, event_id in keys:
            ids[source].add(event_id)
        return await self._look_up(_LOGGED, ids) if ids else []

    async def about(self, subjects: Collection[str], types: Collection[str]) -> list[bytes]:
        return await self._look_up(_ABOUT, list(subjects), list(types)) if subjects else []

    async def close(self) -> None:
        await self._resources.aclose()

    async def _insert(self, entries: Sequence[Entry]) -> None:
        # `executemany` would take the GIL back after each row; one statement runs without it.
        rows = ",".join(["(?,?,?,?,?,?)"] * len(entries))
        values = list(chain.from_iterable(entries))
        await self._column(self._writer, f"INSERT INTO records VALUES {rows}", values)

    async def _insert_in_parts(self, entries: Sequence[Entry]) -> None:
        with _explained(self.path):
            try:
                await self._writer.execute_fetchall("BEGIN IMMEDIATE")
                for start in range(0, len(entries), INSERT_ROWS):
                    await self._insert(entries[start : start + INSERT_ROWS])
                await self._writer.commit()
            except BaseException:
                await self._writer.rollback()
                raise

    async def _look_up(self, sql: str, *documents: object) -> list[bytes]:
        values = [msgspec.json.encode(document).decode() for document in documents]
        async with self._writing:  # Or it would see an append that is only half done.
            return await self._lines(self._writer, sql, values)

    async def _head(self, connection: aiosqlite.Connection) -> int:
        (head,) = await self._column(connection, "SELECT max(seq) FROM records", ())
        return head or 0

    async def _lines(
        self, connection: aiosqlite.Connection, sql: str, values: Sequence[object]
    ) -> list[bytes]:
        # Each row of a result waits for the GIL, so the lines are joined into one. JSON never holds
        # this byte.
        joining = f"SELECT CAST(group_concat(line, x'1e') AS BLOB) FROM ({sql})"
        (joined,) = await self._column(connection, joining, values)
        return joined.split(b"\x1e") if joined else []

    async def _column(
        self, connection: aiosqlite.Connection, sql: str, values: Sequence[object]
    ) -> list[Any]:
        with _explained(self.path):
            return [row[0] for row in await connection.execute_fetchall(sql, values)]


def log_exists(folder: Path) -> bool:
    """A write-ahead log counts too: it may hold the only copy of the last commits."""
    return (folder / LOG_FILE).exists() or (folder / f"{LOG_FILE}-wal").exists()


def _connect(path: Path) -> aiosqlite.Connection:
    if not path.exists():
        if path.with_name(f"{path.name}-wal").exists():
            raise Damaged(f"{path} is gone, but its write-ahead log is still there")
        raise StoreError(f"there is no log at {path}")
    # A cached INSERT keeps a copy of its last rows, so few are cached.
    return aiosqlite.connect(path, isolation_level=None, cached_statements=16)


async def _prepare_to_write(connection: aiosqlite.Connection, path: Path) -> None:
    await migrate("sqlite", await _version(connection, path), partial(_apply, connection))
    if await asyncio.to_thread(lambda: path.stat().st_size) <= CHECKED_BYTES:
        ((verdict,),) = await connection.execute_fetchall("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise Damaged(f"{path}: {verdict.splitlines()[-1]}")
    await connection.executescript(_WRITER_SETTINGS)


async def _prepare_to_read(connection: aiosqlite.Connection, path: Path) -> None:
    # This refuses a newer schema. An older one will do, as no migration may change `line`.
    pending("sqlite", await _version(connection, path))
    await connection.executescript("PRAGMA query_only = ON")


async def _prepare_draft(connection: aiosqlite.Connection, path: Path) -> None:
    await connection.executescript(_DRAFT_SETTINGS)
    await migrate("sqlite", 0, partial(_apply, connection))


async def _version(connection: aiosqlite.Connection, path: Path) -> int:
    ((version,),) = await connection.execute_fetchall("PRAGMA user_version")
    if not version:
        raise Damaged(f"{path} is empty, or not a log of allotd")
    return int(version)


async def _apply(connection: aiosqlite.Connection, migration: Migration) -> None:
    await connection.executescript(
        f"BEGIN; {migration.sql}; PRAGMA user_version = {migration.version}; COMMIT"
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except NewerSchema as error:
        raise StoreError(f"{path} {error}") from None
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise Damaged(f"{path}: {error}") from error
        raise StoreError(f"{path}: {error}") from error
