"""Amounts and lists in sentences, kept short however large they are."""

import heapq
from collections.abc import Collection, Mapping

from allotd.events.commands import Dependency
from allotd.events.quantities import describe
from allotd.projections.state.quotas import Breach

_NAMED = 8
_NAME_CHARACTERS = 80


def size(amounts: Mapping[str, int]) -> str:
    parts = [describe(name, units) for name, units in amounts.items() if units]
    return _abridged(parts[:_NAMED], len(parts), ", ") or "no size"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Collection[str], separator: str = ", ") -> str:
    """The first few in order, so that a message stays short however many there are."""
    first = heapq.nsmallest(_NAMED, names)
    cut = [n if len(n) <= _NAME_CHARACTERS else f"{n[:_NAME_CHARACTERS]}..." for n in first]
    return _abridged(cut, len(names), separator)


def _abridged(first: list[str], total: int, separator: str) -> str:
    more = f" and {total - len(first):,} more" if total > len(first) else ""
    return separator.join(first) + more


AWAITED: dict[Dependency, str] = {
    "after": "succeed",
    "after_any": "end",
    "after_failed": "fail",
    "after_started": "start",
}


def describe_breach(breach: Breach) -> str:
    """It counts what waits ahead too, since that will have its turn first."""
    most, wanted = (describe(breach.resource, n) for n in (breach.limit, breach.wanted))
    quota = breach.quota
    return (
        f"Queue {quota.queue} has a {quota.TITLE} of {most}. With what runs and what waits ahead, "
        f"that leaves no room for {wanted}."
    )
