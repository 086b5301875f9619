"""How Slurm writes hosts, sizes, times and generic resources."""

import math
import re
from decimal import Decimal
from itertools import pairwise, product
from typing import NamedTuple

from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.parser.errors import quoted
from allotd.events.quantities import GPU, Resources

_HOST = re.compile(r"(?:[\w.-]|\[[\d,-]+\])+", re.ASCII)
_HOSTS = re.compile(rf"{_HOST.pattern}(?:,{_HOST.pattern})*", re.ASCII)
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)(?:([KMGTP])(?:I?B)?)?", re.ASCII)
_TIME = re.compile(r"(?:(\d{1,6})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)


def count(text: str) -> int:
    """A whole number, where K, M and so on are powers of 1024."""
    match = _SIZE.fullmatch(text.upper())
    if not match or ("." in text and not match[2]):
        raise Invalid(f"{quoted(text)} is not a whole number")
    return _scaled(match[1], match[2] or " ")


def memory(text: str) -> int:
    """Bytes. A bare number is MiB."""
    if not (match := _SIZE.fullmatch(text.upper())):
        raise Invalid(f"{quoted(text)} is not a size such as 512M or 16G")
    return _scaled(match[1], match[2] or "M")


def _scaled(number: str, unit: str) -> int:
    return math.ceil(Decimal(number) * (1 << 10 * " KMGTP".index(unit)))


def seconds(text: str) -> int:
    """M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not (match := _TIME.fullmatch(text)):
        raise Invalid(f"{quoted(text)} is not a time such as 90, 1:30:00 or 2-12")
    days, *clock = match.groups()
    units = (3600, 60, 1) if days or clock[2] else (60, 1, 0)
    parts = (int(part or 0) * unit for part, unit in zip(clock, units, strict=True))
    return int(days or 0) * 86_400 + sum(parts)


def hosts(text: str) -> list[str]:
    """The names in `g[08-10,15],r[1-2]n[1-3]`. They are counted before any is made."""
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


def _ranges(text: str) -> list[tuple[range, int]]:
    spans = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise Invalid(f"{quoted(part)} is not a range of hosts such as 01-04")
        spans.append((span, len(match[1])))
    return spans


class Gres(NamedTuple):
    name: str
    type: str | None
    amount: int


def gres(text: str) -> list[Gres]:
    """The consumable ones in `gpu:t4:4(S:0,2),mps:100`. Without a count, it is 1."""
    found = []
    for item in filter(None, re.sub(r"\([^()]*\)", "", text).split(",")):
        name, *rest = item.removeprefix("gres/").removeprefix("gres:").replace("=", ":").split(":")
        if "no_consume" in rest or name.lower() == "none":
            continue
        amount = count(rest.pop()) if rest and _SIZE.fullmatch(rest[-1].upper()) else None
        if len(rest) > 1 or "" in (name, *rest) or (rest and rest[0].startswith("-")):
            raise Invalid(f"{quoted(item)} is not a generic resource such as gpu:a100:2")
        found.append(Gres(name, rest[0] if rest else None, 1 if amount is None else amount))
    return found


def tres(text: str) -> dict[str, int]:
    """`cpu`, `memory`, `gpu` and `node`. An untyped count of GPUs includes the typed ones."""
    totals: dict[str, int] = {}
    typed = 0
    for item in text.split(","):
        name, equals, value = item.strip().lower().partition("=")
        if not equals:
            raise Invalid(f"{quoted(item)} is not a name=amount such as cpu=8")
        if name == "mem":
            totals["memory"] = memory(value)
        elif name in ("cpu", "node", "gres/gpu"):
            totals[name.removeprefix("gres/")] = count(value)
        elif name.startswith("gres/gpu:"):
            typed += count(value)
    return {GPU: typed} | totals


def resources(amounts: dict[str, int]) -> Resources:
    return Resources.of({name: amount for name, amount in amounts.items() if amount})


def spread(totals: dict[str, int], nodes: int) -> list[tuple[Resources, int]]:
    """Totals shared out evenly in whole units: each share, and how many nodes have it."""
    shares = {name: divmod(total, nodes) for name, total in totals.items()}
    edges = sorted({0, nodes, *(extra for _, extra in shares.values())})
    return [
        (resources({name: n + (start < extra) for name, (n, extra) in shares.items()}), end - start)
        for start, end in pairwise(edges)
    ]
