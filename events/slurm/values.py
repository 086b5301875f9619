"""How Slurm writes sizes, times, arrays and generic resources."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.indices import Indices
from allotd.events.quoting import quoted

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)(?:([KMGTP])(?:I?B)?)?", re.ASCII)
_TIME = re.compile(r"(?:(\d{1,6})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_ARRAY_PART = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)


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
    whole, _, decimals = number.partition(".")
    scaled: int = -(-(int(whole + decimals) << 10 * " KMGTP".index(unit)) // 10 ** len(decimals))
    return scaled


def seconds(text: str) -> int:
    """M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not (match := _TIME.fullmatch(text)):
        raise Invalid(f"{quoted(text)} is not a time such as 90, 1:30:00 or 2-12")
    days, *clock = match.groups()
    units = (3600, 60, 1) if days or clock[2] else (60, 1, 0)
    parts = (int(part or 0) * unit for part, unit in zip(clock, units, strict=True))
    return int(days or 0) * 86_400 + sum(parts)


def positive(text: str) -> int:
    if not 0 < (number := count(text)) <= limits.JOB_TASKS:
        raise Invalid(f"{text} is not from 1 to {limits.JOB_TASKS:,}")
    return number


def time_limit(text: str) -> int | str:
    """Slurm rounds up to minutes, and takes 0 for no limit."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1") or not (given := seconds(text)):
        return "never"
    return math.ceil(given / 60) * 60


def nice(text: str) -> int:
    return -count(text[1:]) if text.startswith("-") else count(text or "100")


def array(text: str, most: int = limits.JOB_TASKS) -> tuple[Indices, int]:
    """The indices, and how many may run at once, where 0 is all."""
    listed, _, at_once = text.replace("[", "", 1).replace("]", "", 1).partition("%")
    ranges, size = [], 0
    for part in dict.fromkeys(listed.split(",")):
        match = _ARRAY_PART.fullmatch(part)
        some = match and range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        if not some:
            raise Invalid(f"{quoted(part)} is not an index, or a range such as 1-9 or 1-9:4")
        if (size := size + len(some)) > most:
            raise Invalid(f"an array has at most {most:,} tasks")
        ranges.append(some)
    return Indices.union(ranges), count(at_once) if "%" in text else 0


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


def gpus(text: str) -> list[Gres]:
    found = gres(",".join(f"gpu:{item}" for item in text.split(",")))
    if not text[-1:].isdecimal():
        raise Invalid("expected a number of GPUs, as in 2 or a100:2")
    return found


def appends(text: str) -> bool:
    """Whether a value of `--open-mode` means to append."""
    if not text or not any(mode.startswith(text.lower()) for mode in ("append", "truncate")):
        raise Invalid(f"{quoted(text)} is neither append nor truncate")
    return text[0] in "aA"


def gpus_in(resources: Iterable[Gres]) -> int:
    return sum(each.amount for each in resources if each.name == "gpu")


def span(text: str) -> tuple[int, int]:
    """The least and the most, from `2` or `2-4`."""
    least, _, most = text.partition("-")
    found = positive(least), positive(most or least)
    if found[0] > found[1]:
        raise Invalid(f"the range {text} is empty")
    return found
