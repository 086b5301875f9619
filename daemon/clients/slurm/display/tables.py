"""The tables of Slurm's accounting commands, whose columns are chosen as in `JobName%-30`."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from typing import Generic, TypeVar

from allotd.daemon.clients.slurm.display.formats import Column, Field, Format
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted
from allotd.events.slurm.options import Options

T = TypeVar("T")


class Table(Generic[T]):
    """Each field has a width, which is negative to keep it left. Those that are `empty` are given
    as `Name` or `Name:width`. A name may have other spellings after a `|`.
    """

    def __init__(self, fields: Mapping[str, tuple[int, Callable[[T], object]]], empty: str) -> None:
        blanks = (word.partition(":") for word in empty.split())
        every = {**{name: (int(width or 10), lambda _: "") for name, _, width in blanks}, **fields}
        self._fields = {
            spelling.lower().replace(" ", ""): (names.split("|")[0], *every[names])
            for names in sorted(every, key=str.lower)
            for spelling in names.split("|")
        }
        self.names = list(dict.fromkeys(title for title, _, _ in self._fields.values()))

    def format(self, options: Options, default: str) -> Format[T]:
        names = " ".join(options.listed("format")).split() or default.split(",")
        names = self.names if [name.upper() for name in names] == ["ALL"] else names
        columns = list(map(self._column, names))
        if "parsable" in options or "parsable2" in options:
            delimiter = options.values.get("delimiter", "|")
            columns = [column._replace(width=0, suffix=delimiter) for column in columns]
            columns[-1] = columns[-1]._replace(suffix="" if "parsable2" in options else delimiter)
        return Format(columns, mark="+")

    def _column(self, text: str) -> Column[T]:
        """As in Slurm, the start of a name will do."""
        given, sign, digits = re.findall(r"(.*?)(?:%(-?)(\d{1,4}))?$", text, re.DOTALL)[0]
        key = given.lower().replace(" ", "")
        found = next(
            (
                name
                for name in (key, *self._fields)
                if name in self._fields and name.startswith(key)
            ),
            None,
        )
        if found is None or not given:
            raise Invalid(f"Invalid field requested: {quoted(text)}; see --helpformat")
        title, width, value = self._fields[found]
        width = int(sign + digits) if digits else width
        return Column(Field(title, title, value), abs(width), width > 0, " ")


def show(options: Options, form: Format[T], rows: Iterable[T]) -> None:
    rest = iter(rows)
    first = list(islice(rest, 1))  # So that a failure comes before the header.
    if "noheader" not in options:
        sys.stdout.write(form.header())
        if form.columns[0].width:
            print(*("-" * column.width for column in form.columns), "")
    sys.stdout.writelines(map(form.line, chain(first, rest)))
