"""The store. One connection writes and answers the writer's look-ups; another serves `read`.

PostgreSQL shows a commit that no standby has, once its wait is cancelled, its session is ended or
the server restarts. The store gives out no such record: it knows up to which `seq` the log is safe.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Self

import asyncpg

from allotd.events.errors import StoreError
from allotd.events.log.folder import lock_folder
from allotd.events.log.postgres.channel import Channel, Unreplicated
from allotd.events.log.postgres.connecting import Connection
from allotd.events.log.postgres.url import parse_url
from allotd.events.log.store import Entry, check_continues
from allotd.migrations.runner import Migration, NewerSchema, migrate, pending

SCAN_ROWS = 20_000
"""The most rows that one statement of a filtered read passes over."""
WAKE_UP = "allotd"
"""The channel that is notified when the head row has changed."""
STANDBY_SECONDS = 5.0
"""How long a read waits for a standby to confirm records that this process did not write."""

_LAST_SEQ = 2**63 - 1
_MIGRATION_LOCK = int.from_bytes(b"allotd")

# Each append is a single statement, so the head row is never locked while a daemon is slow or
# frozen.
_APPEND = f"""
    WITH moved AS (
        UPDATE allotd_head SET seq = seq + cardinality($3::text[])
        WHERE seq = $1 AND epoch = $2 RETURNING seq
    ), added AS (
        INSERT INTO allotd_records
        SELECT generate_series($1 + 1, seq), unnest($3), unnest($4::text[]), unnest($5::text[]),
            unnest($6::text[]), unnest($7::bytea[])
        FROM moved
    )
    SELECT seq, pg_notify('{WAKE_UP}', '') FROM moved
"""
_HEAD = "SELECT seq, current_setting('synchronous_standby_names') <> '' FROM allotd_head"
# A standby that confirms this commit has all earlier ones. The message is there because only a
# commit that wrote to the WAL waits. Unlike a row it takes no lock, and needs no right to write.
_CONFIRMED_HEAD = "SELECT seq, pg_logical_emit_message(true, 'allotd', '') FROM allotd_head"
# OFFSET 0 keeps this one index probe for each key, whatever the planner believes.
_LOGGED = """
    SELECT seq, line FROM unnest($1::text[], $2::text[]) AS keys (source, id), LATERAL (
        SELECT seq, line FROM allotd_records
        WHERE source = keys.source AND id = keys.id AND source <> 'allotd' OFFSET 0
    ) AS found
"""
_ABOUT = """
    SELECT seq, line FROM unnest($1::text[]) AS names (subject), LATERAL (
        SELECT seq, line FROM allotd_records
        WHERE subject = names.subject AND type = ANY($2::text[]) OFFSET 0
    ) AS found
