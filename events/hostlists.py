"""Lists of hosts, written as `g[08-10,15],r[1-2]n[1-3]`."""

import math
import re
from collections.abc import Iterable
from itertools import groupby, product

from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

_HOST = re.compile(r"(?:[\w.-]|\[[\d,-]+\])+", re.ASCII)
_HOSTS = re.compile(rf"{_HOST.pattern}(?:,{_HOST.pattern})*", re.ASCII)
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)
_NUMBERED = re.compile(r"(.*?)(\d{1,18})?", re.ASCII | re.DOTALL)


def expand(text: str) -> list[str]:
    """The names are counted before any is made."""
    if not _HOSTS.fullmatch(text):
        raise Invalid(f"{quoted(text)} is not a list of hosts such as g[01-04],h1")
    patterns = [re.split(r"\[(.*?)\]", host) for host in _HOST.findall(text)]
    if any(len(pieces) > 17 or sum(map(len, pieces[::2])) > 255 for pieces in patterns):
        raise Invalid(f"a host's name in {quoted(text)} is too long")
    ranges = [[_ranges(inner) for inner in pieces[1::2]] for pieces in patterns]
    total = sum(math.prod(sum(len(r) for r, _ in group) for group in groups) for groups in ranges)
    if total > limits.JOB_TASKS:
        raise Invalid(f"{quoted(text)} names {total:,} hosts; the limit is {limits.JOB_TASKS:,}")
    names = []
    for pieces, groups in zip(patterns, ranges, strict=True):
        numbers = [[f"{n:0{width}}" for span, width in group for n in span] for group in groups]
        names += ["{}".join(pieces[::2]).format(*chosen) for chosen in product(*numbers)]
    return names


def compress(names: Iterable[str]) -> str:
    """The names keep their order."""
    split = (match.groups() for match in map(_NUMBERED.fullmatch, names) if match)
    parts = []
    for (prefix, numbered), alike in groupby(split, lambda name: (name[0], bool(name[1]))):
        numbers = [number or "" for _, number in alike]
        if numbered and len(numbers) > 1:
            parts.append(f"{prefix}[{ranges(numbers)}]")
        else:
            parts += [prefix + number for number in numbers]
    return ",".join(parts)


def ranges(numbers: Iterable[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def natural(name: str) -> list[tuple[int, str]]:
    """A key by which `n9` comes before `n10`."""
    pieces = re.split("([0-9]+)", name)
    return [(len(piece) * (position % 2), piece) for position, piece in enumerate(pieces)]


def _ranges(text: str) -> list[tuple[range, int]]:
    spans = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise Invalid(f"{quoted(part)} is not a range of hosts such as 01-04")
        spans.append((span, len(match[1])))
    return spans


def count(text: str) -> int:
    """A text that is no host list, which anyone may have written, names none."""
    try:
        return len(expand(text))
    except Invalid:
        return 0
