"""Brings a store's schema up to date from `<store>/NNNN_name.sql`."""

from collections.abc import Awaitable, Callable
from importlib import resources
from typing import NamedTuple


class NewerSchema(Exception):
    """The schema has migrations that this version has never seen."""


class Migration(NamedTuple):
    version: int
    sql: str


def pending(store: str, version: int) -> list[Migration]:
    """The migrations that a `store` schema at `version` lacks, in order."""
    known = sorted(
        Migration(int(file.name.partition("_")[0]), file.read_text("utf-8"))
        for file in resources.files(__package__).joinpath(store).iterdir()
        if file.name.endswith(".sql")
    )
    if version > known[-1].version:
        raise NewerSchema(
            f"was written by a newer allotd (schema {version}; this one knows up to "
            f"{known[-1].version}). Upgrade allotd."
        )
    return [migration for migration in known if migration.version > version]


async def migrate(store: str, version: int, apply: Callable[[Migration], Awaitable[None]]) -> None:
    """`apply` must run the SQL and note the new version in one transaction."""
    for migration in pending(store, version):
        await apply(migration)
