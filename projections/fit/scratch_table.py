"""A copy of the node table on which placements are tried out, and rolled back."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.constraints.labels import Ints, NodeMask
from allotd.projections.constraints.neighbours import Surroundings
from allotd.projections.constraints.nodes import NodeNames, Selector
from allotd.projections.fit.node_table import LARGEST, SHARES, TASKS, WHOLE, Location, NodeTable
from allotd.projections.fit.task_classes import NodeConstraints
from allotd.projections.state.devices import spread, whole_and_largest
from allotd.projections.state.jobs import Job, ReservedRoom
from allotd.projections.state.windows import Window


class ScratchTable(NodeTable):
    """It has its own free room, and shares all else, so it lasts until the original changes."""

    def __init__(self, table: NodeTable, now: float) -> None:
        vars(self).update(vars(table))
        self.now = now
        self._covered: dict[tuple[str, ...], NodeMask] = {}
        self.free, self.devices = table.free.copy(), table.devices.copy()
        self.versions = table.versions.copy()
        self.surroundings = Surroundings(table.state.census, table.labels, table.ids, table.exists)
        self._journal: list[tuple[Any, Ints, Ints]] = []
        """A row or some rows, with what they held before."""

    def windows_against(self, job: Job) -> list[Window]:
        ends = self.now + job.time_limit
        return [each for each in self.state.windows.values() if each.bars(job.queue, ends)]

    def covered_by(self, windows: list[Window]) -> NodeMask:
        if (names := tuple(window.name for window in windows)) not in self._covered:
            masks = (self.allowed(_nodes_of(window), ever=True) for window in windows)
            self._covered[names] = reduce(np.logical_or, masks, self.labels.mask(()))
        return self._covered[names]

    def take(self, resources: Resources, location: Location, sign: int = 1) -> None:
        row = location.row
        free, devices = self.free[:, row], self.devices[row]
        self._journal.append((row, free.copy(), devices.copy()))
        self.versions[row] = self._next_version()
        free[TASKS] -= sign
        for column, units in self.need(resources):
            if column >= SHARES:
                free[column] -= sign * units
        if location.devices:
            left = devices.tolist()
            for device, size in spread(resources.gpu, location.devices):
                if device < len(left):
                    left[device] -= sign * size
            devices[:] = left
            free[WHOLE], free[LARGEST] = whole_and_largest(left)

    def release(self, jobs: Iterable[str]) -> None:
        """Give back the room that is reserved for these jobs."""
        for job in map(self.state.jobs.__getitem__, jobs):
            if job.reserved and job.reserved.slots:
                rows, amounts, shares = self._room_of(job, job.reserved)
                free, devices = self.free[:, rows], self.devices[rows]
                self._journal.append((rows, free, devices))
                free, devices = free + amounts, devices + shares
                if shares.any():
                    free[WHOLE] = (devices == WHOLE_GPU).sum(axis=1)
                    free[LARGEST] = devices.max(axis=1).clip(min=0)
                self.free[:, rows], self.devices[rows] = free, devices
                self.versions[rows] = self._next_version()

    def _room_of(self, job: Job, reserved: ReservedRoom) -> tuple[Ints, Ints, Ints]:
        """The reserved nodes, and what it takes there of each column and each device."""
        known = self.reserved_amounts.get(job.id)
        if known is None or known[0] is not reserved or known[1] != self.layout:
            rows, at = np.unique([self.rows[s.node] for s in reserved.slots], return_inverse=True)
            amounts = np.zeros((len(self.free), len(rows)), np.int64)
            shares = np.zeros((len(rows), self.devices.shape[1]), np.int64)
            for slot, position in zip(reserved.slots, at.tolist(), strict=True):
                resources = job.groups[slot.task].footprint
                for column, units in self.need(resources):
                    if column == TASKS or column >= SHARES:
                        amounts[column, position] += units
                for device, size in spread(resources.gpu, slot.devices) if slot.devices else ():
                    shares[position, device : device + 1] += size
            known = self.reserved_amounts[job.id] = reserved, self.layout, (rows, amounts, shares)
        return known[2]

    @contextmanager
    def without(self, rows: list[int]) -> Iterator[None]:
        """Try something as if these nodes took no more tasks."""
        tasks = self.free[TASKS, rows]
        self.free[TASKS, rows] = 0
        try:
            yield
        finally:
            self.free[TASKS, rows] = tasks
            self.versions[rows] = self._next_version()

    def changed_rows(self) -> list[int]:
        return [*{row: None for row, _, _ in self._journal if isinstance(row, int)}]

    def savepoint(self) -> int:
        return len(self._journal)

    def rollback(self, savepoint: int = 0) -> None:
        while len(self._journal) > savepoint:
            row, free, devices = self._journal.pop()
            self.free[:, row], self.devices[row] = free, devices
            self.versions[row] = self._next_version()


def _nodes_of(window: Window) -> NodeConstraints:
    if window.spec.selector is None:
        return NodeConstraints((NodeNames(window.nodes, frozenset()),))
    return NodeConstraints(Selector.all_of(window.spec.selector))
