"""YAML without its surprises: no scalar is given a type until the field that it fills is known."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from allotd.events.parser.errors import ParseError, quoted
from allotd.events.parser.source import RECORD_CHARACTERS, Source

NESTING = 64
ALIAS_CHARACTERS = 2**20
"""What aliases may add to a file, beyond ten times its own length."""

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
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


def read_yaml(source: Source) -> Iterator[Found]:
    try:
        yield from _Reader(source).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if "cannot start any token" in cause or "tab character" in cause:
            cause += " (indent with spaces, not tabs, and quote text that starts with % @ or `)"
        raise source.error(f"not valid YAML: {cause}", mark.line + 1 if mark else None) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise source.error(f"not valid YAML: {str(error).splitlines()[0]}") from None


class _Reader:
    """Builds values from the parser's events, so that depth and aliases are bounded as it goes."""

    def __init__(self, source: Source) -> None:
        self._source = source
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
                yield Found(top, _line(event))
            elif (value := self._value(event, 0)) is not None:
                yield Found(value, _line(event))

    def _items(self, within: Map | None) -> Iterator[Found]:
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            self._record_start = event.start_mark.index
            yield Found(self._value(event, 1), _line(event), within)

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
            items.lines[len(items)] = _line(event)
            items.append(self._value(event, depth + 1))
        return items

    def _fill(self, mapping: Map, depth: int) -> Iterator[Found]:
        """Only the `items` at the top of a document are handed out, rather than kept."""
        mapping.lines = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise self._error("a key must be plain text; quote what starts with { or [", event)
            self._check_length(event)
            key = event.value
            if key in mapping.lines:
                first = mapping.lines[key]
                raise self._error(f"the key {quoted(key)} is already set on line {first}", event)
            mapping.lines[key] = _line(event)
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

    def _error(self, cause: str, event: Any) -> ParseError:
        return self._source.error(cause, _line(event))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _size(value: Any) -> int:
    if isinstance(value, dict):
        return 2 + sum(len(key) + _size(inner) for key, inner in value.items())
    if isinstance(value, list):
        return 2 + sum(map(_size, value))
    return 2 + len(value or "")
