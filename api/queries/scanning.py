"""Reading the log's lines in either direction, a short read at a time."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

import msgspec

from allotd.events.log import Store

READ_RECORDS = 256


class Filter(NamedTuple):
    subject: str | None = None
    type: str | None = None
    source: str | None = None


class _Numbered(msgspec.Struct, gc=False):
    seq: int


_decode_numbered = msgspec.json.Decoder(_Numbered).decode


def seq_of(line: bytes) -> int:
    return _decode_numbered(line).seq


async def forwards(
    store: Store, wanted: Filter, after: int, last: int, expected: int
) -> AsyncGenerator[bytes, None]:
    """The first read is no longer than the caller is `expected` to need."""
    count = min(expected, READ_RECORDS)
    while lines := await store.read(after, count, until=last, **wanted._asdict()):
        for line in lines:
            yield line
        after, count = seq_of(lines[-1]), READ_RECORDS


async def backwards(store: Store, wanted: Filter, last: int) -> AsyncGenerator[bytes, None]:
    """A store reads only forwards, so this reads windows, which widen while matches are rare."""
    width = READ_RECORDS
    while last > 0:
        after = max(last - width, 0)
        lines = await store.read(after, READ_RECORDS + 1, until=last, **wanted._asdict())
        if len(lines) > READ_RECORDS:
            width //= 4
            continue
        for line in reversed(lines):
            yield line
        last = after
        if len(lines) < READ_RECORDS // 4:
            width *= 4
