"""Format strings: `%.9P` and `Partition:.9` of squeue and sinfo, and `Partition%9` of sacct."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from allotd.events.errors import Invalid
from allotd.events.quoting import printable, quoted

T = TypeVar("T")


class Field(NamedTuple, Generic[T]):
    """`names` are its letter, if it has one, and its long names. It sorts by `key`, or its text."""

    names: str
    title: str
    value: Callable[[T], object]
    key: Callable[[T], Any] | None = None

    def text(self, row: T) -> str:
        text = str(self.value(row))
        return text if text.isprintable() else printable(text)


class Column(NamedTuple, Generic[T]):
    """A `width` of 0 takes any length."""

    field: Field[T]
    width: int = 0
    right: bool = False
    suffix: str = ""


class Format(Generic[T]):
    """`mark` takes the place of the last character of a text that is cut."""

    def __init__(self, columns: list[Column[T]], prefix: str = "", mark: str = "") -> None:
        self.columns, self._prefix, self._mark = columns, prefix, mark

    def header(self) -> str:
        return self._joined((column.field.title for column in self.columns), "")

    def line(self, row: T) -> str:
        return self._joined((column.field.text(row) for column in self.columns), self._mark)

    def _joined(self, texts: Iterable[str], mark: str) -> str:
        parts = [self._prefix]
        for text, (_, width, right, suffix) in zip(texts, self.columns, strict=True):
            if 0 < width < len(text):
                text = text[: width - len(mark)] + mark
            parts += text.rjust(width) if right else text.ljust(width), suffix
        return "".join(parts) + "\n"


class Fields(Generic[T]):
    def __init__(self, *fields: Field[T]) -> None:
        self.all = fields
        self._named = {name: field for field in fields for name in field.names.split()}

    def __getitem__(self, name: str) -> Field[T]:
        if field := self._named.get(name if len(name) == 1 else name.lower()):
            return field
        shown = f"%{name}" if len(name) == 1 else quoted(name)
        raise Invalid(f"Invalid format specification: allotd has no field {shown}")

    def by_letters(self, text: str) -> Format[T]:
        if text.lower() == "%all":
            return Format([Column(each, suffix="|" * (each != self.all[-1])) for each in self.all])
        prefix, *parts = re.split(r"%(\.?)(\d{0,4})(.?)", text.replace("%%", "\0"), flags=re.DOTALL)
        columns = [
            Column(self[letter], int(width or 0), bool(dot), suffix.replace("\0", "%"))
            for dot, width, letter, suffix in zip(*[iter(parts)] * 4, strict=True)
        ]
        return Format(columns, prefix.replace("\0", "%"))

    def by_names(self, text: str) -> Format[T]:
        columns = []
        for item in filter(str.strip, text.split(",")):
            name, sized, rest = item.partition(":")
            dot, width, suffix = re.findall(r"(\.?)(\d{0,4})(.*)", rest, re.DOTALL)[0]
            columns.append(Column(self[name], int(width or 0) if sized else 20, bool(dot), suffix))
        return Format(columns)
