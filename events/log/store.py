"""What the daemon needs from a place that keeps the log."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol

from allotd.events.errors import StoreError
from allotd.events.record import decode_line


class Damaged(StoreError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"the log is damaged: {cause}. Move it aside, and restore it from a backup or an "
            "export with `allotd log restore FILE --data DIR`."
        )


class Entry(NamedTuple):
    """A record's line, and the fields by which it is found."""

    seq: int
    source: str
    id: str
    subject: str
    type: str
    line: bytes

    @classmethod
    def of(cls, line: bytes) -> "Entry":
        fields = decode_line(line)
        return cls(fields.seq, fields.source, fields.id, fields.subject, fields.type, line)


class Store(Protocol):
    """An append-only log. Reads give lines in `seq` order, byte for byte as they were appended."""

    async def head(self) -> int:
        """The last `seq`, or 0."""

    async def append(self, entries: Sequence[Entry]) -> None:
        """Make all of them durable, or none. They must continue from the head without a gap.

        After a `StoreError` the caller can't know which of the two happened.
        """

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
        """The first `limit` matching lines with `after < seq <= until`."""

    async def logged(self, keys: Collection[tuple[str, str]]) -> list[bytes]:
        """The lines with one of these `(source, id)`. The daemon's own are not looked for."""

    async def about(self, subjects: Collection[str], types: Collection[str]) -> list[bytes]:
        """The lines that have one of these subjects and one of these types."""

    async def close(self) -> None: ...


def check_continues(head: int, entries: Sequence[Entry]) -> None:
    """Raise unless the entries follow `head` without a gap."""
    for expected, entry in enumerate(entries, head + 1):
        if entry.seq != expected:
            raise StoreError(f"the log continues at seq {expected}, not {entry.seq}")


@asynccontextmanager
async def closing_store(store: Store) -> AsyncIterator[Store]:
    try:
        yield store
    finally:
        await store.close()
