"""Waiting work, sorted into lines of jobs that ask for the same thing.

Only the head of a line is ever tried. A line that fails is closed until room appears that could
fit it, and that test is one array operation. So a cycle costs what changed, not the backlog.
"""

import heapq
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.timers import Timers
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.task_classes import shape_of
from allotd.projections.fit.waiting import asks, may_evict_from
from allotd.projections.state.jobs import Job

Floats = NDArray[np.float64]
Member = tuple[int, str]
"""A job's `seq`, and its group or nothing."""

_FACTS = np.dtype(
    [
        ("queue", np.int32),
        ("priority", np.int64),
        ("seq", np.int64),
        ("since", np.float64),
        ("time_limit", np.float64),
        ("may_evict_from", np.float64),
        ("rests_until", np.float64),
        # Lines of one kind differ only in size. A line of kind -1 is like no other.
        ("kind", np.int32),
        ("admitted", np.bool_),
        ("holder", np.bool_),
    ],
    align=True,
)
# Past this many grown nodes, one test against the best of each column stands in for them all.
_NODES_TESTED_SINGLY = 8


class Line:
    __slots__ = ("_first", "_heap", "account", "index", "key", "members", "priority")

    def __init__(self, key: Hashable, index: int, job: Job) -> None:
        self.key, self.index = key, index
        self.priority, self.account = job.priority, job.account
        self.members: dict[Member, Job] = {}
        self._heap: list[Member] = []
        self._first: tuple[Job, str | None] | None = None

    def add(self, job: Job, member: Member) -> bool:
        """Gives whether the head has changed, as `remove` does."""
        if member in self.members:
            return False
        self.members[member] = job
        heapq.heappush(self._heap, member)
        return self._heap[0] is member and self._find_head()

    def remove(self, member: Member) -> bool:
        del self.members[member]
        return self._heap[0] == member and self._find_head()

    def head(self) -> tuple[Job, str | None]:
        """The oldest job, and the group that it asks one task of, or None for its gang."""
        assert self._first is not None
        return self._first

    def _find_head(self) -> bool:
        heap = self._heap
        while heap and heap[0] not in self.members:
            heapq.heappop(heap)
        self._first = (self.members[heap[0]], heap[0][1] or None) if heap else None
        return True


