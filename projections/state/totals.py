"""Running totals in internal units. A zero is never kept, so equal totals compare equal."""

from collections.abc import Iterable, Mapping
from typing import Any

Totals = dict[str, int]


def add(totals: Totals, amounts: Mapping[str, int], times: int = 1) -> None:
    for name, units in amounts.items():
        if name not in totals:
            if units and times:
                totals[name] = units * times
        elif total := totals[name] + units * times:
            totals[name] = total
        else:
            del totals[name]


def total(parts: Iterable[Mapping[str, int]]) -> Totals:
    totals: Totals = {}
    for amounts in parts:
        add(totals, amounts)
    return totals


def minus(whole: Mapping[str, int], *parts: Mapping[str, int]) -> Totals:
    totals = total([whole])
    for amounts in parts:
        add(totals, amounts, -1)
    return totals


def dominant_share(amounts: Mapping[str, float], capacity: Mapping[str, int]) -> float:
    """The largest part of the cluster that `amounts` take of any one resource."""
    share = 0.0
    for name, units in amounts.items():
        if (whole := capacity.get(name)) and units > share * whole:
            share = units / whole
    return share


def add_under(
    by_key: dict[Any, Totals], key: object, amounts: Mapping[str, int], times: int
) -> None:
    totals = by_key.setdefault(key, {})
    add(totals, amounts, times)
    if not totals:
        del by_key[key]