"""


class Rewound(StoreError):
    """The database has lost commits that this process has seen."""


class PostgresStore:
    def __init__(self, url: str, *, read_only: bool) -> None:
        self.epoch = 0
        """Appends are refused unless this is the database's. It stays 0 until a daemon leads."""
        self.in_doubt = False
        """An append was cut short, and may still commit. Only a new epoch rules that out."""
        self._address = parse_url(url)
        self._read_only = read_only
        self._resources = ExitStack()
        self._newest = (0, b"")
        self._safe = 0
        self._whole: Connection | None = None
        self._writer = self.channel()
        self._reader = self.channel()
        self.name = self._writer.name

    @classmethod
    async def open(cls, folder: Path, url: str, *, read_only: bool = False) -> Self:
        """Lock the folder, and open the database's log or start one."""
        store = cls(url, read_only=read_only)
        try:
            if not read_only:
                store._resources.callback(lock_folder(folder).release)
            await store._check_schema()
        except BaseException:
            await store.close()
            raise
        return store

    def channel(self, prepare: Callable[[Connection], Awaitable[None]] | None = None) -> Channel:
        """Another connection to this log, which closes with the store."""

        async def check_then_prepare(connection: Connection) -> None:
            await self._check_connection(connection)
            if prepare:
                await prepare(connection)

        channel = Channel(self._address, check_then_prepare)
        self._resources.callback(channel.close)
        return channel

    async def head(self) -> int:
        async with self._reader.use() as connection:
            ((seq, has_standbys),) = await connection.fetch(_HEAD)
        if has_standbys and seq > self._safe:
            seq = await self._confirmed_head()
        self._safe = max(self._safe, seq)
        return int(seq)

    async def append(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        if self._whole:
            await self._append(self._whole, entries)
            return
        async with self._writer.use() as connection:
            try:
                await self._append(connection, entries)
            except (StoreError, asyncpg.InsufficientResourcesError):
                raise
            except BaseException:
                self.in_doubt = True
                raise
        self._newest = max(self._newest, (entries[-1].seq, entries[-1].line))
        self._safe = max(self._safe, entries[-1].seq)

    @asynccontextmanager
    async def all_or_nothing(self) -> AsyncIterator[None]:
        """Make the appends in this block one commit."""
        async with self._writer.use(None) as connection, connection.transaction():
            self._whole = connection
            try:
                yield
            finally:
                self._whole = None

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
        end = _LAST_SEQ if until is None else min(until, _LAST_SEQ)
        filters = {"subject": subject, "type": type, "source": source}
        wanted = {column: value for column, value in filters.items() if value is not None}
        if after >= end or not all(map(_storable, wanted.values())):
            return []
        if not wanted:
            end = min(end, after + limit)
        if end > self._safe:
            end = min(end, await self.head())
        if wanted:
            return await self._search(after, end, limit, wanted)
        sql = "SELECT seq, line FROM allotd_records WHERE seq > $1 AND seq <= $2"
        found = await _fetch(self._reader, sql, after, end)
        self._newest = max([self._newest, *found[-1:]])
        return [line for _, line in found]

    async def logged(self, keys: Collection[tuple[str, str]]) -> list[bytes]:
        return await self._look_up(_LOGGED, *zip(*set(keys), strict=True)) if keys else []

    async def about(self, subjects: Collection[str], types: Collection[str]) -> list[bytes]:
        names = list(filter(_storable, set(subjects)))
        return await self._look_up(_ABOUT, names, list(types)) if names else []

    async def key(self) -> tuple[str | None, str | None]:
        """The log's public key, and its private one if 0.2.0 left that in the database."""
        async with self._writer.use() as connection:
            row = await connection.fetchrow("SELECT public, private FROM allotd_key")
        return (row["public"], row["private"]) if row else (None, None)

    async def agree_on_key(self, public: str) -> str:
        """The log's public key, which is this one if it has none yet."""
        offer = "INSERT INTO allotd_key (public) VALUES ($1) ON CONFLICT DO NOTHING"
        await self._writer.value(offer, public)
        return str(await self._writer.value("SELECT public FROM allotd_key"))

    async def forget_private_key(self) -> None:
        await self._writer.value("UPDATE allotd_key SET private = NULL")

    async def close(self) -> None:
        self._resources.close()

    async def _confirmed_head(self) -> int:
        async with self._writer.use() as connection:
            try:
                return int(await connection.fetchval(_CONFIRMED_HEAD, timeout=STANDBY_SECONDS))
            except TimeoutError:
                # This waits for the driver's cancel. Without it the server would wait for ever.
                await connection.execute("SELECT")
                raise Unreplicated(self.name) from None

    async def _append(self, connection: Connection, entries: Sequence[Entry]) -> None:
        head, epoch = entries[0].seq - 1, self.epoch
        check_continues(head, entries)
        _, *columns = zip(*entries, strict=True)
        if await connection.fetchval(_APPEND, head, epoch, *columns) is None:
            (row,) = await connection.fetch("SELECT seq, epoch FROM allotd_head")
            if row["epoch"] != epoch:
                raise StoreError(f"another daemon has taken over the log (epoch {row['epoch']})")
            raise StoreError(f"the log continues at seq {row['seq'] + 1}, not {head + 1}")

    async def _search(
        self, after: int, end: int, limit: int, wanted: dict[str, str]
    ) -> list[bytes]:
        matches = " AND ".join(f"{column} = ${n}" for n, column in enumerate(wanted, 4))
        # `seq + 0` is not indexed, so a subject is found by its own index rather than by a scan.
        seq, step = ("seq + 0", end) if "subject" in wanted else ("seq", SCAN_ROWS)
        sql = f"""SELECT seq, line FROM allotd_records
            WHERE {seq} > $1 AND {seq} <= $2 AND {matches} ORDER BY {seq} LIMIT $3"""
        lines: list[bytes] = []
        while after < end and len(lines) < limit:
            stop = min(after + step, end)
            values = (after, stop, limit - len(lines), *wanted.values())
            lines += [line for _, line in await _fetch(self._reader, sql, *values)]
            after = stop
        return lines

    async def _look_up(self, sql: str, *values: object) -> list[bytes]:
        found = await _fetch(self._writer, sql, *values)
        if found and found[-1][0] > self._safe:
            await self.head()
        return [line for _, line in found]

    async def _check_connection(self, connection: Connection) -> None:
        """A database that goes back in time drops its connections, so each new one is checked."""
        if self._read_only:
            await connection.execute("SET default_transaction_read_only = on")
        seq, line = self._newest
        sql = "SELECT line FROM allotd_records WHERE seq = $1"
        if seq and await connection.fetchval(sql, seq) != line:
            raise Rewound(
                f"{self.name} no longer holds record {seq} as it was committed: the database went "
                "back to a backup, or failed over to a replica that was behind. Start this daemon "
                "again to go on from what is left."
            )

    async def _check_schema(self) -> None:
        async with self._writer.use() as connection:
            if (encoding := await connection.fetchval("SHOW server_encoding")) != "UTF8":
                raise StoreError(f"{self.name} is in {encoding}; create it with ENCODING 'UTF8'")
            version = await _version(connection)
        try:
            lacking = pending("postgres", version)
        except NewerSchema as error:
            raise StoreError(f"{self.name} {error}") from None
        if self._read_only and not version:
            raise StoreError(f"there is no log at {self.name}")
        if lacking and not self._read_only:
            await migrate("postgres", version, self._apply)

    async def _apply(self, migration: Migration) -> None:
        async with self._writer.use(None) as connection, connection.transaction():
            # Daemons may start together.
            await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
            if await _version(connection) < migration.version:
                await connection.execute(migration.sql)
                await connection.execute("INSERT INTO allotd_schema VALUES ($1)", migration.version)


async def _version(connection: Connection) -> int:
    exists = """SELECT true FROM pg_tables
        WHERE tablename = 'allotd_schema' AND schemaname = ANY(current_schemas(false))"""
    if not await connection.fetchval(exists):
        return 0
    return int(await connection.fetchval("SELECT max(version) FROM allotd_schema"))


async def _fetch(channel: Channel, sql: str, *values: object) -> list[tuple[int, bytes]]:
    async with channel.use() as connection:
        return sorted((seq, line) for seq, line in await connection.fetch(sql, *values))


def _storable(text: str) -> bool:
    """A filter may hold what the database's text can't. No record matches it."""
    return "\0" not in text and text.encode(errors="ignore").decode() == text
