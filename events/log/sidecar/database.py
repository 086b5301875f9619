"""One way to run SQL beside either kind of store."""

import asyncio
import re
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import aiosqlite

from allotd.events.errors import StoreError
from allotd.events.log.sqlite import LOG_FILE, SqliteStore
from allotd.events.log.store import Store
from allotd.migrations.runner import Migration, NewerSchema, migrate, pending

if TYPE_CHECKING:
    from allotd.events.log.postgres import PostgresStore

SIDECAR_FILE = "attachments.sqlite"

_SETTINGS = "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
_SHARED_SETTINGS = "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
# A backup has these tables beside its records, whose schema has the file's `user_version`.
_VERSIONS = "allotd_sidecar_schema"


class _Table(NamedTuple):
    name: str
    columns: tuple[str, ...]
    key_columns: int
    rows_at_once: int


_ATTACHMENTS = _Table(
    "allotd_attachments", ("digest", "owner", "sha256", "size", "stored", "whole"), 1, 1000
)
_PARTS = _Table("allotd_attachment_parts", ("digest", "part", "data"), 2, 4)
_TAILS = _Table("allotd_tails", ("allocation", "start", "stored", "size", "data"), 1, 64)


class Database(Protocol):
    async def run(self, sql: str, *values: object) -> Sequence[Any]:
        """One statement, as one transaction. Its parameters are `$1` and so on."""

    async def has(self, table: str) -> bool: ...


class _Sqlite:
    def __init__(self, connection: aiosqlite.Connection, path: Path) -> None:
        self._connection, self._path = connection, path

    async def run(self, sql: str, *values: object) -> Sequence[Any]:
        try:
            return list(
                await self._connection.execute_fetchall(re.sub(r"\$(?=\d)", "?", sql), values)
            )
        except sqlite3.Error as error:
            raise StoreError(f"{self._path}: {error}") from None

    async def has(self, table: str) -> bool:
        return bool(await self.run("SELECT 1 FROM sqlite_master WHERE name = $1", table))


class _Postgres:
    def __init__(self, store: "PostgresStore") -> None:
        self._channel = store.channel()

    async def run(self, sql: str, *values: object) -> Sequence[Any]:
        async with self._channel.use() as connection:
            return await connection.fetch(sql, *values)

    async def has(self, table: str) -> bool:
        return (await self.run("SELECT to_regclass($1)", table))[0][0] is not None


@asynccontextmanager
async def open_database(
    beside: Store | Path, *, read_only: bool = False
) -> AsyncIterator[Database]:
    """The database beside a store, or beside a data folder's log."""
    if not isinstance(beside, SqliteStore | Path):
        yield _Postgres(cast("PostgresStore", beside))
        return
    log = beside if isinstance(beside, Path) else beside.path
    async with open_file(log.with_name(SIDECAR_FILE), _SHARED_SETTINGS, read_only=read_only) as db:
        yield db


@asynccontextmanager
async def open_file(
    path: Path, settings: str = "", *, read_only: bool = False
) -> AsyncIterator[Database]:
    """The tables in this very file, as a backup has them."""
    if not read_only:
        await asyncio.to_thread(path.touch, 0o600)
    exists = await asyncio.to_thread(path.exists)
    async with aiosqlite.connect(path if exists else ":memory:", isolation_level=None) as db:
        tables = _Sqlite(db, path)
        try:
            # Tables from before versions were noted count as 0, and the first migration keeps them.
            select = f"SELECT max(version) FROM {_VERSIONS}"
            version = (await tables.run(select))[0][0] if await tables.has(_VERSIONS) else 0
            if read_only:
                pending("sidecar", version)
            else:
                await db.executescript(settings + _SETTINGS)
                await migrate("sidecar", version, partial(_apply, db))
        except NewerSchema as error:
            raise StoreError(f"{path} {error}") from None
        except sqlite3.Error as error:
            raise StoreError(f"{path}: {error}") from None
        yield tables


async def _apply(connection: aiosqlite.Connection, migration: Migration) -> None:
    await connection.executescript(
        f"""BEGIN; {migration.sql};
        CREATE TABLE IF NOT EXISTS {_VERSIONS} (version integer);
        INSERT INTO {_VERSIONS} VALUES ({migration.version}); COMMIT"""
    )


async def copy_beside(log: Store | Path, target: Database) -> None:
    """Copy what belongs to a log. Its contents tell a backup from a folder's log, not its name."""
    if isinstance(log, SqliteStore | Path):
        log = log if isinstance(log, Path) else log.path
        async with open_file(log, read_only=True) as own:
            is_backup = await own.has(_TAILS.name)
            await _copy_tables(own, target)
        # A daemon may have been started on a backup.
        if is_backup and log.name != LOG_FILE:
            return
    async with open_database(log, read_only=True) as tables:
        await _copy_tables(tables, target)


async def holds_backup(store: Store) -> bool:
    """Whether a backup was put in the place of a folder's log."""
    if not isinstance(store, SqliteStore):
        return False
    async with open_file(store.path, read_only=True) as own:
        return await own.has(_TAILS.name)


async def take_in_backup(store: Store, target: Database) -> None:
    """Move such a backup's tables to their own file."""
    async with open_file(cast("SqliteStore", store).path, read_only=True) as own:
        await _copy_tables(own, target)
        ours = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'allotd_*'"
        await own.run("BEGIN IMMEDIATE")
        for (name,) in await own.run(ours):
            await own.run(f'DROP TABLE "{name}"')
        await own.run("COMMIT")


async def _copy_tables(source: Database, target: Database) -> None:
    """An attachment that is deleted meanwhile is left out or cut short, and no job needs it."""
    if not await source.has(_TAILS.name):  # What 0.1.0 wrote has none.
        return
    copied = set[str]()
    for table in (_ATTACHMENTS, _PARTS, _TAILS):
        columns, key = ", ".join(table.columns), ", ".join(table.columns[: table.key_columns])
        after = ("", -1)[: table.key_columns]
        select = f"""SELECT {columns} FROM {table.name} WHERE ({key}) > ({_marks(after)})
            ORDER BY {key} LIMIT {table.rows_at_once}"""
        insert = f"""INSERT INTO {table.name} ({columns}) VALUES ({_marks(table.columns)})
            ON CONFLICT DO NOTHING"""
        while rows := await source.run(select, *after):
            after = tuple(rows[-1][: table.key_columns])
            for row in map(list, rows):
                if table is _ATTACHMENTS:
                    copied.add(row[0])
                    row[-1] = bool(row[-1])
                if table is _TAILS or row[0] in copied:
                    await target.run(insert, *row)


def _marks(values: Sequence[object]) -> str:
    return ", ".join(f"${n}" for n in range(1, len(values) + 1))
