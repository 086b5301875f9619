"""One way to run SQL beside either kind of store."""

import re
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import aiosqlite

from allotd.events.log.sqlite import LOG_FILE, SqliteStore
from allotd.events.log.store import Store, StoreError

if TYPE_CHECKING:
    from allotd.events.log.postgres import PostgresStore

SIDECAR_FILE = "attachments.sqlite"

_SETTINGS = "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
_SHARED_SETTINGS = "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
# Each table's key, and how many rows are copied at a time.
_TABLES = {
    "allotd_attachments": (("digest",), 1000),
    "allotd_attachment_parts": (("digest", "part"), 4),
    "allotd_tails": (("allocation",), 64),
}


class Database(Protocol):
    async def run(self, sql: str, *values: object) -> Sequence[Any]:
        """One statement, as one transaction. Its parameters are `$1` and so on."""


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


class _Postgres:
    def __init__(self, store: "PostgresStore") -> None:
        self._channel = store.channel()

    async def run(self, sql: str, *values: object) -> Sequence[Any]:
        async with self._channel.use() as connection:
            return await connection.fetch(sql, *values)


@asynccontextmanager
async def open_database(
    beside: Store | Path, *, read_only: bool = False
) -> AsyncIterator[Database]:
    """That of a store, a data folder's log or a backup."""
    if not isinstance(beside, SqliteStore | Path):
        yield _Postgres(cast("PostgresStore", beside))
        return
    log = beside if isinstance(beside, Path) else beside.path
    path = log.with_name(SIDECAR_FILE) if log.name == LOG_FILE else log
    schema = files("allotd.migrations").joinpath("sidecar/0001_attachments.sql").read_text()
    if not read_only:
        path.touch(0o600)
    async with aiosqlite.connect(path if path.exists() else ":memory:", isolation_level=None) as db:
        try:
            if not read_only:
                await db.executescript(_SHARED_SETTINGS * (path != log) + _SETTINGS + schema)
        except sqlite3.Error as error:
            raise StoreError(f"{path}: {error}") from None
        yield _Sqlite(db, path)


async def copy_tables(source: Database, target: Database) -> None:
    """An attachment that is deleted meanwhile is left out or cut short, and no job needs it."""
    if not await _has_tables(source):
        return
    copied = set[str]()
    for table, (key, count) in _TABLES.items():
        columns, after = ", ".join(key), ("", -1)[: len(key)]
        bound = ", ".join(f"${n}" for n in range(1, len(key) + 1))
        select = f"SELECT * FROM {table} WHERE ({columns}) > ({bound}) ORDER BY {columns}"
        while rows := await source.run(f"{select} LIMIT {count}", *after):
            after = tuple(rows[-1][: len(key)])
            for row in map(list, rows):
                if table == "allotd_attachments":
                    copied.add(row[0])
                    row[-1] = bool(row[-1])
                if table == "allotd_tails" or row[0] in copied:
                    marks = ", ".join(f"${n}" for n in range(1, len(row) + 1))
                    insert = f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO NOTHING"
                    await target.run(insert, *row)


async def _has_tables(database: Database) -> bool:
    """What 0.1.0 wrote has none."""
    if isinstance(database, _Sqlite):
        return bool(await database.run("SELECT 1 FROM sqlite_master WHERE name = 'allotd_tails'"))
    return (await database.run("SELECT to_regclass('allotd_tails')"))[0][0] is not None
