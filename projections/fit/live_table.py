"""Keeps a node table in step with the state, one changed node at a time."""

from typing import NamedTuple

import numpy as np

from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.fit.node_table import ALL_SHARES, GPU, NodeTable, ReservedSlot
from allotd.projections.state.cluster import State
from allotd.projections.state.devices import spread, whole_and_largest
from allotd.projections.state.jobs import ReservedRoom
from allotd.projections.state.nodes import Node
from allotd.projections.state.totals import minus
from allotd.projections.state.whole_nodes import whole_node

# Reports can overcommit a node by more than an int64 holds.
_FLOOR = -(2**61)
# An unhealthy GPU has no room even once its tasks are evicted.
_OUT_OF_REACH = 2 * WHOLE_GPU


class RowChanges(NamedTuple):
    changed: list[int]
    grown: list[int]
    """Those of them where something may fit that did not."""


class _Description(NamedTuple):
    capacity: Resources
    labels: dict[str, str]
    taints: tuple[str, ...]
    max_tasks: int
    status: str
    device_groups: tuple[tuple[int, ...], ...]
    unhealthy_devices: tuple[int, ...]

    @classmethod
    def of(cls, node: Node) -> "_Description":
        devices = node.device_groups, node.unhealthy_devices
        return cls(node.capacity, node.labels, node.taints, node.max_tasks, node.status, *devices)


