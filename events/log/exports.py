"""Reading a copy of a log: an export, with one stored record on each line, or a backup."""

import asyncio
import codecs
import sys
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from io import BufferedReader
from pathlib import Path
from typing import Any

import msgspec

from allotd.events.errors import Invalid
from allotd.events.log.reading import PAGE_BYTES, pages
from allotd.events.log.sqlite import LOG_FILE, SqliteStore
from allotd.events.record import Record, decode_record

Stored = tuple[bytes, Record[Any]]
"""A line without its newline, and the record that it holds."""

LINE_BYTES = 256 * 2**20
"""Above any record. The longest is the placement of the largest possible gang."""
SQLITE_MAGIC = b"SQLite format 3\0"

_RESAVED = "Some program saved it again; an export must be kept byte for byte"
_OTHER_FILES = {
    SQLITE_MAGIC: "a backup can't be read from a pipe; name its file",
    b"\x1f\x8b": "the file is compressed. Unpack it, or pipe it from `zcat` and name the file `-`",
    codecs.BOM_UTF8: f"the file starts with a byte order mark. {_RESAVED}",
    codecs.BOM_UTF16_LE: f"the file is in UTF-16. {_RESAVED}",
    codecs.BOM_UTF16_BE: f"the file is in UTF-16. {_RESAVED}",
}


class BadLine(Invalid):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"line {number}: {cause}")


async def read_copy(path: Path) -> AsyncGenerator[list[Stored]]:
    """The records of an export (`-` for standard input), a backup or a data folder, in pages.

    Raises `BadLine` at the first fault, after giving all that came before it.
    """
    async with AsyncExitStack() as resources:
        file = resources.enter_context(_open(path))
        if str(path) != "-" and file.peek().startswith(SQLITE_MAGIC):
            store = await SqliteStore.open_copy(Path(file.name))
            resources.push_async_callback(store.close)
            lines = pages(store, 0, await store.head())
        else:
            lines = _pages_of_file(file)
        async for page in await resources.enter_async_context(aclosing(checked(lines))):
            yield page


async def checked(lines: AsyncGenerator[list[bytes]]) -> AsyncGenerator[list[Stored]]:
    """Pages of lines as pages of records, as long as they are a log from its start."""
    number = 0
    async with aclosing(lines):
        async for page in lines:
            records = []
            try:
                for line in page:
                    number += 1
                    records.append(_check(number, line))
            except BadLine:
                yield records
                raise
            yield records


def _open(path: Path) -> BufferedReader:
    if str(path) == "-":
        return open(sys.stdin.fileno(), "rb", closefd=False)
    return (path / LOG_FILE if path.is_dir() else path).open("rb")


async def _pages_of_file(file: BufferedReader) -> AsyncGenerator[list[bytes]]:
    while block := file.read(PAGE_BYTES // 4):
        yield (block + file.readline(LINE_BYTES)).removesuffix(b"\n").split(b"\n")
        await asyncio.sleep(0)  # Ctrl-C arrives as a cancellation.


def _check(number: int, line: bytes) -> Stored:
    try:
        record = decode_record(line)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadLine(number, _why_unreadable(line, error)) from None
    if line.endswith(b"\r"):
        raise BadLine(number, f"it ends in CR LF. {_RESAVED}")
    if record.seq != number:
        fault = "repeated or out of order" if record.seq < number else "missing or out of order"
        raise BadLine(number, f"it holds seq {record.seq}, so a record is {fault}")
    return line, record


def _why_unreadable(text: bytes, error: Exception) -> str:
    for start, cause in _OTHER_FILES.items():
        if text.startswith(start):
            return cause
    if not text.strip():
        return "it is empty"
    if "truncated" in str(error):
        return "it is cut short"
    return f"it is not a stored record ({error})"
