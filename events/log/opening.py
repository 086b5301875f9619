"""Choosing a store."""

from pathlib import Path

from allotd.events.log.sqlite import SqliteStore
from allotd.events.log.store import Store, StoreError


async def open_store(folder: Path, url: str | None = None, *, read_only: bool = False) -> Store:
    """The log at `url`, or else the one in the data folder. `read_only` works beside a daemon."""
    if url is None:
        return await SqliteStore.open(folder, read_only=read_only)
    scheme = url.partition(":")[0][:20]  # The rest may hold a password.
    raise StoreError(f"no store is known by the scheme {scheme!r}")
