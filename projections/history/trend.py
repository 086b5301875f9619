"""The cluster's totals over time, as they were known: in detail lately, and coarsely long ago."""

from collections import deque

from msgspec import Struct

from allotd.projections.state.cluster import Books
from allotd.projections.state.totals import Tally

POINTS = 300
STEP_SECONDS = (1, 4, 16, 64, 320, 2400, 9600, 115_200)
"""A series keeps the last point of each of its steps. The coarsest covers over a year."""


class Point(Struct, frozen=True, gc=False):
    """What held from `time` on."""

    time: float
    capacity: Tally
    allocated: Tally
    occupied: Tally
    waiting: int

    @classmethod
    def of(cls, books: Books) -> "Point":
        waiting = books.job_counts["pending"] + books.job_counts["admitted"]
        return cls(
            books.recorded,
            dict(books.capacity),
            dict(books.allocated),
            dict(books.occupied),
            waiting,
        )


class Trend(Struct):
    began: float = 0
    due: float = 0
    series: dict[int, deque[Point]] = {}

    def advance(self, books: Books, recorded: float) -> None:
        """Call before applying a record that was `recorded` at or after `due`."""
        self.due = recorded // 1 + 1
        if not books.seq:
            self.began = recorded
            return
        point = Point.of(books)
        for step in STEP_SECONDS:
            if recorded // step != point.time // step:
                self.series.setdefault(step, deque(maxlen=POINTS)).append(point)

    def since(self, books: Books, start: float) -> list[Point]:
        """A few hundred points at most, from the one that held at `start` to the present."""
        span = books.recorded - max(start, self.began)
        steps = [step for step in STEP_SECONDS if 2 * step * POINTS >= span] or STEP_SECONDS[-1:]
        points = [Point.of(books)]
        for series in map(self.series.get, steps):
            for point in reversed(series or ()):
                if points[-1].time <= start:
                    return points[::-1]
                if point.time < points[-1].time:
                    points.append(point)
        return points[::-1]
