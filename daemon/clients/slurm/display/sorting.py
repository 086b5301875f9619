"""Sorts a listing of any length in bounded memory."""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, TypeVar

from allotd.daemon.clients.slurm.display.formats import Fields

T = TypeVar("T")
Keyed = tuple[Any, str]

_LINES_IN_MEMORY = 10_000
_LINES_IN_A_BLOCK = 100


def sort_key(fields: Fields[T], order: str) -> Callable[[T], list[Any]]:
    """From letters such as `P,t,-p`, where a minus reverses."""
    parts = [(fields[letter], sign == "-") for sign, letter in re.findall(r"([+-]?)(\w)", order)]

    def key(row: T) -> list[Any]:
        found = [((field.key or field.value)(row), reverse) for field, reverse in parts]
        return [_reversed(value) if reverse else value for value, reverse in found]

    return key


def _reversed(value: Any) -> Any:
    if isinstance(value, str):
        return [*(-ord(character) for character in value), 1]
    return tuple(map(_reversed, value)) if isinstance(value, tuple) else -value


def in_order(lines: Iterable[Keyed]) -> Iterator[str]:
    """Lines with equal keys keep their order."""
    source = iter(lines)
    with ExitStack() as files:
        runs: list[Iterable[Keyed]] = []
        while len(run := sorted(islice(source, _LINES_IN_MEMORY), key=_key)) == _LINES_IN_MEMORY:
            runs.append(_spilled(run, files))
        yield from (line for _, line in heapq.merge(*runs, run, key=_key))


def _key(line: Keyed) -> Any:
    return line[0]


def _spilled(run: list[Keyed], files: ExitStack) -> Iterator[Keyed]:
    # Imported late: few listings are this long, and the rest finish a tenth sooner.
    import pickle
    import tempfile

    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    starts = range(0, len(run), _LINES_IN_A_BLOCK)
    for start in starts:
        pickle.dump(run[start : start + _LINES_IN_A_BLOCK], file)
    file.seek(0)
    return (line for _ in starts for line in pickle.load(file))
