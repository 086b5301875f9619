"""Totals over time, as readers see them."""

from datetime import datetime
from functools import reduce

from msgspec import Struct

from allotd.events.quantities import to_numbers
from allotd.events.times import to_datetime
from allotd.projections.history.trend import Interval, Levels
from allotd.projections.projection import Projection
from allotd.projections.views import Amounts


class LevelsView(Struct):
    """`used` is allocated and occupied together. `waiting` counts jobs."""

    capacity: Amounts
    allocated: Amounts
    occupied: Amounts
    used: Amounts
    waiting: int


class TrendPoint(LevelsView, omit_defaults=True):
    """The totals at `time`. Until the next point they held, or moved between `least` and `most`."""

    time: datetime
    least: LevelsView | None = None
    most: LevelsView | None = None


class TrendView(Struct):
    """`began` is when the log did, and `now` the daemon's time. `peak` is of all the points."""

    began: datetime
    now: datetime
    points: list[TrendPoint]
    peak: LevelsView


def trend_view(state: Projection, start: float, now: float) -> TrendView:
    steps, points = state.trend.since(state, start), []
    if steps[0].ended <= start:
        steps[0] = Interval(start, steps[0].last, start, *[steps[0].last] * 3)
    for step in steps:
        moved = step.least != step.most
        bounds = (LevelsView(*_numbers(each)) for each in (step.least, step.most) if moved)
        points.append(TrendPoint(*_numbers(step.first), to_datetime(step.began), *bounds))
        if moved:
            points.append(TrendPoint(*_numbers(step.last), to_datetime(step.ended)))
    peak = reduce(lambda a, b: a.bound(b, max), (step.most for step in steps))
    began = to_datetime(state.trend.began)
    return TrendView(began, to_datetime(now), points, LevelsView(*_numbers(peak)))


def _numbers(levels: Levels) -> tuple[Amounts, Amounts, Amounts, Amounts, int]:
    return (
        to_numbers(levels.capacity),
        to_numbers(levels.allocated),
        to_numbers(levels.occupied),
        to_numbers(levels.used),
        levels.waiting,
    )
