"""Every node's room as numpy arrays, and the questions that placement asks of them.

`LiveTable` follows the state. `ScratchTable` is a copy on which placements can be tried.
"""

import math
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.constraints.labels import Ints, LabelIndex, NodeMask
from allotd.projections.fit.task_classes import NodeConstraints, TaskClass
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job

# The first five columns are not resources, but are compared like them: how many more tasks a node
# takes, its wholly free GPUs, its largest free share of one GPU, any resource that no node has, and
# its shares. A task takes one share, and an exclusive task takes all of them.
TASKS, WHOLE, LARGEST, UNKNOWN, SHARES, GPU, CPU, MEMORY = range(8)
ALL_SHARES = 2**31
_CACHED_CELLS = 2**24


class Location(NamedTuple):
    """A node, by its row, and some of its GPUs."""

    row: int
    devices: tuple[int, ...]


class ReservedSlot(NamedTuple):
    job: str
    resources: Resources
    devices: tuple[int, ...]


class NodeTable:
    """`free[column, row]` and `devices[row, device]` exclude reserved room, and may be negative."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.columns = {"gpu": GPU, "cpu": CPU, "memory": MEMORY}
        self.capacity: Ints = np.zeros((MEMORY + 1, 0), np.int64)
        self.free: Ints = self.capacity.copy()
        self.whole: Ints = self.capacity.copy()
        """What an exclusive task would be granted: all but foreign work and unhealthy GPUs."""
        self.grants = 0
        """Rises whenever `whole` changes."""
        self.devices: Ints = np.zeros((0, 1), np.int64)
        self.exists: NodeMask = np.zeros(0, np.bool_)
        self.ready: NodeMask = self.exists.copy()
        self.largest_capacity: Ints = np.ones(MEMORY + 1, np.int64)
        self.labels = LabelIndex()
        self.device_groups: dict[int, tuple[tuple[int, ...], ...]] = {}
        self.unhealthy: dict[int, int] = {}
        """How many GPUs are unhealthy, by the row of each node that has any."""
        self.reserved: dict[int, list[ReservedSlot]] = {}
        self.reserved_amounts: dict[str, tuple[object, int, tuple[Ints, Ints, Ints]]] = {}
        """By job, a cache for `ScratchTable.release`."""
        self.layout = 0
        """Rises whenever a node's capacity, labels, taints or status change."""
        self.versions: Ints = np.zeros(0, np.int64)
        """A row gets a new, positive version whenever its free room is written."""
        self._next_version = count(1).__next__
        self._needs: dict[Resources, list[tuple[int, int]]] = {}
        self._allowed: dict[NodeConstraints, tuple[NodeMask, NodeMask]] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def need(self, resources: Resources) -> list[tuple[int, int]]:
        """The least that each column must hold for a task of this size to fit."""
        need = self._needs.get(resources)
        if need is None:
            if len(self._needs) > 100_000:
                self._needs.clear()
            shares = SHARES, ALL_SHARES if resources.exclusive else 1
            need = self._needs[resources] = [(TASKS, 1), shares, *self.in_columns(resources)]
            if resources.gpu:
                need.append((LARGEST, min(resources.gpu, WHOLE_GPU)))
            if resources.gpu >= WHOLE_GPU:
                need.append((WHOLE, resources.gpu // WHOLE_GPU))
        return need

    def in_columns(self, amounts: Mapping[str, int]) -> list[tuple[int, int]]:
        return [
            (self.columns.get(name, UNKNOWN), units) for name, units in amounts.items() if units
        ]

    def column_of(self, amounts: Mapping[str, float], absent: float) -> list[float]:
        """The amounts as upper bounds, one for each column. Negative amounts count as zero."""
        column = [math.inf] * len(self.free)
        for name, position in self.columns.items():
            column[position] = max(amounts.get(name, absent), 0)
        return column

    def reserved_rows(self, job: Job) -> list[int]:
        return [self.rows[slot.node] for slot in job.reserved.slots] if job.reserved else []

    def allowed(self, constraints: NodeConstraints, *, ever: bool = False) -> NodeMask:
        """The ready nodes that pass every filter; with `ever`, cordoned and lost ones too."""
        masks = self._allowed.get(constraints)
        if masks is None:
            if len(self._allowed) * len(self) > _CACHED_CELLS:
                self._allowed.clear()
            passing = self.exists.copy()
            for constraint in constraints.all:
                passing &= constraint.filter(self.labels)
            masks = self._allowed[constraints] = (passing & self.ready, passing)
        return masks[ever]

    def fitting(self, task_class: TaskClass, among: NodeMask) -> NodeMask:
        fits = among.copy()
        for column, units in self.need(task_class.resources):
            fits &= self.free[column] >= units
        return fits

    def fits_at(self, task_class: TaskClass, location: Location) -> bool:
        free, devices = self.free[:, location.row], self.devices[location.row]
        return (
            bool(self.allowed(task_class.node_constraints)[location.row])
            and all(free[column] >= units for column, units in self.need(task_class.resources))
            and all(
                each < len(devices) and devices[each] >= task_class.per_device
                for each in location.devices
            )
        )

    def room_for(
        self, task_class: TaskClass, *, empty: bool = False, healthy: bool = False
    ) -> Ints:
        """How many tasks of this class each node has room for now, or if it were empty. An empty
        one has its unhealthy GPUs too, unless only the `healthy` are asked for.
        """
        free = self.capacity if empty else self.free
        if empty and healthy and self.unhealthy:
            free = free.copy()
            free[WHOLE, [*self.unhealthy]] -= [*self.unhealthy.values()]
        room: Ints = free[TASKS].copy()
        for column, units in self.need(task_class.resources):
            if column != LARGEST:
                np.minimum(room, free[column] // units, out=room)
        if 0 < task_class.per_device < WHOLE_GPU:
            if empty:
                shares = free[WHOLE] * (WHOLE_GPU // task_class.per_device)
            else:
                shares = (self.devices.clip(min=0) // task_class.per_device).sum(axis=1)
            np.minimum(room, shares, out=room)
        room *= self.allowed(task_class.node_constraints, ever=empty)
        return np.minimum(np.maximum(room, 0), task_class.max_per_node or ALL_SHARES)
