"""When room comes free, as running tasks end. Reservations and forecasts both rest on it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.node_table import LARGEST, WHOLE, NodeTable
from allotd.projections.fit.task_classes import TaskClass

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]


class Shape(NamedTuple):
    """So many like tasks. Each takes the `units` of these `columns`, on a node that is `allowed`.

    It knows how much GPU is free on a node, but not how that lies on the devices.
    """

    columns: Indexes
    units: Floats
    tasks: int
    allowed: NodeMask
    per_node: int

    @classmethod
    def of(cls, table: NodeTable, task_class: TaskClass, count: int, allowed: NodeMask) -> "Shape":
        need = [
            each for each in table.need(task_class.resources) if each[0] not in (WHOLE, LARGEST)
        ]
        columns, units = zip(*need, strict=True)
        most = min(task_class.max_per_node or count, count)
        return cls(np.array(columns), np.array(units, np.float64)[:, None], count, allowed, most)

    def room(self, free: Floats) -> Floats:
        """How many tasks fit in each of these amounts, which have only the shape's columns."""
        room: Floats = np.minimum(np.maximum((free // self.units).min(axis=0), 0), self.per_node)
        return room


class Ends(NamedTuple):
    """For each running task: its node, when it ends, and by table column what it gives back."""

    rows: NDArray[np.integer]
    times: Floats
    sizes: Floats


class Opening(NamedTuple):
    """So many tasks fit on each of these nodes by `time`. Minus infinity is now."""

    time: float
    rows: Indexes
    counts: Indexes


def first_opening(
    shape: Shape, free: Floats, ends: Ends, preferred: NodeMask | None = None
) -> Opening | None:
    """The earliest room for the shape, on the nodes where it leaves the least idle meanwhile."""
    free = free[shape.columns]
    now = shape.room(free) * shape.allowed
    time, then = -math.inf, now
    if now.sum() < shape.tasks:
        useful = np.flatnonzero(shape.allowed[ends.rows] & (ends.times < math.inf))
        useful = useful[np.lexsort((ends.times[useful], ends.rows[useful]))]
        rows, times, sizes = ends.rows[useful], ends.times[useful], ends.sizes[:, useful]
        gains = _gains(shape, free, now, rows, sizes[shape.columns])
        by_time = np.argsort(times, kind="stable")
        last = np.searchsorted(gains[by_time].cumsum(), shape.tasks - now.sum())
        if last == len(times):
            return None
        time = float(times[by_time[last]])
        then = now + np.bincount(rows, gains * (times <= time), len(now))
    usable = np.flatnonzero(then)
    keys = [-then[usable], now[usable] / then[usable]]
    if preferred is not None:
        keys.insert(1, np.where(preferred[usable], 0.0, 1.0))
    return Opening(time, *fill(usable[np.lexsort(keys)], then, shape.tasks))


def fill(rows: Indexes, room: Floats, count: int) -> tuple[Indexes, Indexes]:
    """The first of the nodes that hold `count` tasks between them, and how many each gets."""
    held = np.minimum(room[rows].cumsum(), count).astype(np.intp)
    held = held[: np.searchsorted(held, count) + 1]
    held[1:] -= held[:-1].copy()
    return rows[: len(held)], held


def _gains(
    shape: Shape, free: Floats, now: Floats, rows: NDArray[np.integer], sizes: Floats
) -> Floats:
    """How many more tasks fit after each end. The ends are sorted by node, and then by time."""
    first = np.searchsorted(rows, rows)
    freed = sizes.cumsum(axis=1)
    freed -= (freed - sizes)[:, first]
    after = shape.room(free[:, rows] + freed)
    before = np.concatenate((after[:1], after[:-1]))
    gains: Floats = after - np.where(first == np.arange(len(rows)), now[rows], before)
    return gains
