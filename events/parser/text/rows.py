"""Tables as people save them: finding the header and the separator, and reading cells."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from typing import TypeVar

from allotd.events.errors import Invalid
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.errors import ParseError
from allotd.events.parser.text.source import Source
from allotd.events.quoting import quoted

T = TypeVar("T")

TITLE_LINES = 50
"""How far down a header is looked for."""

_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|[.,]\d{1,30})([eE][+-]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. '\u00a0\u202f\u2019])\d{3}(\1\d{3}){0,9}([.,]\d+)?")
_TYPESET = {0x2212: "-", **{wide: chr(wide - 0xFEE0) for wide in range(0xFF0B, 0xFF1A)}}
"""The minus sign, and the full-width digits and marks of East Asian keyboards."""
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_TOTALS = frozenset({"total", "totals", "sum", "subtotal", "grandtotal"})


def squash(header: str) -> str:
    """`CPU (milli)` and `cpu_milli` are one column."""
    return re.sub(r"[\W_]+", "", header.lower())


@dataclass(frozen=True)
class Columns:
    """A kind of table. Its `key` column names each row; `unused` ones are known, and not read."""

    title: str
    key: str
    required: Sequence[str]
    read: Callable[["Row", Reading], Entry | None]
    optional: Sequence[str] = ()
    unused: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    one_of: Sequence[str] = ()
    prefix: str | None = None
    """Columns whose names start with this are read as well."""
    unique: bool = True

    def column(self, header: str) -> str | None:
        if self.prefix and header.strip().lower().startswith(self.prefix):
            return header.strip().lower()
        return self._spellings.get(squash(header))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        known = (self.key, *self.required, *self.optional, *self.unused)
        spellings = {**{name: name for name in known}, **self.aliases}
        return {squash(spelling): column for spelling, column in spellings.items()}

    def lacks(self, headers: Iterable[str]) -> list[str]:
        present = {self.column(header) for header in headers}
        needed = [self.key, *self.required]
        if present.isdisjoint(self.one_of):
            needed += self.one_of[:1]
        return [name for name in needed if name not in present]


@dataclass(frozen=True)
class Header:
    layout: Columns
    line: int
    separator: str
    cells: list[str]
    has_quotes: bool


def find_header(head: str, layouts: Sequence[Columns]) -> Header | None:
    """The first line that has all the columns of a layout."""
    for line, separator, cells in _candidates(head):
        for layout in layouts:
            if not layout.lacks(cells):
                text = head.split("\n", line)[line - 1]
                return Header(layout, line, separator, cells, '"' in text)
    return None


def nearest_header(head: str, layouts: Sequence[Columns], source: Source) -> ParseError | None:
    """What is missing from the line that comes closest to being a header."""
    misses: dict[tuple[int, int], list[str]] = {}
    for line, _, cells in _candidates(head):
        for layout in layouts:
            known, lacks = sum(bool(layout.column(cell)) for cell in cells), layout.lacks(cells)
            if known > 1 or (known and len(lacks) == 1 and layout.key in lacks):
                names = ", ".join(f"`{name}`" for name in lacks)
                misses.setdefault((-known, line), []).append(
                    f"{layout.title} needs the column {names}"
                )
    return source.error("; ".join(misses[min(misses)]), min(misses)[1]) if misses else None


def _candidates(head: str) -> Iterator[tuple[int, str, list[str]]]:
    for line, text in enumerate(head.split("\n", TITLE_LINES)[:TITLE_LINES], start=1):
        for separator in _SEPARATORS:
            if separator in text and len(text) < 20_000:
                yield (
                    line,
                    separator,
                    next(csv.reader([text], delimiter=separator, skipinitialspace=True)),
                )


def read_rows(source: Source, header: Header, reading: Reading) -> Iterator[Entry]:
    layout = header.layout
    columns = _columns(source, header, reading)
    width = max(position for position, cell in enumerate(header.cells) if cell.strip()) + 1
    first_lines: dict[str, int] = {}
    is_empty = True
    for line, cells in _records(source, header):
        if not any(cells) or (cells[0].startswith(("#", "```")) and not any(cells[1:])):
            continue
        if len(cells) < width or any(cells[width:]):
            cause = f"the row has {len(cells)} cells, and the header has {width}"
            if len(cells) > width and header.separator != "|":
                cause += f"; put quotes round a value that holds {header.separator!r}"
            raise source.error(cause, line)
        row = Row({name: cells[at] for name, at in columns.items()}, source.name, line, header)
        if _CONTROL.search("".join(row.cells.values())):
            column = next(name for name, text in row.cells.items() if _CONTROL.search(text))
            raise row.error(f"`{column}` holds a control character: {quoted(row.cells[column])}")
        key = row.text(layout.key)
        if layout.column(key) == layout.key and not layout.lacks(cells):
            if list(map(squash, cells[:width])) != list(map(squash, header.cells[:width])):
                raise row.error("a second header has other columns; give each table its own file")
            continue
        if squash(key) in _TOTALS:
            raise row.error(f"{quoted(key)} looks like a row of totals; remove it")
        if layout.unique and first_lines.setdefault(key, line) != line:
            raise row.error(f"{quoted(key)} is already on line {first_lines[key]}")
        try:
            entry = layout.read(row, reading)
        except ParseError:
            raise
        except Invalid as error:
            raise row.error(error.detail) from None
        is_empty = False
        if entry:
            yield entry
    if is_empty:
        reading.warn("there are no rows below the header", source.name, header.line)


def _records(source: Source, header: Header) -> Iterator[tuple[int, list[str]]]:
    # Slurm quotes nothing, so there a quotation mark in a job's name is only a character.
    is_raw = header.separator == "|" and not header.has_quotes
    reader = csv.reader(
        islice(source.lines(), header.line, None),
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line = header.line + 1
    try:
        for cells in reader:
            yield line, [cell.replace("\u00a0", " ").strip() for cell in cells]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise source.error(f"the row's quotes or size are wrong: {error}", line) from None


def _columns(source: Source, header: Header, reading: Reading) -> dict[str, int]:
    layout = header.layout
    columns: dict[str, int] = {}
    extra = []
    for position, cell in enumerate(header.cells):
        column = layout.column(cell)
        if column in columns:
            twins = f"{quoted(header.cells[columns[column]])} and {quoted(cell)}"
            raise source.error(f"the columns {twins} mean the same", header.line)
        if column:
            columns[column] = position
        elif cell.strip():
            extra.append(cell.strip())
    absent = {squash(name): name for name in layout.optional if name not in columns}
    for cell in extra if layout.prefix else ():
        # In a table that people type, a misspelt column would quietly ask for nothing.
        if near := get_close_matches(squash(cell), absent, 1, cutoff=0.8):
            cause = f"the column {quoted(cell)} is unknown; did you mean `{absent[near[0]]}`?"
            raise source.error(cause, header.line)
    if extra:
        reading.warn(f"columns not read: {', '.join(extra)}", source.name, header.line)
    return columns


@dataclass(slots=True)
class Row:
    cells: dict[str, str]
    file: str
    line: int
    header: Header

    def error(self, cause: str) -> ParseError:
        return ParseError(cause, self.file, self.line)

    def text(self, column: str) -> str:
        if not (text := self.cells.get(column)):
            raise self.error(f"`{column}` is empty")
        return text

    def get(self, column: str, parse: Callable[[str], T]) -> T | None:
        """None for a cell that is empty, or a column that is absent."""
        text = self.cells.get(column)
        try:
            return parse(text) if text else None
        except Invalid as error:
            raise self.error(f"`{column}`: {error.detail}") from None

    def need(self, column: str, parse: Callable[[str], T]) -> T:
        if (value := self.get(column, parse)) is None:
            raise self.error(f"`{column}` is empty")
        return value

    def number(self, text: str) -> Decimal:
        """With a decimal point or comma, and marks between thousands where they leave no doubt."""
        if text.isascii() and text.isdecimal() and len(text) < 30:
            return Decimal(text)
        text = text.translate(_TYPESET)
        if grouped := _GROUPED.fullmatch(text):
            mark, more, fraction = grouped.groups()
            if mark not in ",." or more or (fraction and fraction[0] != mark):
                text = text.replace(mark, "")
            elif not fraction and (mark == "," or self.header.separator == ";"):
                plain = text.replace(mark, "")
                part = text.rstrip("0").rstrip(mark) if text.endswith("0") else f"{text}0"
                raise Invalid(f"{text} is ambiguous; write {plain}, or {part} for a fraction")
        if not _NUMBER.fullmatch(text):
            raise Invalid(f"{quoted(text)} is not a number")
        return Decimal(text.replace(",", "."))

    def amount(self, text: str) -> Decimal:
        if (number := self.number(text)) < 0:
            raise Invalid(f"{text} is negative")
        return number

    def integer(self, text: str) -> int:
        number = self.number(text)
        if number != int(number) or abs(number) >= 2**63:
            raise Invalid(f"{text} is not a whole number, or is too large")
        return int(number)
