"""Prefix sums that give the load at or above a priority without a pass over all priorities."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping

from allotd.projections.state.totals import Totals

ByPriority = Mapping[int, Totals]


class PrioritySums:
    """Sums of a load by priority. They are a snapshot, so pass later additions to `add`."""

    def __init__(self, by_priority: ByPriority) -> None:
        # Later additions are few. They are summed apart, so that each need not shift the large
        # sums.
        self._first: dict[str, _Sums] = {}
        self._later: dict[str, _Sums] = {}
        for priority in sorted(by_priority, reverse=True):
            _add(self._first, priority, by_priority[priority])

    def add(self, priority: int, amounts: Mapping[str, int]) -> None:
        _add(self._later, priority, amounts)

    def at_or_above(self, priority: int, names: Iterable[str]) -> Totals:
        load: Totals = {}
        for name in names:
            for part in (self._first, self._later):
                if name in part and (units := part[name].down_to(priority)):
                    load[name] = load.get(name, 0) + units
        return load


class _Sums:
    """One resource, summed from the highest priority down."""

    def __init__(self) -> None:
        self._ranks: list[int] = []
        self._sums = [0]

    def add(self, priority: int, units: int) -> None:
        at = bisect_left(self._ranks, -priority)
        if self._ranks[at : at + 1] != [-priority]:
            self._ranks.insert(at, -priority)
            self._sums.insert(at, self._sums[at])
        for below in range(at + 1, len(self._sums)):
            self._sums[below] += units

    def down_to(self, priority: int) -> int:
        return self._sums[bisect_right(self._ranks, -priority)]


def _add(sums: dict[str, _Sums], priority: int, amounts: Mapping[str, int]) -> None:
    for name, units in amounts.items():
        if name not in sums:
            sums[name] = _Sums()
        sums[name].add(priority, units)
