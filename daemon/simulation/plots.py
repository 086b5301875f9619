"""The geometry of line plots. `report.html` draws them as SVG."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from allotd.daemon.simulation.measures import Curve
from allotd.events.times import describe_duration

POINTS = 240
_WIDTH, _HEIGHT = 520, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 18, 10, 26
FRAME = {
    "width": _WIDTH,
    "height": _HEIGHT,
    "left": _LEFT,
    "right": _WIDTH - _RIGHT,
    "bottom": _HEIGHT - _BOTTOM,
}
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_TIME_STEPS = (1, 5, 15, _MINUTE, 300, 900, 1800, _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR)
_WAIT_TICKS = (1, 10, _MINUTE, 600, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 30 * _DAY, 365 * _DAY)

Ticks = list[tuple[float, str]]
"""Places on an axis, from 0 to 1, with their labels."""


class Series(NamedTuple):
    name: str
    colour: int
    xs: Sequence[float]
    ys: Sequence[float]


class Plot(NamedTuple):
    """A plot, whose positions are coordinates in `FRAME`."""

    title: str
    x_ticks: list[tuple[str, str]]
    y_ticks: list[tuple[str, str]]
    lines: list[tuple[str, int, str]]
    """The name, colour and points of each."""


def over_time(name: str, colour: int, curve: Curve, duration: float, span: float) -> Series:
    """The curve up to `duration` as means over equal slices of `span`, with x from 0 to 1."""
    duration = duration or span
    edges = np.linspace(0, duration, max(round(POINTS * duration / span), 1) + 1)
    times = np.minimum([0, *curve.times, duration], duration)
    areas = np.cumsum(np.diff(times) * np.array([0, *curve.values], dtype=float))
    means = np.diff(np.interp(edges, times, [0, *areas])) / np.diff(edges)
    return Series(
        name, colour, np.repeat(edges / span, 2)[1:-1].tolist(), np.repeat(means, 2).tolist()
    )


def time_plot(title: str, lines: Sequence[Series], span: float, top: float, shares: bool) -> Plot:
    """`top` is the least that the y axis reaches."""
    highest = round(max([top, *(y for line in lines for y in line.ys)]), 6)
    step = _round_step(highest / 4) if shares else max(_round_step(highest / 4), 1)
    show = (lambda y: f"{y * 100:g}%") if shares else (lambda y: f"{y:,.0f}")
    every = next((each for each in _TIME_STEPS if span / each <= 6), 0)
    every = every or round(max(_round_step(span / 6 / _DAY), 1)) * _DAY
    x_ticks = [(t / span, _time_label(t)) for t in range(0, math.floor(span) + 1, every)]
    return _plot(title, lines, x_ticks, step, math.ceil(round(highest / step, 6)), show)


def wait_plot(title: str, waits: Sequence[tuple[str, Sequence[float]]]) -> Plot:
    """The share of jobs that waited longer than each time, on a logarithmic axis."""
    longest = max(ordered[-1] for _, ordered in waits)
    reach = math.log(max(longest * 1.2, _MINUTE))
    xs = np.linspace(0, 1, 2 * POINTS)
    lines = []
    for colour, (name, ordered) in enumerate(waits):
        longer = 1 - np.searchsorted(ordered, np.exp(xs * reach), side="right") / len(ordered)
        lines.append(Series(name, colour, xs.tolist(), longer.tolist()))
    x_ticks = [(math.log(t) / reach, _time_label(t)) for t in _WAIT_TICKS if math.log(t) <= reach]
    highest = max(line.ys[0] for line in lines) or 1
    step = _round_step(highest / 4)
    steps = math.ceil(round(highest / step, 6))
    return _plot(title, lines, x_ticks, step, steps, lambda y: f"{y * 100:g}%")


def _plot(
    title: str,
    lines: Sequence[Series],
    x_ticks: Ticks,
    step: float,
    steps: int,
    show: Callable[[float], str],
) -> Plot:
    def across(share: float) -> str:
        return f"{_LEFT + share * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def up(value: float) -> str:
        return f"{_HEIGHT - _BOTTOM - value / (step * steps) * (_HEIGHT - _TOP - _BOTTOM):.1f}"

    def points(line: Series) -> str:
        pairs = (f"{across(x)},{up(y)}" for x, y in zip(line.xs, line.ys, strict=True))
        return " ".join(dict.fromkeys(pairs))

    return Plot(
        title,
        [(across(share), label) for share, label in x_ticks],
        [(up(step * n), show(step * n)) for n in range(steps + 1)],
        [(line.name, line.colour, points(line)) for line in lines],
    )


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(
        power * n for n in (1, 2, 2.5, 5, 10) if power * n >= least and (n != 2.5 or power != 1)
    )


def _time_label(seconds: float) -> str:
    return describe_duration(seconds) if seconds else "0"
