"""Reads YAML without implicit typing: a scalar gets its type from the field that it fills."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from allotd.events.parser.errors import ParseError
from allotd.events.parser.text.source import RECORD_CHARACTERS, Source
from allotd.events.quoting import quoted

NESTING = 64
ALIAS_CHARACTERS = 2**20
"""What aliases may add to a file, beyond ten times its own length."""

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_AS_A_SPACE = re.compile(r"(^|:|^-)\xa0")
_NO_BREAK = "the file holds no-break spaces, as a web page does; make them plain spaces"
_TAGS = frozenset({None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq"))})


class Bare(str):
    """A scalar without quotes: text, a number or a truth value, as its field needs."""

    __slots__ = ()


class Map(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str, int]


class List(list[Any]):
    __slots__ = ("lines",)
    lines: dict[int, int]


class Found(NamedTuple):
    """A value at the top of a file, or in a list there. `within` is what holds its `items`."""

    value: Any
    line: int
    within: dict[str, Any] | None = None
    json: str | None = None


def follow_yaml(source: Source, reject: Callable[[ParseError], None]) -> Iterator[Found]:
    """Each document is read by itself, so that a fault in one spares the rest."""
    for line, text in _documents(source):
        try:
            yield from read_yaml(Source.of(text, source.name), line)
        except ParseError as error:
            reject(error)


def _documents(source: Source) -> Iterator[tuple[int, str]]:
    """kubectl writes `---` only when the next event comes, but `type` is an event's last key."""
    first, lines, size = 1, list[str](), 0
    for line, text in enumerate(source.lines(), start=1):
        is_between = text.rstrip() == "---"
        if not is_between:
            lines.append(text)
            size += len(text)
        if size > RECORD_CHARACTERS:
            raise source.error(f"one record is over {RECORD_CHARACTERS:,} characters", first)
        if is_between or (lines[0] == "object:\n" and text.startswith("type: ")):
            yield first, "".join(lines)
            first, lines, size = line + 1, [], 0
    yield first, "".join(lines)


def read_yaml(source: Source, first_line: int = 1) -> Iterator[Found]:
    try:
        yield from _Reader(source, first_line).documents()
    except yaml.MarkedYAMLError as error:
        if source.has_no_break_space:
            error.problem = f"{error.problem} ({_NO_BREAK})"
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if "cannot start any token" in cause or "tab character" in cause:
            cause += " (indent with spaces, not tabs, and quote text that starts with % @ or `)"
        line = mark.line + first_line if mark else None
        raise source.error(f"not valid YAML: {cause}", line) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise source.error(f"not valid YAML: {str(error).splitlines()[0]}") from None


class _Reader:
    """Builds values from PyYAML's events.

    PyYAML's own composer holds a whole document, which for `kubectl get` can be gigabytes. It
    also sets no bound on depth or on aliases, and lets a repeated key pass.
    """

    def __init__(self, source: Source, first_line: int) -> None:
        self._source, self._first_line = source, first_line
        self._next = _Loader(source).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._aliased = 0
        self._deepest = 0
        self._record_start = 0

    def documents(self) -> Iterator[Found]:
        while type(event := self._next()) is not yaml.StreamEndEvent:
            if type(event) is not yaml.DocumentStartEvent:
                continue
            self._anchors.clear()
            event = self._next()
            self._record_start = event.start_mark.index
            if type(event) is yaml.SequenceStartEvent:
                yield from self._items(None)
            elif type(event) is yaml.MappingStartEvent:
                top = Map()
                yield from self._fill(top, 0)
                yield Found(top, self._line(event))
            elif (value := self._value(event, 0)) is not None:
                yield Found(value, self._line(event))

    def _items(self, within: Map | None) -> Iterator[Found]:
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            self._record_start = event.start_mark.index
            yield Found(self._value(event, 1), self._line(event), within)

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.tag not in _TAGS:
            raise self._error(f"the tag {quoted(event.tag)} is not supported", event)
        if event.anchor is not None:
            return self._anchored(event, depth)
        if kind is yaml.ScalarEvent:
            if event.style or event.tag:
                return event.value
            self._check_spaces(event)
            return None if event.value in _NULLS else Bare(event.value)
        self._reach(depth + 1, event)
        if kind is yaml.MappingStartEvent:
            mapping = Map()
            next(self._fill(mapping, depth + 1), None)
            return mapping
        items = List()
        items.lines = {}
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            self._check_length(event)
            items.lines[len(items)] = self._line(event)
            items.append(self._value(event, depth + 1))
        return items

    def _fill(self, mapping: Map, depth: int) -> Iterator[Found]:
        """Only the `items` at the top of a document are handed out, rather than kept."""
        mapping.lines = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise self._error("a key must be plain text; quote what starts with { or [", event)
            self._check_length(event)
            self._check_spaces(event)
            key = event.value
            if key in mapping.lines:
                first = mapping.lines[key]
                raise self._error(f"the key {quoted(key)} is already set on line {first}", event)
            mapping.lines[key] = self._line(event)
            start = self._next()
            if key == "<<" and not event.style:
                self._merge(mapping, self._value(start, depth), event)
            elif depth == 0 and key == "items" and type(start) is yaml.SequenceStartEvent:
                yield from self._items(mapping)
                mapping[key] = []
            else:
                mapping[key] = self._value(start, depth)

    def _merge(self, mapping: Map, merged: Any, event: Any) -> None:
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._error("`<<` merges only maps", event)
            for key, value in other.items():
                mapping.setdefault(key, value)

    def _anchored(self, event: Any, depth: int) -> Any:
        name, event.anchor = event.anchor, None
        aliased, deepest, self._deepest = self._aliased, self._deepest, depth
        value = self._value(event, depth)
        self._anchors[name] = (value, _size(value), self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        self._spend(self._aliased - aliased, event)  # measuring walked through those aliases again
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(f"the alias *{event.anchor} has no finished anchor above it", event)
        value, size, height = self._anchors[event.anchor]
        self._reach(depth + height, event)
        self._spend(size, event)
        return value

    def _spend(self, characters: int, event: Any) -> None:
        self._aliased += characters
        if self._aliased > ALIAS_CHARACTERS + 10 * event.start_mark.index:
            raise self._error("aliases make this file many times larger than it is written", event)

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > NESTING:
                raise self._error(f"nesting is deeper than the limit of {NESTING}", event)

    def _check_length(self, event: Any) -> None:
        if event.start_mark.index - self._record_start > RECORD_CHARACTERS:
            raise self._error(f"one record is over {RECORD_CHARACTERS:,} characters", event)

    def _check_spaces(self, event: Any) -> None:
        if "\xa0" in event.value and not event.style and _AS_A_SPACE.search(event.value):
            raise self._error(f"{quoted(event.value)}: {_NO_BREAK}", event)

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + self._first_line

    def _error(self, cause: str, event: Any) -> ParseError:
        return self._source.error(cause, self._line(event))


def _size(value: Any) -> int:
    if isinstance(value, dict):
        return 2 + sum(len(key) + _size(inner) for key, inner in value.items())
    if isinstance(value, list):
        return 2 + sum(map(_size, value))
    return 2 + len(value or "")
