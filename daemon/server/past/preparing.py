"""Builds this version's caches beside a daemon of another, so that an upgrade replays little.

They wait in a folder of their own, which only a daemon of the same code takes over.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from allotd.api.queries.index.follower import INDEX_FILE, Index
from allotd.api.queries.index.tables import is_of_this_version
from allotd.daemon.server.past.snapshots import Snapshots, code_fingerprint, few_collections
from allotd.daemon.server.writer import Writer
from allotd.events.errors import StoreError
from allotd.events.log import Store
from allotd.events.log.cache import clear_drafts
from allotd.events.log.folder import lock_folder

_PREFIX = "prepared-"
_STEP_RECORDS = 20_000


async def prepare(store: Store, cache: Path, tell: Callable[[str, int, int], None]) -> int:
    """Gives the `seq` reached. `tell` gets what is being built, how far it is, and the head."""
    folder = _own_folder(cache)
    lock = lock_folder(folder)
    try:
        _clear_others(folder)
        clear_drafts(folder)
        snapshots = Snapshots(store, folder)
        writer = Writer(store, await snapshots.load(await store.head()))
        snapshots.follow(writer)
        with few_collections():
            await _replay(writer, tell)
            if not is_of_this_version(cache / INDEX_FILE):
                await _index(writer, folder, tell)
            # The other daemon has gone on writing meanwhile.
            await _replay(writer, tell)
        await snapshots.save(writer.state)
        return writer.state.seq
    finally:
        lock.release()


def adopt_prepared(cache: Path) -> None:
    """Call it before the caches are opened. What is still being prepared is left alone."""
    if not (folder := _own_folder(cache)).is_dir():
        return
    with suppress(StoreError):
        lock_folder(folder).release()
        if (folder / INDEX_FILE).exists():
            for file in cache.glob(f"{INDEX_FILE}*"):
                file.unlink()
            for file in folder.glob(f"{INDEX_FILE}*"):
                file.replace(cache / file.name)
        Snapshots.move(folder, cache)
        shutil.rmtree(folder)


async def _replay(writer: Writer, tell: Callable[[str, int, int], None]) -> None:
    head = await writer.store.head()
    while writer.state.seq < head:
        await writer.catch_up(min(writer.state.seq + _STEP_RECORDS, head))
        tell("state", writer.state.seq, head)


async def _index(writer: Writer, folder: Path, tell: Callable[[str, int, int], None]) -> None:
    reached, head = 0, writer.state.seq
    async with Index(writer, folder) as index:
        while reached < head:
            async with index.held(min(reached + _STEP_RECORDS, head)) as reached:
                tell("index", reached, head)


def _own_folder(cache: Path) -> Path:
    return cache / f"{_PREFIX}{code_fingerprint().hex()[:16]}"


def _clear_others(folder: Path) -> None:
    for other in set(folder.parent.glob(f"{_PREFIX}*")) - {folder}:
        shutil.rmtree(other)
