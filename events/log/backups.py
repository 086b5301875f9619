"""Copying a log out of a store, and into a new one. Every record is checked on the way."""

from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from allotd.events.errors import Conflict, Invalid, StoreError
from allotd.events.log.cache import clear_cache
from allotd.events.log.checkpoint import PRIVATE_KEY_FILE, load_signer
from allotd.events.log.exports import SQLITE_MAGIC, Stored, checked, read_copy
from allotd.events.log.folder import drafting, lock_folder
from allotd.events.log.merkle import Frontier
from allotd.events.log.opening import open_store
from allotd.events.log.reading import pages
from allotd.events.log.sidecar import copy_beside, open_database, open_file
from allotd.events.log.sidecar.losses import read_loss, write_loss
from allotd.events.log.sqlite import LOG_FILE, SqliteStore, log_exists
from allotd.events.log.store import Entry, Store, closing_store
from allotd.events.log.trace import Loss, Trace

if TYPE_CHECKING:
    from allotd.events.log.postgres import PostgresStore


class Copied(NamedTuple):
    size: int
    root: bytes


class Tokens(NamedTuple):
    """The names of a restored log's tokens that work, and those known to be revoked since."""

    working: list[str]
    revoked: list[str]


async def back_up(store: Store, target: Path) -> Copied:
    """Copy the log as it stands now, and what is beside it. Its daemon may go on writing."""
    _check_target(target)
    with drafting(target) as draft:
        copied = await _fill(draft, checked(pages(store, 0, await store.head())), Trace())
        # After the records, so that it has the attachments of all their jobs.
        async with open_file(draft) as tables:
            await copy_beside(store, tables)
        return copied


async def restore(
    source: Path,
    folder: Path,
    url: str | None = None,
    newer: Path | None = None,
    tell: Callable[[Tokens], None] = lambda _: None,
) -> Copied:
    """Make a log from a backup or an export. If that has a fault, nothing is made.

    `newer` is what is left of a log that went further: a file, or a data folder. `tell` hears
    of the tokens, unless the log only moves.
    """
    later = [Trace.left_in(folder), *(await _traces_of(newer) if newer else ())]
    own = Trace()

    async def finish(copied: Copied, target: Store | Path) -> Copied:
        async with open_database(target) as tables:
            if log := sqlite_file(source):
                await copy_beside(log, tables)
            loss: Loss | None = Loss(copied.size, (own.last,)).knowing(*later)
            is_move = log is not None and log.resolve() == (folder / LOG_FILE).resolve()
            if is_move:  # The folder's own log goes to a database, so nothing is lost.
                async with open_database(folder / LOG_FILE, read_only=True) as former:
                    loss = await read_loss(former)
            await write_loss(tables, loss)
        gone = set[str]().union(*(trace.revoked for trace in later))
        revoked = sorted(name for name, sha256 in own.working.items() if sha256 in gone)
        if not is_move:
            tell(Tokens(sorted(own.working.keys() - revoked), revoked))
        return copied

    if url is None:
        with ExitStack() as held:
            _refuse_log_in(folder)  # before the lock, which would tell of a daemon to stop
            held.callback(lock_folder(folder).release)
            _refuse_log_in(folder)
            clear_cache(folder)
            with drafting(folder / LOG_FILE) as draft:
                return await finish(await _fill(draft, read_copy(source), own), folder / LOG_FILE)
    async with closing_store(await open_store(folder, url)) as store:
        if await store.head():
            raise Conflict("that store already holds a log, which a restore never overwrites")
        clear_cache(folder)
        database = cast("PostgresStore", store)
        if (folder / PRIVATE_KEY_FILE).exists():
            # Or a daemon without it, if that started first, would make another.
            await database.agree_on_key(str(load_signer(folder).verifier))
        async with database.all_or_nothing():
            return await finish(await _append(store, read_copy(source), own), store)


async def _traces_of(newer: Path) -> list[Trace]:
    """Its records are read as far as they are whole."""
    traces, cause = [Trace(), Trace.left_in(newer)], "it has no record"
    try:
        async with aclosing(read_copy(newer)) as records:
            async for page in records:
                traces[0].follow(record for _, record in page)
    except (Invalid, StoreError, OSError) as error:
        cause = str(error)
    if not any(trace.last.seq for trace in traces):
        raise Invalid(f"nothing can be read from the newer log {newer}: {cause}")
    return traces


def sqlite_file(source: Path) -> Path | None:
    """None for an export, which has only the records."""
    log = source / LOG_FILE if source.is_dir() else source
    if not log.is_file():
        return None
    with log.open("rb") as file:
        return log if file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC else None


def _check_target(target: Path) -> None:
    if target.exists():
        raise Conflict(f"{target} already exists; name a new file")
    if not target.parent.is_dir():
        raise Invalid(f"there is no folder {target.parent}")


def _refuse_log_in(folder: Path) -> None:
    if log_exists(folder):
        raise Conflict(f"{folder} already holds a log, which a restore never overwrites")


async def _fill(draft: Path, records: AsyncGenerator[list[Stored]], trace: Trace) -> Copied:
    async with closing_store(await SqliteStore.start_draft(draft)) as store:
        return await _append(store, records, trace)


async def _append(store: Store, records: AsyncGenerator[list[Stored]], trace: Trace) -> Copied:
    tree = Frontier()
    async with aclosing(records):
        async for page in records:
            entries = []
            for line, record in page:
                tree.add(line)
                entries.append(
                    Entry(record.seq, record.source, record.id, record.subject, record.type, line)
                )
            await store.append(entries)
            trace.follow(record for _, record in page)
    if not tree.size:
        raise Invalid("there is no record to copy")
    return Copied(tree.size, tree.root())
