"""Every running task as a row of arrays, to find quickly which nodes could be cleared."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.columns import Columns, Floats, column
from allotd.daemon.scheduling.cache.timers import Timers
from allotd.projections.constraints.labels import Ints
from allotd.projections.fit.node_table import SHARES, TASKS, NodeTable
from allotd.projections.state.jobs import Job

TaskMask = NDArray[np.bool_]
"""One entry for each running task."""

_UNSYNCED_MOST = 4096
_FEW_TASKS = 64


@dataclass
class TaskFacts(Columns):
    row: NDArray[np.int32] = column(np.int32)
    queue: NDArray[np.int32] = column(np.int32)
    priority: Ints = column(np.int64)
    """The job's priority, as it counts in evictions."""
    is_pod: TaskMask = column(np.bool_)
    job: Ints = column(np.int64)
    """Its job's `seq`."""
    started: Floats = column(np.float64)
    unsaved_since: Floats = column(np.float64)
    ends: Floats = column(np.float64)
    """By its time limit. It is minus infinity for a task that is leaving."""
    staying: TaskMask = column(np.bool_)
    leaving: TaskMask = column(np.bool_)
    preemptible: TaskMask = column(np.bool_)
    maybe_elastic: TaskMask = column(np.bool_)
    movable: TaskMask = column(np.bool_)
    """It can start again alone, on any node that it may use."""


class RunningTasks:
    """Active allocations of known jobs. Foreign work is never here, so it is never a victim."""

    def __init__(self, table: NodeTable, queue_number: Callable[[str], int]) -> None:
        self._table, self._queue_number = table, queue_number
        self.facts = TaskFacts()
        self.sizes: NDArray[np.float64] = np.zeros((len(table.free), 0))
        self.ids: list[str] = []
        self.positions: dict[str, int] = {}
        self._spare: list[int] = []
        self._stale: dict[str, None] = {}
        self.spared = Timers()
        """The jobs that may not be evicted for now."""

    def note_changes(self, ids: Iterable[str]) -> None:
        allocations = self._table.state.allocations
        for id in ids:
            if id in self.positions or (id in allocations and allocations[id].job):
                self._stale[id] = None
        if len(self._stale) > _UNSYNCED_MOST:
            self.sync()

    def follow_sparing(self, changed: Iterable[Job], now: float) -> dict[str, None]:
        """Returns the jobs that have begun, or ceased, to be spared."""
        found = dict.fromkeys(self.spared.expired(now))
        for job in changed:
            if job.spared_until > now and self.spared.get(job.id, 0) != job.spared_until:
                self.spared.set(job.id, job.spared_until)
                found[job.id] = None
        for id in found:
            self.note_changes(self._table.state.attempts.get(id, ()))
        return found

    def note_updates(self, jobs: Iterable[str]) -> None:
        """Follow new priorities and time limits, for all of a job's tasks at once."""
        state = self._table.state
        for job in (state.jobs[id] for id in jobs if id in state.jobs):
            attempts = state.attempts.get(job.id, {})
            if len(attempts) < _FEW_TASKS:
                self.note_changes(attempts)
                continue
            facts = self.facts
            own = facts.job == job.seq
            facts.priority[own] = job.priorities.in_evictions
            own &= facts.ends > -math.inf
            facts.ends[own] = facts.started[own] + job.time_limit

    def sync(self) -> None:
        """Called only when a cycle needs the arrays."""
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
        facts, position = self.facts, self.positions[id]
        stayed = bool(facts.staying[position])
        facts.staying[position], facts.leaving[position] = False, True
        return stayed

    def by_node(self, among: TaskMask) -> NDArray[np.float64]:
        """What these tasks take on each node, by table column."""
        positions = np.flatnonzero(among)
        rows, nodes = self.facts.row[positions], len(self._table)
        sums = np.zeros((len(self.sizes), nodes))
        for index in (TASKS, *range(SHARES, len(sums))):
            sums[index] = np.bincount(rows, self.sizes[index][positions], nodes)
        return sums

    def _update(self, id: str) -> None:
        state = self._table.state
        allocation = state.allocations.get(id)
        job = state.jobs.get(allocation.job or "") if allocation and allocation.active else None
        if allocation is None or job is None or job.queue not in state.queues:
            if (position := self.positions.pop(id, None)) is not None:
                self.facts.clear(position)
                self._spare.append(position)
            return
        position = self.positions[id] if id in self.positions else self._add(id)
        facts, leaving = self.facts, allocation.status == "stopping"
        facts.row[position] = self._table.rows[allocation.node or ""]
        facts.queue[position] = self._queue_number(job.queue)
        facts.priority[position], facts.job[position] = job.priorities.in_evictions, job.seq
        facts.is_pod[position] = job.spec.pods is not None
        facts.started[position] = allocation.timed_from
        facts.unsaved_since[position] = allocation.unsaved_since
        facts.ends[position] = -math.inf if leaving else allocation.timed_from + job.time_limit
        facts.staying[position], facts.leaving[position] = not leaving, leaving
        facts.preemptible[position] = job.spec.preemptible and not self.spared.get(job.id, 0)
        facts.maybe_elastic[position] = job.total > job.minimum or bool(
            job.spec.pods and job.spec.pods.gang and job.total == 1
        )
        facts.movable[position] = job.is_movable
        size = [0] * len(self.sizes)
        for index, units in self._table.need(allocation.footprint):
            size[index] = units
        self.sizes[:, position] = size

    def _add(self, id: str) -> int:
        position = self.positions[id] = self._spare.pop() if self._spare else len(self.ids)
        self.ids[position : position + 1] = [id]
        if position >= len(self.facts):
            more = len(self.facts) // 2 + 16
            self.facts.grow(more)
            self.sizes = np.pad(self.sizes, ((0, 0), (0, more)))
        return position
