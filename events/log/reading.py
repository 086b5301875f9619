"""Going through a log, in bounded memory."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import msgspec

from allotd.events.log.store import Damaged, Store
from allotd.events.record import Record, decode_record

PAGE_LINES = 1024
PAGE_BYTES = 2**20


async def pages(store: Store, after: int, until: int) -> AsyncGenerator[list[bytes]]:
    """The lines with `after < seq <= until`. Each page is read while the last one is in use."""

    async def read(start: int, count: int) -> list[bytes]:
        end = min(start + count, until)
        lines = await store.read(start, end - start, until=end)
        if len(lines) != end - start:
            raise Damaged(f"a record between seq {start + 1} and {end} is missing")
        return lines

    if after >= until:
        return
    lines = await read(after, PAGE_LINES // 8)
    while (after := after + len(lines)) < until:
        fitting = PAGE_BYTES * len(lines) // sum(map(len, lines))
        ahead = asyncio.create_task(read(after, min(fitting + 1, PAGE_LINES)))
        try:
            await asyncio.sleep(0)
            yield lines
            lines = await ahead
        finally:
            ahead.cancel()
    yield lines


async def line_at(store: Store, seq: int) -> bytes:
    """The line of a `seq`, or nothing if the log has none."""
    return b"".join(await store.read(seq - 1, 1, until=seq)) if seq > 0 else b""


def decode_stored(lines: Sequence[bytes]) -> list[Record[Any]]:
    try:
        return list(map(decode_record, lines))
    except msgspec.DecodeError as error:
        raise Damaged(f"a record is unreadable, or from a newer allotd ({error})") from None
