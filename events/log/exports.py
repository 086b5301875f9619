"""Reading an export: every stored record, from the first, one on a line."""

import codecs
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import msgspec

from allotd.events.errors import Invalid
from allotd.events.record import Record, decode_record

LINE_BYTES = 256 * 2**20
"""Above any record. The longest is the placement of the largest possible gang."""
SQLITE_MAGIC = b"SQLite format 3\0"

_RESAVED = "Some program saved it again; an export must be kept byte for byte"
_OTHER_FILES = {
    SQLITE_MAGIC: "this is a backup, not an export. Restore it, and export that",
    b"\x1f\x8b": "the file is compressed. Unpack it, or pipe it from `zcat` and name the file `-`",
    codecs.BOM_UTF8: f"the file starts with a byte order mark. {_RESAVED}",
    codecs.BOM_UTF16_LE: f"the file is in UTF-16. {_RESAVED}",
    codecs.BOM_UTF16_BE: f"the file is in UTF-16. {_RESAVED}",
}


class BadLine(Invalid):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"line {number}: {cause}")


def read_export(file: IO[bytes]) -> Iterator[tuple[bytes, Record[Any]]]:
    """Each line without its newline, and its record. Raises `BadLine` at the first fault."""
    for number, text in enumerate(iter(partial(file.readline, LINE_BYTES), b""), 1):
        line = text.removesuffix(b"\n")
        try:
            record = decode_record(line)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise BadLine(number, _why_unreadable(text, error)) from None
        if line.endswith(b"\r"):
            raise BadLine(number, f"it ends in CR LF. {_RESAVED}")
        if record.seq != number:
            fault = "repeated or out of order" if record.seq < number else "missing or out of order"
            raise BadLine(number, f"it holds seq {record.seq}, so a record is {fault}")
        yield line, record


def _why_unreadable(text: bytes, error: Exception) -> str:
    for start, cause in _OTHER_FILES.items():
        if text.startswith(start):
            return cause
    if not text.strip():
        return "it is empty"
    if not text.endswith(b"\n"):
        return f"it is cut short ({error})"
    return f"it is not a stored record ({error})"
