"""The lines of Slurm's config files: `Key=value` pairs, with comments and continuations."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

_PAIR = re.compile(r'\s*+(\w++)\s*+[+-]?=(?:\s*+(?!\w+\s*=))?("[^"]*"|[^\s"]*)')
_COMMENT = re.compile(r"(?<!\\)#.*")


class BadLine(Invalid):
    def __init__(self, cause: str, line: int) -> None:
        super().__init__(cause)
        self.line = line


def joined(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line that says something, with those that continue it, and the number of the last."""
    parts: list[str] = []
    for number, line in enumerate(chain(lines, [""]), start=1):
        text = _COMMENT.sub("", line).rstrip()
        parts.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number, whole
            parts = []


def settings_in(text: str, line: int, kind: str) -> list[tuple[str, str]]:
    found, position = [], 0
    while match := _PAIR.match(text, position):
        found.append((match[1], match[2].strip('"')))
        position = match.end()
    if rest := text[position:].strip():
        raise BadLine(f"{quoted(rest)} is no part of a {kind}", line)
    return found
