"""Dates as programs and spreadsheets write them, where the spelling leaves no doubt."""

import re
from datetime import UTC, date, datetime, tzinfo

from allotd.events.errors import Invalid
from allotd.events.parser.errors import quoted

_FULL_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {
    spelling: number for number, name in enumerate(_FULL_NAMES, 1) for spelling in (name, name[:3])
} | {"sept": 9}
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_SPELLINGS = [
    re.compile(rf"{spelling}(?:(?:t|,? +)(?P<clock>.+))?", re.ASCII)
    for spelling in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<day>\d\d?)(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<year>\d{4})",
        rf"(?P<day>\d\d?)[- ]{_NAME}[- ](?P<year>\d{{4}})",
        rf"{_NAME} (?P<day>\d\d?),? (?P<year>\d{{4}})",
    )
]
_CLOCK = re.compile(r"(\d\d?)(:[\d:.,]+?)(?: ?([ap])m)? ?(z|utc|[+-][\d:]+)?", re.ASCII)


def local_time(text: str, zone: tzinfo | None) -> datetime:
    """Without a zone of its own, a time is in `zone`, or else in this machine's."""
    matches = (spelling.fullmatch(text.lower()) for spelling in _SPELLINGS)
    try:
        if not (match := next(filter(None, matches), None)):
            raise ValueError
        time = datetime.fromisoformat(f"{_date(match)}T{_clock(match['clock'] or '0:00')}")
        return (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)
    except Invalid:
        raise
    except (ValueError, OverflowError):
        raise Invalid(f"{quoted(text)} is not a time such as 2027-01-05 09:30:00") from None


def _date(match: re.Match[str]) -> date:
    year, day, name = int(match["year"]), int(match["day"]), match["month"]
    month = _MONTHS.get(name) or int(name)
    # With dots the day comes first. With other marks, custom differs.
    if match.groupdict().get("mark") in ("/", "-"):
        if month > 12:
            day, month = month, day
        elif day <= 12 and day != month:
            either = f"{date(year, month, day)} or {date(year, day, month)}"
            raise Invalid(f"{quoted(match[0])} is ambiguous; write {either}")
    return date(year, month, day)


def _clock(text: str) -> str:
    match = _CLOCK.fullmatch(text)
    if not match or (match[3] and not 1 <= int(match[1]) <= 12):
        raise ValueError
    hour = int(match[1]) % 12 + 12 * (match[3] == "p") if match[3] else int(match[1])
    return f"{hour:02}{match[2]}{'Z' if match[4] in ('z', 'utc') else match[4] or ''}"
