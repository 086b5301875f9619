"""Running totals in internal units. A zero is never kept, so equal totals compare equal."""

from collections.abc import Iterable, Mapping

Tally = dict[str, int]


def add(tally: Tally, amounts: Mapping[str, int], times: int = 1) -> None:
    for name, units in amounts.items():
        if total := tally.get(name, 0) + units * times:
            tally[name] = total
        else:
            tally.pop(name, None)


def total(parts: Iterable[Mapping[str, int]]) -> Tally:
    tally: Tally = {}
    for amounts in parts:
        add(tally, amounts)
    return tally


def minus(whole: Mapping[str, int], *parts: Mapping[str, int]) -> Tally:
    tally = total([whole])
    for amounts in parts:
        add(tally, amounts, -1)
    return tally


def dominant_share(amounts: Mapping[str, float], capacity: Mapping[str, int]) -> float:
    """The largest part of the cluster that `amounts` take of any one resource."""
    share = 0.0
    for name, units in amounts.items():
        if (whole := capacity.get(name)) and units > share * whole:
            share = units / whole
    return share
