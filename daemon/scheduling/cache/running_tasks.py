"""Every running task as a row of arrays, to find quickly which nodes could be cleared."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import GPU, TASKS, NodeTable

_FACTS = np.dtype(
    [
        ("row", np.int32),
        ("queue", np.int32),
        ("priority", np.int64),
        ("job", np.int64),
        ("started", np.float64),
        ("ends", np.float64),
        ("staying", np.bool_),
        ("leaving", np.bool_),
        ("preemptible", np.bool_),
        ("maybe_elastic", np.bool_),
    ],
    align=True,
)
_UNSYNCED_MOST = 4096
_FEW_TASKS = 64


class Occupants:
    """Active allocations of known jobs. Foreign work is never here, so it is never a victim."""

    def __init__(self, table: NodeTable, queue_number: Callable[[str], int]) -> None:
        self._table, self._queue_number = table, queue_number
        self.facts: NDArray[Any] = np.zeros(0, _FACTS)
        self.sizes: NDArray[np.float64] = np.zeros((len(table.free), 0))
        self.ids: list[str] = []
        self.positions: dict[str, int] = {}
        self._spare: list[int] = []
        self._stale: dict[str, None] = {}

    def note_changes(self, ids: Iterable[str]) -> None:
        allocations = self._table.state.allocations
        for id in ids:
            if id in self.positions or (id in allocations and allocations[id].job):
                self._stale[id] = None
        if len(self._stale) > _UNSYNCED_MOST:
            self.sync()

    def note_updates(self, jobs: Iterable[str]) -> None:
        """Follow new priorities and time limits, for all of a job's tasks at once."""
        state = self._table.state
        for job in (state.jobs[id] for id in jobs if id in state.jobs):
            attempts = state.attempts.get(job.id, {})
            if len(attempts) < _FEW_TASKS:
                self.note_changes(attempts)
                continue
            facts = self.facts
            own = facts["job"] == job.seq
            facts["priority"][own] = job.priority
            own &= facts["ends"] > -math.inf
            facts["ends"][own] = facts["started"][own] + job.time_limit

    def sync(self) -> None:
        """Called only when a cycle needs the arrays."""
        if self._stale:
            self._table.sync()
        if len(self.sizes) != len(self._table.free):
            self.sizes = np.zeros((len(self._table.free), len(self.facts)))
            self._stale |= dict.fromkeys(self.positions)
        for id in self._stale:
            self._update(id)
        self._stale.clear()

    def mark_leaving(self, id: str) -> bool:
        """Returns whether it was staying until now."""
        if id not in self.positions:
            self._stale[id] = None
        self.sync()
        facts = self.facts[self.positions[id]]
        stayed = bool(facts["staying"])
        facts["staying"], facts["leaving"] = False, True
        return stayed

    def by_node(self, among: Mask) -> NDArray[np.float64]:
        """What these occupants take on each node, by table column."""
        positions = np.flatnonzero(among)
        rows, nodes = self.facts["row"][positions], len(self._table)
        sums = np.zeros((len(self.sizes), nodes))
        for column in (TASKS, *range(GPU, len(sums))):
            sums[column] = np.bincount(rows, self.sizes[column][positions], nodes)
        return sums

    def _update(self, id: str) -> None:
        state = self._table.state
        allocation = state.allocations.get(id)
        job = state.jobs.get(allocation.job or "") if allocation and allocation.active else None
        if allocation is None or job is None or job.queue not in state.queues:
            if (position := self.positions.pop(id, None)) is not None:
                self.facts[position] = 0
                self._spare.append(position)
            return
        position = self.positions[id] if id in self.positions else self._add(id)
        leaving = allocation.status == "stopping"
        self.facts[position] = (
            self._table.rows[allocation.node or ""],
            self._queue_number(job.queue),
            job.priority,
            job.seq,
            allocation.timed_from,
            -math.inf if leaving else allocation.timed_from + job.time_limit,
            not leaving,
            leaving,
            job.spec.preemptible,
            job.total > job.minimum,
        )
        size = [0] * len(self.sizes)
        for column, units in self._table.need(allocation.resources):
            size[column] = units
        self.sizes[:, position] = size

    def _add(self, id: str) -> int:
        position = self.positions[id] = self._spare.pop() if self._spare else len(self.ids)
        self.ids[position : position + 1] = [id]
        if position >= len(self.facts):
            more = len(self.facts) // 2 + 16
            self.facts = np.concatenate([self.facts, np.zeros(more, _FACTS)])
            self.sizes = np.pad(self.sizes, ((0, 0), (0, more)))
        return position
