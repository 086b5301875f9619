"""Keeps the caches of a daemon's past up to date, behind its writer."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from allotd.daemon.server.past.preparing import adopt_prepared
from allotd.daemon.server.past.snapshots import Snapshots, code_fingerprint, few_collections
from allotd.daemon.server.past.travel import TimeTravel
from allotd.daemon.server.writer import Writer
from allotd.events.as_of import AsOf
from allotd.events.errors import StoreError, Unavailable
from allotd.events.log import Store
from allotd.events.log.cache import CACHE_FOLDER, clear_drafts
from allotd.events.log.checkpoint import Keyring
from allotd.events.log.tiles import Tiles
from allotd.projections.projection import Projection

_RETRY_SECONDS = 30

log = structlog.get_logger()


class Past:
    """Give the writer `await past.recover()` as its state, then `await past.follow(writer)`."""

    def __init__(
        self,
        store: Store,
        folder: Path,
        clock: Callable[[], float] = time.time,
        public_key: str | None = None,
    ) -> None:
        cache = folder / CACHE_FOLDER
        clear_drafts(cache)
        code_fingerprint()  # Now, before an upgrade can change the files under a running daemon.
        adopt_prepared(cache)
        self._store = store
        self.keys = Keyring(folder, public_key)
        try:
            self.keys.signer()
        except Unavailable as lack:
            log.warning(lack.detail)
        self.tiles = Tiles(store, cache)
        self.snapshots = Snapshots(store, cache)
        self._travel = TimeTravel(store, self.snapshots, self.tiles, clock)
        self._hashing: asyncio.Task[None] | None = None

    async def recover(self) -> Projection:
        return await self.snapshots.load(await self._store.head())

    async def state(self, moment: AsOf, head: int) -> Projection:
        return await self._travel.state(moment, head)

    async def resolve(self, moment: AsOf, head: int) -> int:
        return await self._travel.resolve(moment, head)

    async def follow(self, writer: Writer) -> None:
        """Bring the writer to the log's head, and keep up with it from then on."""
        self.snapshots.follow(writer)
        with few_collections():
            await writer.catch_up()
        # Serving needs no hashes, so they wait until now.
        writer.listeners.append(lambda *_: self._start_hashing(writer.state))
        self._start_hashing(writer.state)

    async def close(self) -> None:
        await self.snapshots.close()
        if self._hashing:
            self._hashing.cancel()
            await asyncio.wait([self._hashing])

    def _start_hashing(self, state: Projection) -> None:
        if self.tiles.lags(state.seq) and (not self._hashing or self._hashing.done()):
            self._hashing = asyncio.create_task(self._hash(state))

    async def _hash(self, state: Projection) -> None:
        try:
            while self.tiles.lags(state.seq):
                await self.tiles.extend(state.seq)
        except StoreError as error:
            log.error("the log can't be hashed", cause=str(error))
            await asyncio.sleep(_RETRY_SECONDS)
