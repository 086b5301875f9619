"""Values as people type them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from allotd.daemon.clients.cli.errors import Failure
from allotd.events.errors import Invalid
from allotd.events.quantities import FEW_BYTES, Resources, scale
from allotd.events.times import Duration

_SIZE = re.compile(r"([\d.]+) ?([kmgtp])(i?)b?", re.IGNORECASE)
_UTC = re.compile(r" ?(UTC|GMT)$")

Repeated = Annotated[tuple[str, ...], Parameter(show_default=False)]
At = Annotated[
    str | None,
    Parameter(help="Show what was known then: at a seq, a time, or a while ago such as 2h."),
]
Effective = Annotated[
    str | None,
    Parameter(help="Show what was true then, by all that is known now: a time, or a while ago."),
]


def pairs(flag: str, given: Iterable[str]) -> dict[str, str]:
    """The values of a flag that is repeated, each NAME=VALUE."""
    parts = {text: text.partition("=") for text in given}
    for text, (name, equals, _) in parts.items():
        if not (name and equals):
            raise Failure(f"{flag} takes NAME=VALUE, not {text!r}")
    return {name: value for name, _, value in parts.values()}


def resources(flag: str, given: Iterable[str], **named: str | None) -> Resources:
    amounts = {name: amount for name, amount in named.items() if amount is not None}
    amounts |= pairs(flag, given)
    read = Resources.of({name: size(a) if scale(name) == 1 else a for name, a in amounts.items()})
    if 0 < read.get("memory", 0) < FEW_BYTES:
        cause = f"a memory of {amounts['memory']} is {read['memory']} bytes"
        raise Failure(cause, "Write it as 512Mi or 8Gi.")
    return read


def size(text: str) -> str:
    """`8 GiB`, `8gb` or `512m` as a quantity. Nobody means thousandths of a byte."""
    if not (match := _SIZE.fullmatch(text.strip())):
        return text
    number, power, binary = match.groups()
    return number + (f"{power.upper()}i" if binary else power.upper().replace("K", "k"))


def surroundings() -> dict[str, str]:
    """So that a command means what it does in this shell, where the node shares its files."""
    return {"PATH": os.environ.get("PATH", os.defpath), "PWD": str(Path.cwd())}


def file_pattern(pattern: str) -> str:
    """Absolute, with any % in this folder's own path kept as it is."""
    return str(Path(str(Path.cwd()).replace("%", "%%"), pattern))


def coming(text: str | None) -> str | float | None:
    """A time, or a duration from now, as an event takes it. The daemon's clock counts that."""
    if text is None:
        return None
    if not text.isdecimal() and (time := _time(text)):
        return time.isoformat()
    with suppress(Invalid):
        return _duration(text.strip().removeprefix("in ")).plain
    raise _not_a_time(text)


def moment(text: str | None) -> int | datetime | None:
    """A `seq`, or as `instant`."""
    return int(text) if text and text.isdecimal() else instant(text)


def instant(text: str | None) -> datetime | None:
    """A time, or a duration before now."""
    if text is None:
        return None
    if time := _time(text):
        return time
    if text.strip()[-1:].isalpha():  # A bare number may be meant as a year or a `seq`.
        with suppress(Invalid, OverflowError):
            return datetime.now(UTC) - timedelta(seconds=_duration(text.removesuffix("ago")))
    raise _not_a_time(text)


def _time(text: str) -> datetime | None:
    """Every flag reads a time by this. It is local unless it names a zone."""
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(_UTC.sub("Z", text.strip().upper())).astimezone()
    return None


def _duration(text: str) -> Duration:
    return Duration.of(0 if text.strip().lower() == "now" else text)


def _not_a_time(text: str) -> Failure:
    return Failure(f"{text!r} is not a time", "Write 2027-01-05T09:30Z, '2027-01-05 09:30' or 2h.")
