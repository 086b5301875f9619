"""Durations and instants. Inside, an instant is seconds since 1970, exact to the microsecond."""

import math
import re
from datetime import UTC, datetime
from typing import Annotated, Self

import msgspec

from allotd.events import limits
from allotd.events.errors import Invalid

Time = Annotated[datetime, msgspec.Meta(tz=True)]

TICK = 1e-6
TICKS = 2 * TICK
"""The leeway between two instants that were each rounded."""
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"
_PART = re.compile(rf"({_NUMBER}) ?(ms|s|m|h|d|w) ?", re.ASCII)
_DURATION = re.compile(rf"(?:{_PART.pattern}){{1,6}}", re.ASCII)
_SECONDS_LEFT_OUT = re.compile(r"(?<=[Tt ]\d\d:\d\d)(?=[Zz+-])", re.ASCII)


def to_datetime(instant: float) -> datetime:
    return datetime.fromtimestamp(instant, UTC)


def parse_time(text: str) -> datetime:
    """RFC 3339, where the seconds may be left out."""
    try:
        time: datetime = msgspec.convert(_SECONDS_LEFT_OUT.sub(":00", text), Time)
    except msgspec.ValidationError:
        raise Invalid(
            f"{text[:60]!r} is not a time with a zone, like 2027-01-05T09:30:00Z"
        ) from None
    return time


class Duration(float):
    """Seconds, where `never` is infinite."""

    __slots__ = ()

    @classmethod
    def of(cls, value: object) -> Self:
        """Read seconds, or a string such as `90s`, `5m`, `1h30m` or `never`."""
        text = value.strip().lower() if isinstance(value, str) else ""
        if text == "never" or value is NEVER:
            return cls(math.inf)
        if isinstance(value, int | float) and not isinstance(value, bool):
            seconds = value
        elif re.fullmatch(_NUMBER, text, re.ASCII):
            seconds = float(text)
        elif _DURATION.fullmatch(text):
            seconds = sum(float(size) * _UNIT_SECONDS[unit] for size, unit in _PART.findall(text))
        else:
            raise Invalid(f"{repr(value)[:60]} is not a duration such as 90s, 5m, 2h or never")
        if not 0 <= seconds <= limits.DURATION_SECONDS:
            raise Invalid(f"the duration {str(value)[:60]} is negative or over 100 years")
        return cls(seconds)

    @property
    def plain(self) -> float | str:
        """The form that goes into JSON."""
        if self == math.inf:
            return "never"
        return int(self) if self.is_integer() else float(self)


NEVER = Duration(math.inf)


def describe_duration(seconds: float) -> str:
    """A duration for people to read, in its two largest units: `1h 30m`."""
    if seconds == math.inf:
        return "never"
    if seconds < 60:
        return f"{round(seconds, 2):g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    parts = [(day, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    first = next(position for position, (size, _) in enumerate(parts) if size)
    return " ".join(f"{size}{unit}" for size, unit in parts[first : first + 2] if size)


class Deadline:
    """A moment, given as a time or as a duration from the event that carries it."""

    __slots__ = ("given",)

    def __init__(self, given: object) -> None:
        is_time = isinstance(given, datetime) or (isinstance(given, str) and ":" in given)
        self.given = parse_time(str(given)) if is_time else Duration.of(given)

    def instant(self, start: float) -> float:
        return start + self.given if isinstance(self.given, Duration) else self.given.timestamp()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Deadline) and self.given == other.given
