"""The cluster's totals over time, as they were known: in detail lately, and coarsely long ago.

Totals are taken at the end of each second, so what lasts for less may not be seen.
"""

from collections import deque
from collections.abc import Callable
from typing import Self

from msgspec import Struct

from allotd.projections.state.cluster import State
from allotd.projections.state.totals import Totals, total

STEPS = 300
"""The trend keeps this many steps of each length."""
STEP_SECONDS = (1, 4, 16, 64, 320, 1920, 9600, 115_200)
"""Each is a multiple of the one before. The longest cover over a year."""


class Levels(Struct, frozen=True, gc=False):
    capacity: Totals
    allocated: Totals
    occupied: Totals
    used: Totals
    waiting: int

    @classmethod
    def of(cls, state: State) -> Self:
        allocated, occupied = dict(state.allocated), dict(state.occupied)
        used = total([allocated, occupied]) if occupied else allocated
        return cls(dict(state.capacity), allocated, occupied, used, state.waiting_jobs)

    def bound(self, other: "Levels", pick: Callable[[int, int], int]) -> "Levels":
        def each(a: Totals, b: Totals) -> Totals:
            if a == b:
                return a
            return {name: n for name in a | b if (n := pick(a.get(name, 0), b.get(name, 0)))}

        return Levels(
            each(self.capacity, other.capacity),
            each(self.allocated, other.allocated),
            each(self.occupied, other.occupied),
            each(self.used, other.used),
            pick(self.waiting, other.waiting),
        )


class Interval(Struct, frozen=True, gc=False):
    """The levels from a first change to a last one, which then holds until the next step."""

    began: float
    first: Levels
    ended: float
    last: Levels
    least: Levels
    most: Levels

    @classmethod
    def of(cls, state: State) -> Self:
        levels = Levels.of(state)
        return cls(state.recorded, levels, state.recorded, levels, levels, levels)

    def followed_by(self, later: "Interval") -> "Interval":
        least, most = self.least.bound(later.least, min), self.most.bound(later.most, max)
        return Interval(self.began, self.first, later.ended, later.last, least, most)


class Trend(Struct):
    began: float = 0
    due: float = 0
    series: dict[int, deque[Interval]] = {}
    unfinished: dict[int, Interval] = {}
    """For each length, the shorter steps that have finished within its present one."""

    def advance(self, state: State, recorded: float) -> None:
        """Call before applying a record that was `recorded` at or after `due`."""
        self.due = recorded // 1 + 1
        if not state.seq:
            self.began = recorded
            return
        step = Interval.of(state)
        for seconds in STEP_SECONDS:
            if earlier := self.unfinished.pop(seconds, None):
                step = earlier.followed_by(step)
            if recorded // seconds == step.ended // seconds:
                self.unfinished[seconds] = step
                return
            self.series.setdefault(seconds, deque(maxlen=STEPS)).append(step)

    def since(self, state: State, start: float) -> list[Interval]:
        """From the one that held at `start` to the present, in the most detail that is kept."""
        steps = [Interval.of(state)]
        for seconds in STEP_SECONDS:
            steps[:0] = filter(None, [self.unfinished.get(seconds)])
            finished = self.series.get(seconds, deque())
            if len(finished) < STEPS or finished[0].began <= start:
                break
        steps[:0] = finished
        return steps[max(sum(step.began <= start for step in steps) - 1, 0) :]
