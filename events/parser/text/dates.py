"""Dates as programs and spreadsheets write them, where the spelling leaves no doubt."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo

from dateutil import parser

from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

_LONGEST = 80
# The parser fills missing fields from a default. Parsing with two defaults shows whether it did.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)  # noqa: DTZ001


def local_time(text: str, zone: tzinfo | None) -> datetime:
    """Without a zone of its own, a time is in `zone`, or else in this machine's."""
    try:
        time = _parse(text)
        return (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)
    except Invalid:
        raise
    except (ValueError, ArithmeticError):
        raise Invalid(f"{quoted(text)} is not a time such as 2027-01-05 09:30:00") from None


def _parse(text: str) -> datetime:
    # The parser reads `UTC+3` backwards, as POSIX does.
    if len(text) > _LONGEST or text.isdecimal() or re.search(r"(?i)(utc|gmt|z)[+-]", text):
        raise ValueError
    with suppress(ValueError):
        return datetime.fromisoformat(text)  # The usual case, and much faster.
    # With dots the day comes first. With other separators usage differs, so both orders are tried.
    orders = bool(re.match(r"\d\d?\.", text)), not re.match(r"\d{4}", text)
    one, other = (
        parser.parse(text.upper(), default=default, dayfirst=dayfirst, tzinfos=_offset)
        for default, dayfirst in zip(_DEFAULTS, orders, strict=True)
    )
    # A year of two digits could be a day.
    if one.year != other.year or f"{one.year:04}" not in text:
        raise ValueError
    if one != other:
        if (one.month, one.day) != (other.day, other.month):
            raise ValueError
        raise Invalid(f"{quoted(text)} is ambiguous; write {other.date()} or {one.date()}")
    return one


def _offset(name: str | None, seconds: int | None) -> int | None:
    """Names such as CST stand for several zones, so only UTC and offsets are taken."""
    if name and seconds is None:
        raise ValueError
    return seconds
