"""Moments in a log's past, as users name them."""

import re
from typing import NamedTuple, Self

from allotd.events.errors import Invalid
from allotd.events.times import parse_time, to_datetime

_SEQ = re.compile(r"[0-9]{1,19}")
_LOST_PLUS = re.compile(r" (?=[0-9]{2}:?[0-9]{2}$)")


class AsOf(NamedTuple):
    """What was known `at` a `seq` (an int) or a time, and true at the `effective` time."""

    at: int | float | None = None
    effective: float | None = None

    @classmethod
    def parse(cls, at: str | None, effective: str | None = None) -> Self:
        known: int | float | None = None
        if at is not None:
            is_seq = _SEQ.fullmatch(at.strip())
            known = int(at) if is_seq else parse_instant("at", at, "a seq, or a time")
        return cls(known, None if effective is None else parse_instant("effective", effective))


def describe_instant(instant: float) -> str:
    return to_datetime(instant).isoformat().replace("+00:00", "Z")


def parse_instant(name: str, text: str, wanted: str = "a time") -> float:
    try:
        # In a URL, a zone's `+` that was not escaped arrives as a space.
        return parse_time(_LOST_PLUS.sub("+", text.strip())).timestamp()
    except Invalid:
        raise Invalid(
            f"`{name}` must be {wanted} with a zone, like 2027-01-05T09:30:00Z, not {text[:60]!r}"
        ) from None
