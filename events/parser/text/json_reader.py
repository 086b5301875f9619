"""JSON values one after another, read as they arrive. A list is never held whole."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from allotd.events.parser.errors import ParseError
from allotd.events.parser.text.source import RECORD_CHARACTERS, Source
from allotd.events.parser.text.yaml_reader import Found
from allotd.events.quoting import quoted

_SPACE = re.compile(r"[ \t\n]*")
_LAST_COMMA = re.compile(r",\s*([]}])\Z")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_json(source: Source, reject: Callable[[ParseError], None]) -> Iterator[Found]:
    """If `reject` returns, reading goes on at the next line that starts an object."""
    reader = _Reader(source)
    while reader.look():
        try:
            yield from reader.top()
        except _Malformed as error:
            reject(source.error(*error.args))
            reader.skip_to_next_object()


class _Malformed(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} is set twice in one object")
    return mapping


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


_decode = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_constant=_no_constant
).raw_decode


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._text = ""
        self._at = 0
        self._line = 1

    def look(self) -> str:
        """The next character that is not blank, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def top(self) -> Iterator[Found]:
        if self.look() == "[":
            yield from self._items(None)
            return
        line, top, members = self._line, dict[str, Any](), []
        for _ in self._members("{", "}"):
            if self.look() != '"':
                raise self._expected("a key in double quotes")
            key, key_text = self._value()
            if key in top:
                raise _Malformed(f"the key {quoted(key)} is set twice in one object", self._line)
            self._take(":")
            start = self.look(), self._line
            if key == "items" and start[0] == "[":
                yield from self._items(top)
                top[key] = []
            else:
                top[key], text = self._value()
                members.append((start[1], f"{key_text}: {text}"))
        yield Found(top, line, None, _lay_out(members, line))

    def skip_to_next_object(self) -> None:
        if self._text.startswith("{", self._at) and self._text[self._at - 1 : self._at] == "\n":
            return
        while (end := self._text.find("\n{", self._at)) < 0:
            self._advance(max(self._at, len(self._text) - 1))
            if not self._more():
                self._advance(len(self._text))
                return
        self._advance(end + 1)

    def _items(self, within: dict[str, Any] | None) -> Iterator[Found]:
        for _ in self._members("[", "]"):
            line = self._line
            value, text = self._value()
            yield Found(value, line, within, text)

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.look() != closing:
            yield
            while self.look() == ",":
                self._take(",")
                line = self._line
                if self.look() == closing:
                    raise _Malformed(f"not valid JSON: remove the comma before `{closing}`", line)
                yield
        if self.look() != closing:
            raise self._expected(f"`,` or `{closing}`")
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.look() != mark:
            raise self._expected(f"`{mark}`")
        self._at += 1

    def _value(self) -> tuple[Any, str]:
        while True:
            try:
                value, end = _decode(self._text, self._at)
                # A number may go on in the next piece.
                if type(value) in (int, float) and len(self._text) - end < 3 and self._more():
                    continue
                text = self._text[self._at : end]
                if "\\u" in text and _SURROGATE.search(text):
                    json.dumps(value, ensure_ascii=False).encode()
            except json.JSONDecodeError as error:
                # No token spans lines, so an error on a complete line can't be due to missing text.
                if self._text.find("\n", error.pos) < 0 and self._more():
                    continue
                line = self._line + self._text.count("\n", self._at, error.pos)
                cause = "it ends too soon" if error.pos >= len(self._text) else error.msg.lower()
                if comma := _LAST_COMMA.search(self._text, self._at, error.pos + 1):
                    line = self._line + self._text.count("\n", self._at, comma.start())
                    cause = f"remove the comma before `{comma[1]}`"
                raise _Malformed(f"not valid JSON: {cause.removesuffix(' at')}", line) from None
            except RecursionError:
                raise _Malformed("the JSON is nested too deeply", self._line) from None
            except UnicodeEncodeError:
                raise _Malformed("a \\u escape is half of a character", self._line) from None
            except ValueError as error:
                raise _Malformed(f"not valid JSON: {error}", self._line) from None
            self._advance(end)
            return value, text

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _more(self) -> bool:
        if len(self._text) - self._at > RECORD_CHARACTERS:
            raise _Malformed(f"one record is over {RECORD_CHARACTERS:,} characters", self._line)
        if piece := self._source.read():
            kept = max(self._at - 1, 0)
            self._text, self._at = self._text[kept:] + piece, self._at - kept
        return bool(piece)

    def _expected(self, what: str) -> _Malformed:
        found = quoted(self.look()) if self.look() else "the end"
        return _Malformed(f"not valid JSON: expected {what}, and found {found}", self._line)


def _lay_out(members: list[tuple[int, str]], line: int) -> str:
    """An object's text again, each member on its own line, so that a fault can be found in it."""
    pieces = []
    for start, text in members:
        pieces.append("\n" * (start - line) + text)
        line = start + text.count("\n")
    return f"{{{','.join(pieces)}}}"
