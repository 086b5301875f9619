"""Every node's room as numpy arrays, kept in step with the books one changed node at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.fit.labels import Domains, LabelIndex, Mask
from allotd.projections.fit.task_classes import Constraint, Shape
from allotd.projections.projection import State
from allotd.projections.state.devices import spread
from allotd.projections.state.jobs import Hold
from allotd.projections.state.nodes import Node

Ints = NDArray[np.int64]

# The first columns are not resources, but are compared like them: tasks a node may still take, its
# wholly free GPUs, its largest free share of one, and whatever resource no node has.
TASKS, WHOLE, LARGEST, UNKNOWN, GPU, CPU, MEMORY = range(7)
_FLOOR = -(2**61)
_CACHED_CELLS = 2**24


class Spot(NamedTuple):
    row: int
    devices: tuple[int, ...]


class Kept(NamedTuple):
    """One slot of a hold."""

    job: str
    resources: Resources
    devices: tuple[int, ...]


class NodeTable:
    """`free[column, row]` and `devices[row, device]` are net of holds, and may be negative.

    Between `sync` and `rollback` the table is scratch: `take` tries a placement out.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.columns = {"gpu": GPU, "cpu": CPU, "memory": MEMORY}
        self.capacity: Ints = np.zeros((MEMORY + 1, 0), np.int64)
        self.free: Ints = self.capacity.copy()
        self.devices: Ints = np.zeros((0, 1), np.int64)
        self.exists: Mask = np.zeros(0, np.bool_)
        self.ready: Mask = self.exists.copy()
        self.largest_capacity: Ints = np.ones(MEMORY + 1, np.int64)
        self.labels = LabelIndex()
        self.kept: dict[int, list[Kept]] = {}
        self.layout = 0
        """Rises whenever a node's capacity, labels, taints or status change."""
        self.touched: dict[int, None] = {}
        """Rows that changed, until the scheduler takes note."""
        self.grown: dict[int, None] = {}
        """Those of them where something may fit that did not."""
        self.rewritten: set[int] = set()
        """Rows written to, even as scratch, until the placement policy takes note."""

        self._changes = state.watch_nodes()
        self._stale: dict[str, None] = {}
        self._holds: dict[str, Hold] = {}
        self._described: list[
            tuple[Resources, dict[str, str], tuple[str, ...], int, str] | None
        ] = []
        self._needs: dict[Resources, list[tuple[int, int]]] = {}
        self._allowed: dict[Constraint, tuple[Mask, Mask]] = {}
        self._domains: dict[str, Domains] = {}
        self.dead_ends: dict[int, None] = {}
        """Digests of a gang with some nodes' room, in which it could not be seated."""
        self._journal: list[tuple[int, Ints, Ints]] = []

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_wasteful(self) -> bool:
        """Rows and columns are never taken out, so at some point a new table is better."""
        rows, columns = len(self.state.nodes), len(self.state.capacity)
        return len(self) > 1.25 * rows + 16 or len(self.columns) > 1.25 * columns + 16

    def close(self) -> None:
        self.state.unwatch(self._changes)

    def note_changes(self) -> None:
        """Cheaper than `sync`, for when nobody needs the arrays yet."""
        self._stale |= self._changes.take().nodes

    def sync(self) -> None:
        self.note_changes()
        self._sync_holds()
        known = self.state.nodes
        nodes = [known[id] for id in self._stale if id in known]
        nodes += (Node.placeholder(id) for id in self._stale if id not in known and id in self.rows)
        self._stale = {}
        if changed := [node for node in nodes if self._description(node) != self._known(node.id)]:
            self._make_room_for(changed)
            for node in changed:
                self._describe(node)
            self.largest_capacity = self.capacity.max(axis=1, initial=1)
            self.layout += 1
            self._allowed.clear()
            self._domains.clear()
        for node in nodes:
            self._count(node)

    def need(self, resources: Resources) -> list[tuple[int, int]]:
        """The least that each column must hold for a task of this size to fit."""
        need = self._needs.get(resources)
        if need is None:
            if len(self._needs) > 100_000:
                self._needs.clear()
            need = self._needs[resources] = [(TASKS, 1), *self.in_columns(resources)]
            if resources.gpu:
                need.append((LARGEST, min(resources.gpu, WHOLE_GPU)))
            if resources.gpu >= WHOLE_GPU:
                need.append((WHOLE, resources.gpu // WHOLE_GPU))
        return need

    def in_columns(self, amounts: Mapping[str, int]) -> list[tuple[int, int]]:
        return [
            (self.columns.get(name, UNKNOWN), units) for name, units in amounts.items() if units
        ]

    def filters(self, constraint: Constraint) -> Iterator[tuple[str, Mask]]:
        return self.labels.filters(constraint, len(self))

    def allowed(self, constraint: Constraint, *, ever: bool = False) -> Mask:
        """The ready nodes that pass every filter; with `ever`, cordoned and lost ones too."""
        masks = self._allowed.get(constraint)
        if masks is None:
            if len(self._allowed) * len(self) > _CACHED_CELLS:
                self._allowed.clear()
            passing = self.exists.copy()
            for _, mask in self.filters(constraint):
                passing &= mask
            masks = self._allowed[constraint] = (passing & self.ready, passing)
        return masks[ever]

    def domains(self, label: str) -> Domains:
        if label not in self._domains:
            if len(self._domains) * len(self) > _CACHED_CELLS // 8:
                self._domains.clear()
            self._domains[label] = self.labels.domains(label, len(self))
        return self._domains[label]

    def fitting(self, shape: Shape, among: Mask) -> Mask:
        fits = among.copy()
        for column, units in self.need(shape.resources):
            fits &= self.free[column] >= units
        return fits

    def fits_at(self, shape: Shape, spot: Spot) -> bool:
        free, devices = self.free[:, spot.row], self.devices[spot.row]
        return (
            bool(self.allowed(shape.constraint)[spot.row])
            and all(free[column] >= units for column, units in self.need(shape.resources))
            and all(
                each < len(devices) and devices[each] >= shape.per_device for each in spot.devices
            )
        )

    def room_for(self, shape: Shape, *, empty: bool = False) -> Ints:
        """How many tasks of this shape each node has room for now, or if it were empty."""
        free = self.capacity if empty else self.free
        room: Ints = free[TASKS].copy()
        for column, units in self.need(shape.resources):
            if column != LARGEST:
                np.minimum(room, free[column] // units, out=room)
        if 0 < shape.per_device < WHOLE_GPU:
            if empty:
                shares = free[WHOLE] * (WHOLE_GPU // shape.per_device)
            else:
                shares = (self.devices.clip(min=0) // shape.per_device).sum(axis=1)
            np.minimum(room, shares, out=room)
        room *= self.allowed(shape.constraint, ever=empty)
        return room.clip(0, shape.max_per_node)

    def take(self, resources: Resources, spot: Spot, sign: int = 1) -> None:
        row = spot.row
        free, devices = self.free[:, row], self.devices[row]
        self._journal.append((row, free.copy(), devices.copy()))
        self.rewritten.add(row)
        free[TASKS] -= sign
        for column, units in self.need(resources):
            if column >= GPU:
                free[column] -= sign * units
        if spot.devices:
            left = devices.tolist()
            for device, size in spread(resources.gpu, spot.devices):
                if device < len(left):
                    left[device] -= sign * size
            devices[:] = left
            free[WHOLE], free[LARGEST] = left.count(WHOLE_GPU), max(left)

    def lift(self, jobs: Iterable[str]) -> None:
        """Give back the room that is held for these jobs."""
        for job in jobs:
            if hold := self._holds.get(job):
                groups = self.state.jobs[job].groups
                for slot in hold.slots:
                    spot = Spot(self.rows[slot.node], slot.devices)
                    self.take(groups[slot.task].task.resources, spot, -1)

    @contextmanager
    def without(self, rows: list[int]) -> Iterator[None]:
        """Try something as if these nodes took no more tasks."""
        tasks = self.free[TASKS, rows]
        self.free[TASKS, rows] = 0
        try:
            yield
        finally:
            self.free[TASKS, rows] = tasks
            self.rewritten.update(rows)

    def savepoint(self) -> int:
        return len(self._journal)

    def rollback(self, savepoint: int = 0) -> None:
        while len(self._journal) > savepoint:
            row, free, devices = self._journal.pop()
            self.free[:, row], self.devices[row] = free, devices
            self.rewritten.add(row)

    def _sync_holds(self) -> None:
        holds = {id: job.hold for id, job in self.state.holders.items() if job.hold}
        for id, hold in self._holds.items():
            if holds.get(id) is not hold:
                for node in dict.fromkeys(slot.node for slot in hold.slots):
                    self._stale[node] = None
                    row = self.rows[node]
                    self.kept[row] = [each for each in self.kept[row] if each.job != id]
                    if not self.kept[row]:
                        del self.kept[row]
        for id, hold in holds.items():
            if self._holds.get(id) is not hold:
                for slot in hold.slots:
                    self._stale[slot.node] = None
                    resources = self.state.jobs[id].groups[slot.task].task.resources
                    kept = self.kept.setdefault(self._row(slot.node), [])
                    kept.append(Kept(id, resources, slot.devices))
        self._holds = holds

    def _row(self, id: str) -> int:
        if id not in self.rows:
            self.rows[id] = len(self.ids)
            self.ids.append(id)
            self._described.append(None)
        return self.rows[id]

    def _known(self, id: str) -> object:
        return self._described[self._row(id)]

    @staticmethod
    def _description(node: Node) -> tuple[Resources, dict[str, str], tuple[str, ...], int, str]:
        return node.capacity, node.labels, node.taints, node.max_tasks, node.status

    def _make_room_for(self, nodes: list[Node]) -> None:
        for node in nodes:
            for name, units in node.capacity.items() if node.exists else ():
                if units and name not in self.columns:
                    self.columns[name] = GPU + len(self.columns)
                    self._needs.clear()
        rows = len(self.ids) - len(self.exists)
        columns = GPU + len(self.columns) - len(self.free)
        most_gpus = max(node.capacity.gpu for node in nodes) // WHOLE_GPU
        devices = max(most_gpus - self.devices.shape[1], 0)
        if rows or columns or devices:
            self.capacity = np.pad(self.capacity, ((0, columns), (0, rows)))
            self.free = np.pad(self.free, ((0, columns), (0, rows)))
            self.devices = np.pad(self.devices, ((0, rows), (0, devices)))
            self.exists, self.ready = np.pad(self.exists, (0, rows)), np.pad(self.ready, (0, rows))

    def _describe(self, node: Node) -> None:
        row = self.rows[node.id]
        if former := self._described[row]:
            self.labels.remove(row, former[1], former[2])
        self.labels.add(row, node.labels, node.taints)
        self._described[row] = self._description(node)
        self.exists[row], self.ready[row] = node.exists, node.status == "ready"
        gpus = node.capacity.gpu // WHOLE_GPU
        capacity = [node.max_tasks, gpus, min(gpus, 1) * WHOLE_GPU, 0]
        self.capacity[:, row] = capacity + [node.capacity.get(name, 0) for name in self.columns]
        self.grown[row] = None

    def _count(self, node: Node) -> None:
        row, kept = self.rows[node.id], self.kept.get(self.rows[node.id], ())
        capacity, allocated, occupied = node.capacity.units, node.allocated, node.occupied
        left, columns = [0] * len(self.columns), self.columns
        for amounts, sign in ((capacity, 1), (allocated, -1), (occupied, -1)):
            for name, units in amounts.items():
                if name in columns:
                    left[columns[name] - GPU] += sign * units
        devices = node.layout.free + [0] * (self.devices.shape[1] - len(node.layout.free))
        for _, resources, held_devices in kept:
            for column, units in self.in_columns(resources):
                if column >= GPU:
                    left[column - GPU] -= units
            for device, size in spread(resources.gpu, held_devices):
                if device < len(devices):
                    devices[device] -= size
        tasks = node.max_tasks - node.tasks - len(kept)
        free = [tasks, devices.count(WHOLE_GPU), max(devices), 0, *left]
        if min(left) < _FLOOR:
            free = [max(units, _FLOOR) for units in free]
        if any(map(int.__gt__, free, self.free[:, row].tolist())):
            self.grown[row] = None
        self.free[:, row], self.devices[row] = free, devices
        self.touched[row] = None
        self.rewritten.add(row)
