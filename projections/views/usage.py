"""Usage as rows of a spreadsheet."""

import re
from collections.abc import Sequence
from csv import QUOTE_NONNUMERIC, writer
from datetime import datetime
from typing import TextIO

from msgspec import UNSET, UnsetType

from allotd.events.as_of import describe_instant
from allotd.projections.history.usage import Hours, UsageView

_FIELDS = Hours.__struct_fields__
_DATE = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]*\d[-/., \d]*$"
# A spreadsheet takes the rest for a formula, a number, a truth value or a date.
_PLAIN_TEXT = re.compile(rf"(?!(?:true|false)$|{_DATE})[^\W\d]", re.IGNORECASE)


def write_csv(view: UsageView, file: TextIO) -> None:
    names, period = names_in(view), [exact(view.since), exact(view.until), view.seq]
    rows = writer(file, quoting=QUOTE_NONNUMERIC, lineterminator="\n")
    parts = (f"{part}_{field}" for part in ("idle", "lost") for field in _FIELDS)
    rows.writerow([*names, *_FIELDS, "since", "until", "seq", *parts])
    for row in view.items:
        texts = (as_text(row.name(name)) for name in names)
        rows.writerow([*texts, *numbers(row), *period, *numbers(row.idle), *numbers(row.lost)])


def as_text(name: str | None) -> str:
    """A name that no spreadsheet will compute or convert. A leading `'` is always this one."""
    return "" if name is None else name if _PLAIN_TEXT.match(name) else f"'{name}"


def names_in(view: UsageView) -> Sequence[str]:
    return [*dict.fromkeys(("queue", "user", *view.by))] if "job" in view.by else view.by


def numbers(hours: Hours | UnsetType) -> list[float]:
    return [0.0 if hours is UNSET else getattr(hours, field) for field in _FIELDS]


def exact(time: datetime | None) -> str:
    return describe_instant(time.timestamp()) if time else ""
