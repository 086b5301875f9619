"""Choosing a store."""

import re
from importlib.util import find_spec
from pathlib import Path

from allotd.events.errors import StoreError
from allotd.events.log.sqlite import SqliteStore
from allotd.events.log.store import Store


async def open_store(folder: Path, url: str | None = None, *, read_only: bool = False) -> Store:
    """The log at `url`, or else the one in the data folder. `read_only` works beside a daemon."""
    if url is None:
        return await SqliteStore.open(folder, read_only=read_only)
    parts = re.match(r"([\w+]{1,20})://", url)  # The rest may hold a password.
    if not parts:
        raise StoreError("a store's URL starts with postgresql://")
    if parts[1].lower() not in ("postgresql", "postgres"):
        raise StoreError(f"no store is known by the scheme {parts[1]!r}; use postgresql://")
    if not find_spec("asyncpg"):
        raise StoreError(
            "PostgreSQL needs the extra `postgres`. Install it, or run: pip install asyncpg"
        )
    from allotd.events.log.postgres import PostgresStore

    return await PostgresStore.open(folder, url, read_only=read_only)