class LiveTable(NodeTable):
    """Only `sync` writes to it. Each one has a single owner, who must close it."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._changes = state.watch_nodes()
        self._stale: dict[str, None] = {}
        self._reserved_by: dict[str, ReservedRoom] = {}
        self._reduced: set[int] = set()
        """The rows where `whole` may be less than the capacity."""
        self._described: list[_Description | None] = []

    @property
    def is_wasteful(self) -> bool:
        """Rows and columns are never removed, so at some point a new table is better."""
        rows, columns = len(self.state.nodes), len(self.state.capacity)
        return len(self) > 1.25 * rows + 16 or len(self.columns) > 1.25 * columns + 16

    def close(self) -> None:
        self.state.unwatch(self._changes)

    def sync(self) -> RowChanges:
        self._stale |= self._changes.take().nodes
        self._sync_reserved()
        known = self.state.nodes
        nodes = [known[id] for id in self._stale if id in known]
        nodes += (Node.placeholder(id) for id in self._stale if id not in known and id in self.rows)
        self._stale = {}
        grown: dict[int, None] = {}
        if outdated := [node for node in nodes if self._is_outdated(node)]:
            self._make_room_for(outdated)
            for node in outdated:
                self._describe(node)
                grown[self.rows[node.id]] = None
            self.largest_capacity = self.capacity.max(axis=1, initial=1)
            self.layout += 1
            self._allowed.clear()
        grown |= {self.rows[node.id]: None for node in nodes if self._recount(node)}
        return RowChanges([self.rows[node.id] for node in nodes], list(grown))

    def _sync_reserved(self) -> None:
        current = {id: job.reserved for id, job in self.state.reserving.items() if job.reserved}
        for id, reserved in self._reserved_by.items():
            if current.get(id) is not reserved:
                self.reserved_amounts.pop(id, None)
                for node in dict.fromkeys(slot.node for slot in reserved.slots):
                    self._stale[node] = None
                    row = self.rows[node]
                    self.reserved[row] = [each for each in self.reserved[row] if each.job != id]
                    if not self.reserved[row]:
                        del self.reserved[row]
        for id, reserved in current.items():
            if self._reserved_by.get(id) is not reserved:
                for slot in reserved.slots:
                    self._stale[slot.node] = None
                    resources = self.state.jobs[id].groups[slot.task].footprint
                    slots = self.reserved.setdefault(self._row(slot.node), [])
                    slots.append(ReservedSlot(id, resources, slot.devices))
        self._reserved_by = current

    def _row(self, id: str) -> int:
        if id not in self.rows:
            self.rows[id] = len(self.ids)
            self.ids.append(id)
            self._described.append(None)
        return self.rows[id]

    def _is_outdated(self, node: Node) -> bool:
        return self._described[self._row(node.id)] != _Description.of(node)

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
            self.whole = np.pad(self.whole, ((0, columns), (0, rows)))
            self.free = np.pad(self.free, ((0, columns), (0, rows)))
            self.devices = np.pad(self.devices, ((0, rows), (0, devices)))
            self.exists, self.ready = np.pad(self.exists, (0, rows)), np.pad(self.ready, (0, rows))
            self.versions = np.pad(self.versions, (0, rows))

    def _describe(self, node: Node) -> None:
        row = self.rows[node.id]
        if former := self._described[row]:
            self.labels.remove(row, former.labels, former.taints)
        self.labels.rows_by_name[node.id] = row
        self.labels.add(row, node.labels, node.taints)
        self._described[row] = _Description.of(node)
        self.exists[row], self.ready[row] = node.exists, node.status == "ready"
        gpus = node.capacity.gpu // WHOLE_GPU
        self.device_groups.pop(row, None)
        self.unhealthy.pop(row, None)
        if len(node.device_groups) > 1:
            groups = (tuple(each for each in group if each < gpus) for group in node.device_groups)
            self.device_groups[row] = tuple(groups)
        if unhealthy := sum(each < gpus for each in set(node.unhealthy_devices) if node.exists):
            self.unhealthy[row] = unhealthy
        capacity = [node.max_tasks, gpus, min(gpus, 1) * WHOLE_GPU, 0, ALL_SHARES]
        self.capacity[:, row] = capacity + [node.capacity.get(name, 0) for name in self.columns]
        self._reduced.add(row)

    def _measure_whole(self, node: Node, row: int) -> None:
        is_reduced = node.occupied or row in self.unhealthy
        has_all_gpus = not (node.occupied.get("gpu") or row in self.unhealthy)
        left = minus(node.capacity.units, node.occupied) if has_all_gpus else whole_node(node)[0]
        whole = [max(left.get(name, 0), 0) for name in self.columns]
        if whole != self.whole[GPU:, row].tolist():
            self.whole[GPU:, row] = whole
            self.grants += 1
        (self._reduced.add if is_reduced else self._reduced.discard)(row)

    def _recount(self, node: Node) -> bool:
        """Returns whether any of its free room has grown."""
        row, slots = self.rows[node.id], self.reserved.get(self.rows[node.id], ())
        capacity, allocated, occupied = node.capacity.units, node.allocated, node.occupied
        if occupied or row in self._reduced:
            self._measure_whole(node, row)
        left, columns = [0] * len(self.columns), self.columns
        for amounts, sign in ((capacity, 1), (allocated, -1), (occupied, -1)):
            for name, units in amounts.items():
                if name in columns:
                    left[columns[name] - GPU] += sign * units
        devices = node.layout.free + [0] * (self.devices.shape[1] - len(node.layout.free))
        if row in self.unhealthy:
            left[0] -= node.idle_unhealthy
            for device in set(node.unhealthy_devices).intersection(range(len(devices))):
                devices[device] -= _OUT_OF_REACH
        for _, resources, on_devices in slots:
            for column, units in self.in_columns(resources):
                if column >= GPU:
                    left[column - GPU] -= units
            for device, size in spread(resources.gpu, on_devices):
                if device < len(devices):
                    devices[device] -= size
        tasks = node.free_tasks - len(slots)
        exclusive = node.exclusive_tasks + sum(slot.resources.exclusive for slot in slots)
        shares = ALL_SHARES - node.tasks - len(slots) - exclusive * (ALL_SHARES - 1)
        free = [tasks, *whole_and_largest(devices), 0, shares, *left]
        if min(left) < _FLOOR:
            free = [max(units, _FLOOR) for units in free]
        grew = any(map(int.__gt__, free, self.free[:, row].tolist()))
        self.free[:, row], self.devices[row] = free, devices
        self.versions[row] = self._next_version()
        return grew
