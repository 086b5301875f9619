"""The cluster's totals over time, as they were known: in detail lately, and coarsely long ago."""

from collections import deque

from msgspec import Struct

from allotd.projections.state.cluster import State
from allotd.projections.state.totals import Totals

POINTS = 300
STEP_SECONDS = (1, 4, 16, 64, 320, 2400, 9600, 115_200)
"""A series keeps the last point of each of its steps. The coarsest covers over a year."""


class Point(Struct, frozen=True, gc=False):
    """What held from `time` on."""

    time: float
    capacity: Totals
    allocated: Totals
    occupied: Totals
    waiting: int

    @classmethod
    def of(cls, state: State) -> "Point":
        waiting = state.job_counts["pending"] + state.job_counts["admitted"]
        return cls(
            state.recorded,
            dict(state.capacity),
            dict(state.allocated),
            dict(state.occupied),
            waiting,
        )


class Trend(Struct):
    began: float = 0
    due: float = 0
    series: dict[int, deque[Point]] = {}

    def advance(self, state: State, recorded: float) -> None:
        """Call before applying a record that was `recorded` at or after `due`."""
        self.due = recorded // 1 + 1
        if not state.seq:
            self.began = recorded
            return
        point = Point.of(state)
        for step in STEP_SECONDS:
            if recorded // step != point.time // step:
                self.series.setdefault(step, deque(maxlen=POINTS)).append(point)

    def since(self, state: State, start: float) -> list[Point]:
        """A few hundred points at most, from the one that held at `start` to the present."""
        span = state.recorded - max(start, self.began)
        steps = [step for step in STEP_SECONDS if 2 * step * POINTS >= span] or STEP_SECONDS[-1:]
        points = [Point.of(state)]
        for series in map(self.series.get, steps):
            for point in reversed(series or ()):
                if points[-1].time <= start:
                    return points[::-1]
                if point.time < points[-1].time:
                    points.append(point)
        return points[::-1]
