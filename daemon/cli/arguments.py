"""Values as people type them."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

from cyclopts import Parameter

from allotd.daemon.cli.errors import Failure
from allotd.events.errors import Invalid
from allotd.events.quantities import Resources
from allotd.events.times import Duration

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
    return Resources.of({**amounts, **pairs(flag, given)})


def moment(text: str | None) -> int | datetime | None:
    """A `seq`, or as `instant`."""
    return int(text) if text and text.isdecimal() else instant(text)


def instant(text: str | None) -> datetime | None:
    """A time, which is local unless it names a zone, or a duration before now."""
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    if text.strip()[-1:].isalpha():  # A bare number may be meant as a year or a `seq`.
        with suppress(Invalid, OverflowError):
            return datetime.now(UTC) - timedelta(seconds=Duration.of(text.removesuffix("ago")))
    raise Failure(f"{text!r} is not a time", "Write 2027-01-05T09:30Z, '2027-01-05 09:30' or 2h.")
