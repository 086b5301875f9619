"""Times, as Slurm's commands read and print them. They are local."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count

from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
_CLOCKS = {"midnight": "0:00", "elevenses": "11:00", "noon": "12:00", "fika": "15:00"}
_CLOCKS |= {"teatime": "16:00"}
_RELATIVE = re.compile(r"now(?:([+-]\d{1,9})([a-z]*))?")
_CLOCK = re.compile(r"(?:^|[ t-])(\d\d?)(?=:| ?[ap]m)(?::(\d\d))?(?::(\d\d))? ?([ap]m)?$")
_DATES = "%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y"


def read_instant(text: str, now: float, *, ahead: bool) -> float:
    """A time of day without a date is the next one if `ahead`, and otherwise today's."""
    given = _CLOCKS.get(text.lower(), text.lower().strip())
    if relative := _RELATIVE.fullmatch(given):
        for unit, seconds in _UNITS.items():
            if unit.startswith(relative[2] or "s"):
                return now + int(relative[1] or 0) * seconds
    with suppress(ValueError, OverflowError):
        clock = _CLOCK.search(given)
        date = given[: clock.start()] if clock else given
        moment = _day(date, datetime.fromtimestamp(now, UTC).astimezone())
        if clock:
            hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
            hour = hour % 12 + 12 * (clock[4] == "pm") if clock[4] else hour
            moment = moment.replace(hour=hour, minute=minute, second=second)
            moment += timedelta(days=ahead and not date and moment.timestamp() < now)
        if given:
            return moment.timestamp()
    raise Invalid(f"{quoted(text)} is not a time such as 16:00, 2026-01-20T12:34 or now+1hour")


def _day(text: str, now: datetime) -> datetime:
    """Its midnight, without a zone, so that it takes the offset of that day."""
    if text in ("", "today", "tomorrow"):
        return datetime.combine(
            now.date() + timedelta(days=text == "tomorrow"), datetime.min.time()
        )
    if short := re.fullmatch(r"(\d\d?)[/.]?(\d\d)", text):
        text = f"{now.year}-{short[1]}-{short[2]}"
    for form in _DATES:
        with suppress(ValueError):
            return datetime.strptime(text, form)  # noqa: DTZ007
    raise ValueError(text)


def to_api(instant: float) -> str:
    return datetime.fromtimestamp(max(instant, 0), UTC).isoformat()


def from_api(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def stamp(instant: float | None, missing: str = "Unknown") -> str:
    if instant is None:
        return missing
    form = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(form if "%" in form else "%Y-%m-%dT%H:%M:%S", time.localtime(instant))


def duration(seconds: float, *, short: bool = False) -> str:
    """As `1-02:03:04`. A `short` one leaves out leading zeros."""
    if math.isinf(seconds):
        return "UNLIMITED"
    minutes, second = divmod(max(int(seconds), 0), 60)
    days, hour, minute = minutes // 1440, minutes // 60 % 24, minutes % 60
    if days or not short:
        return f"{days}-" * bool(days) + f"{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def pauses() -> Iterator[float]:
    """Between looks at something that may happen at once, or days from now."""
    return (min(0.01 * 1.4 ** min(turn, 20), 1) for turn in count())