class Backlog:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.lines: list[Line] = []
        self.facts: NDArray[Any] = np.zeros(0, _FACTS)
        self.need: Floats = np.zeros((len(table.free), 0))
        """By table column: the least that a node must have free for the line to be worth a try."""
        self.demand: Floats = self.need.copy()
        """By table column: all that the line's head asks for at once."""
        self.queue_numbers: dict[str, int] = {}
        self.backoffs = Timers()
        self._flags: dict[str, Mask] = {}
        self._by_key: dict[Hashable, Line] = {}
        self._kinds: dict[Hashable, int] = {}
        self._entries: dict[str, dict[str, tuple[Line, Member]]] = {}
        self._emptied: list[Line] = []
        self._spare: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._entries)

    def flag(self, name: str) -> Mask:
        """One mark for each line, by any name. A new line has none set."""
        if name not in self._flags:
            self._flags[name] = np.zeros(len(self.facts), np.bool_)
        return self._flags[name]

    def forget_verdicts(self) -> None:
        """Make every line worth another try, as after a change of config."""
        self._flags = {"waiting": self.flag("waiting")}

    def queue_number(self, path: str) -> int:
        return self.queue_numbers.setdefault(path, len(self.queue_numbers))

    def tidy(self) -> None:
        """Between cycles: recycle empty lines, and follow a table that has gained columns."""
        for line in self._emptied:
            if not line.members and self._by_key.get(line.key) is line:
                del self._by_key[line.key]
                self._spare.append(line.index)
        self._emptied.clear()
        if not self._by_key:
            self._kinds.clear()
        if len(self.need) != len(self._table.free):
            self.need = np.zeros((len(self._table.free), len(self.facts)))
            self.demand = self.need.copy()
            for line in self._by_key.values():
                self._measure(line, *line.head())

    def refresh(self, job: Job, now: float, *, admitted: bool = False) -> None:
        """Put the job in the lines where it now belongs."""
        groups = asks(job)
        if groups and job.not_before > now:
            self.backoffs.set(job.id, job.not_before)
            groups = []
        admitted = admitted or job.status != "pending"
        entries = {group or "": self._enter(job, group, admitted) for group in groups}
        for group, entry in self._entries.pop(job.id, {}).items():
            if entries.get(group) != entry:
                self._leave(*entry)
        if entries:
            self._entries[job.id] = entries

    def drop(self, job: str, line: Line | None = None) -> None:
        """Take a job out of one line or all, until it next changes."""
        entries = self._entries.get(job, {})
        for group in [line.head()[1] or ""] if line else list(entries):
            if group in entries and (line is None or entries[group][0] is line):
                self._leave(*entries.pop(group))
        if not entries:
            self._entries.pop(job, None)

    def lines_of(self, job: str) -> list[Line]:
        return [line for line, _ in self._entries.get(job, {}).values()]

    def might_fit(self, rows: list[int]) -> Mask:
        """The lines that could have a task placed on one of these nodes."""
        free = self._table.free[:, rows].clip(min=0).astype(np.float64)
        if len(rows) > _NODES_TESTED_SINGLY:
            free = free.max(axis=1, keepdims=True)
        fits = np.zeros(len(self.facts), np.bool_)
        for room in free.T:
            fits |= (self.need <= room[:, None]).all(axis=0)
        return fits

    def no_easier_than(self, line: Line, among: Mask) -> NDArray[np.intp]:
        """This line, and those among the others that can't fit where it does not."""
        kind = self.facts["kind"][line.index]
        if kind < 0:
            return np.array([line.index])
        alike = np.flatnonzero(among & (self.facts["kind"] == kind))
        larger = (self.need[:, alike] >= self.need[:, [line.index]]).all(axis=0)
        return np.append(alike[larger], line.index)

    def next_to_have_waited(self, delay: float, now: float) -> float:
        """When the next line's head will have waited `delay`."""
        times = self.facts["since"][self.flag("waiting")] + delay
        return float(times[times > now].min(initial=math.inf))

    def _enter(self, job: Job, group: str | None, admitted: bool) -> tuple[Line, Member]:
        spec = job.submission.data
        if group is None:
            groups = job.groups.values()
            shapes = tuple((shape_of(job, g), g.task.count, g.task.min_available) for g in groups)
            ask: Hashable = (shapes, job.minimum)
            bound = bool(job.present(job.counts))
        else:
            ask = shape = shape_of(job, job.groups[group])
            bound = bool(spec.within or shape.max_per_node) and job.total > 1
        # A hold, or tasks that are already placed, make a job unlike all others.
        own = (job.id, job.hold and job.hold.claim) if bound or job.hold else None
        rank = (spec.queue, job.priority, job.account, admitted)
        key = (rank, ask, spec.within, spec.preemptible, job.time_limit, may_evict_from(job), own)
        line = self._by_key.get(key) or self._open_line(key, job, group, admitted, bound)
        if bound:
            # Where it may go depends on its other tasks, which may be what has changed.
            self._forget(line)
        member = (job.submission.seq, group or "")
        if line.add(job, member):
            self._note_head(line)
        return line, member

    def _leave(self, line: Line, member: Member) -> None:
        if line.remove(member):
            self._note_head(line)

    def _note_head(self, line: Line) -> None:
        self.flag("waiting")[line.index] = bool(line.members)
        if line.members:
            job = line.head()[0]
            self.facts["seq"][line.index] = job.seq
            self.facts["since"][line.index] = job.queued_at
        else:
            self._emptied.append(line)

    def _open_line(
        self, key: Hashable, job: Job, group: str | None, admitted: bool, bound: bool
    ) -> Line:
        line = Line(key, self._spare.pop() if self._spare else len(self.lines), job)
        self.lines[line.index : line.index + 1] = [line]
        if line.index >= len(self.facts):
            self._grow(len(self.facts) // 2 + 16)
        self._by_key[key] = line
        kind = -1
        if group is not None and not bound:
            alike = (shape_of(job, job.groups[group]).constraint, job.spec.within)
            kind = self._kinds.setdefault(alike, len(self._kinds))
        # A claim on single tasks is taken up slot by slot. Any other hold is used through its line.
        holder = job.hold is not None and (group is None or not job.hold.claim)
        queue = self.queue_number(job.queue)
        times = (0, job.time_limit, may_evict_from(job), 0)
        self.facts[line.index] = (queue, job.priority, 0, *times, kind, admitted, holder)
        self._forget(line)
        self._measure(line, job, group)
        return line

    def _forget(self, line: Line) -> None:
        for name, marks in self._flags.items():
            if name != "waiting":
                marks[line.index] = False

    def _measure(self, line: Line, job: Job, group: str | None) -> None:
        table = self._table
        needs = []
        for each in job.groups.values() if group is None else [job.groups[group]]:
            needs.append([0] * len(self.need))
            for column, units in table.need(each.task.resources):
                needs[-1][column] = units
        self.need[:, line.index] = needs[0] if len(needs) == 1 else np.min(needs, axis=0)
        if group is None:
            self.demand[:, line.index] = 0
            for column, units in table.in_columns(job.demand(job.next_tasks())):
                self.demand[column, line.index] = units
        else:
            self.demand[:, line.index] = needs[0]

    def _grow(self, more: int) -> None:
        self.facts = np.concatenate([self.facts, np.zeros(more, _FACTS)])
        self.need = np.pad(self.need, ((0, 0), (0, more)))
        self.demand = np.pad(self.demand, ((0, 0), (0, more)))
        self._flags = {name: np.pad(marks, (0, more)) for name, marks in self._flags.items()}
