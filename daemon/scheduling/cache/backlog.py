"""Waiting work, sorted into equivalence classes: jobs that ask for the same thing.

Only the oldest job of a class is ever tried, and a verdict on it holds for the whole class. So the
cost of a cycle depends on what changed, and not on the length of the backlog.
"""

import heapq
import math
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.columns import Columns, Floats, column
from allotd.daemon.scheduling.cache.timers import Timers
from allotd.daemon.scheduling.cache.verdicts import ClassMask, Verdicts
from allotd.events.quantities import WHOLE_GPU
from allotd.projections.constraints.labels import Ints
from allotd.projections.constraints.nodes import RunsAs
from allotd.projections.fit.node_table import GPU, LARGEST, WHOLE, NodeTable
from allotd.projections.fit.task_classes import NodeConstraints, task_class_of
from allotd.projections.fit.urgency import estimate_and_patience
from allotd.projections.fit.waiting import (
    RequestKey,
    depends_on_peers,
    may_evict_from,
    request_key,
    requests_of,
)
from allotd.projections.state.jobs import Job

Entry = tuple[int, str]
"""A job's `seq`, and the group that it asks one task of, or "" for its gang."""

_TIES = frozenset(("labels", "near", "apart", "spread", "within", "exclusive"))
UNIQUE = -1
"""The `family` of a class that can't be compared with any other."""
# Above this many nodes, one test against each column's maximum replaces a test for each node.
_NODES_TESTED_SINGLY = 8
# A user with very many classes has them estimated again only after a pause.
_CLASSES_PER_SECOND_OF_PAUSE = 256


class ClassKey(NamedTuple):
    request: RequestKey
    admitted: bool


@dataclass
class ClassFacts(Columns):
    waiting: ClassMask = column(np.bool_)
    """The class has jobs in it."""
    admitted: ClassMask = column(np.bool_)
    has_reserved_room: ClassMask = column(np.bool_)
    exclusive: ClassMask = column(np.bool_)
    """It has an exclusive task, so its cost under a quota depends on the nodes."""
    is_mixed: ClassMask = column(np.bool_)
    """It is a gang of several groups, which may start with other tasks than its `demand` counts."""
    queue: NDArray[np.int32] = column(np.int32)
    priority: Ints = column(np.int64)
    eviction_priority: Ints = column(np.int64)
    of_pods: ClassMask = column(np.bool_)
    preemptible: ClassMask = column(np.bool_)
    time_limit: Floats = column(np.float64)
    estimate: Floats = column(np.float64)
    is_learned: ClassMask = column(np.bool_)
    """Its `estimate` comes from runs that have ended."""
    patience: Floats = column(np.float64)
    """How long its jobs wait before room is reserved for one, while no other queue has work."""
    account: NDArray[np.int32] = column(np.int32)
    requests: Ints = column(np.int64)
    """About how many tasks and gangs wait in it."""
    has_ties: ClassMask = column(np.bool_)
    """It has had a job of several tasks, or one that a quota or other tasks bear on."""
    grace: Floats = column(np.float64)
    may_evict_from: Floats = column(np.float64)
    family: NDArray[np.int32] = column(np.int32)
    """Classes of one family have the same constraints, and differ only in size."""
    public: NDArray[np.int32] = column(np.int32)
    """The number of its constraints, if it could use no node that is kept for its user."""
    seq: Ints = column(np.int64)
    """The `seq` of the class's oldest job. `since` is that job's too."""
    since: Floats = column(np.float64)
    rests_until: Floats = column(np.float64)


class EquivalenceClass:
    __slots__ = ("_first", "_heap", "account", "index", "key", "members", "rank")

    def __init__(self, key: ClassKey, index: int, job: Job) -> None:
        self.key, self.index = key, index
        self.account = job.account
        self.rank = -job.priority, -job.priorities.own
        """The first part orders users' jobs, and the second only one user's."""
        self.members: dict[Entry, Job] = {}
        self._heap: list[Entry] = []
        self._first: tuple[Job, str | None] | None = None

    def add(self, job: Job, entry: Entry) -> bool:
        """Returns whether the head has changed, as `remove` does."""
        if entry in self.members:
            return False
        self.members[entry] = job
        heapq.heappush(self._heap, entry)
        return self._heap[0] is entry and self._find_head()

    def remove(self, entry: Entry) -> bool:
        del self.members[entry]
        return self._heap[0] == entry and self._find_head()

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
        self.classes: list[EquivalenceClass] = []
        self.facts, self.verdicts = ClassFacts(), Verdicts()
        self.need: Floats = np.zeros((len(table.free), 0))
        """By table column: the least that a node must have free to take any task of the class."""
        self.demand: Floats = self.need.copy()
        """By table column: all that the head of the class asks for at once."""
        self.queue_numbers: dict[str, int] = {}
        self.opened = 0
        """How many classes have ever been opened."""
        self.backoffs = Timers()
        self._by_key: dict[ClassKey, EquivalenceClass] = {}
        self._families: dict[Hashable, int] = {}
        self._public: dict[NodeConstraints, int] = {}
        self._accounts: dict[str, int] = {}
        self._relearning = Timers()
        self._entries: dict[str, dict[str, tuple[EquivalenceClass, Entry]]] = {}
        self._emptied: list[EquivalenceClass] = []
        self._spare: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._entries)

    def queue_number(self, path: str) -> int:
        return self.queue_numbers.setdefault(path, len(self.queue_numbers))

    def tidy(self) -> None:
        """Between cycles: recycle empty classes, and follow a table that has gained columns."""
        known = len(self._spare)
        for eq_class in self._emptied:
            if not eq_class.members and self._by_key.get(eq_class.key) is eq_class:
                del self._by_key[eq_class.key]
                self._spare.append(eq_class.index)
        if recycled := self._spare[known:]:
            self.verdicts.clear(np.array(recycled))
            self.facts.clear(np.array(recycled))
        self._emptied.clear()
        if not self._by_key:
            self._families.clear()
            self._accounts.clear()
            self._public.clear()
        if len(self.need) != len(self._table.free):
            self.need = np.zeros((len(self._table.free), len(self.facts)))
            self.demand = self.need.copy()
            for eq_class in self._by_key.values():
                self._measure(eq_class, *eq_class.head())

    def refresh(self, job: Job, now: float, *, admitted: bool = False) -> None:
        """Put the job in the classes where it now belongs."""
        if not job.waiting and job.id not in self._entries:
            return
        groups = requests_of(job)
        if groups and job.not_before > now:
            self.backoffs.set(job.id, job.not_before)
            groups = []
        admitted = admitted or job.status != "pending"
        entries = {group or "": self._enter(job, group, admitted) for group in groups}
        for group, former in self._entries.pop(job.id, {}).items():
            if entries.get(group) != former:
                self._leave(*former)
        if entries:
            self._entries[job.id] = entries

    def drop(self, job: str, eq_class: EquivalenceClass | None = None) -> None:
        """Take a job out of one class, or all, until it next changes."""
        entries = self._entries.get(job, {})
        for group in [eq_class.head()[1] or ""] if eq_class else list(entries):
            if group in entries and (eq_class is None or entries[group][0] is eq_class):
                self._leave(*entries.pop(group))
        if not entries:
            self._entries.pop(job, None)

    def classes_of(self, job: str) -> list[EquivalenceClass]:
        return [eq_class for eq_class, _ in self._entries.get(job, {}).values()]

    def by_queue(self, value: Callable[[str], float]) -> Floats:
        """For each class, a value that depends on the path of its queue."""
        queues = self._table.state.queues
        values = [value(path) if path in queues else 0 for path in self.queue_numbers]
        by_class: Floats = np.array(values or [0], np.float64)[self.facts.queue]
        return by_class

    def asking_at_most(self, among: ClassMask, bound: Callable[[str], list[float]]) -> ClassMask:
        """Those classes whose demand is within a bound that depends on their queue."""
        indexes, paths = np.flatnonzero(among), list(self.queue_numbers)
        result = np.zeros_like(among)
        if len(indexes):
            numbers, positions = np.unique(self.facts.queue[indexes], return_inverse=True)
            bounds = np.array([bound(paths[number]) for number in numbers]).T
            result[indexes] = (self.demand[:, indexes] <= bounds[:, positions]).all(axis=0)
        return result

    def may_use_reserved_room(self, reservers: dict[str, Job]) -> ClassMask:
        """The classes that have room reserved, or outrank the job in their queue that has."""
        classes = self.facts.has_reserved_room.copy()
        if reservers:
            classes |= self.facts.priority > self.by_queue(
                lambda path: reservers[path].priority if path in reservers else math.inf
            )
        return classes

    def might_fit(self, table: NodeTable, rows: list[int]) -> ClassMask:
        """The classes that could have a task placed on one of these nodes."""
        free = np.maximum(table.free[:, rows], 0)
        if len(rows) > _NODES_TESTED_SINGLY:
            free = free.max(axis=1, keepdims=True)
        fits = np.asarray((self.need[:, :, None] <= free[:, None]).all(axis=0))
        return np.asarray(fits.any(axis=1))

    def within_totals(self, table: NodeTable) -> ClassMask:
        """The classes that ask for no more than is free on all nodes together."""
        free = np.maximum(table.free[GPU:], 0).sum(axis=1, dtype=np.float64, keepdims=True)
        return np.asarray((self.demand[GPU:] <= free).all(axis=0) | self.facts.is_mixed)

    def all_fit(self, among: ClassMask) -> bool:
        """Whether these classes are sure to find room now, in whatever order they are placed."""
        facts, table, indexes = self.facts, self._table, np.flatnonzero(among)
        if facts.has_ties[indexes].any():
            return False
        need = self.need[:, indexes].max(axis=1)
        # A share of a GPU may open a whole one.
        need[WHOLE], need[LARGEST] = math.ceil(need[GPU] / WHOLE_GPU), 0
        room = (table.free[need > 0] // need[need > 0, None]).min(axis=0).clip(min=0)
        kinds, wanted = [*self._public], facts.requests[indexes].sum()
        used = np.unique(facts.public[indexes]).tolist()
        return all(room[table.allowed(kinds[each])].sum() >= wanted for each in used)

    def no_easier_than(self, eq_class: EquivalenceClass, among: ClassMask) -> NDArray[np.intp]:
        """This class, and each of the others that can't fit wherever this one does not."""
        family = self.facts.family[eq_class.index]
        if family == UNIQUE:
            return np.array([eq_class.index])
        alike = np.flatnonzero(among & (self.facts.family == family))
        larger = (self.need[:, alike] >= self.need[:, [eq_class.index]]).all(axis=0)
        return np.append(alike[larger], eq_class.index)

    def reconfigure(self) -> None:
        for index in np.flatnonzero(self.facts.waiting).tolist():
            self._estimate(index, job := self.classes[index].head()[0])
            self.facts.has_ties[index] |= self._has_ties(job)

    def usual_hours(self, among: ClassMask) -> dict[str, float]:
        """By queue, the cluster's hours that a job is known to take. Large jobs weigh more."""
        if not len(known := np.flatnonzero(among & self.facts.is_learned)):
            return {}
        whole = np.array(self._table.column_of(self._table.state.capacity, 0)).clip(min=1)
        shares = (self.demand[:, known] / whole[:, None]).max(axis=0)
        numbers, groups = np.unique(self.facts.queue[known], return_inverse=True)
        each = shares * self.facts.estimate[known] / 3600
        work = each * self.facts.requests[known]
        hours = np.bincount(groups, work * each) / np.bincount(groups, work).clip(min=1e-9)
        paths = list(self.queue_numbers)
        return {paths[n]: usual for n, usual in zip(numbers.tolist(), hours.tolist(), strict=True)}

    def relearn(self, accounts: Collection[str], now: float) -> None:
        """Follow new run times of these users."""
        if accounts:
            unknown = ~self.facts.is_learned & (self.facts.time_limit == math.inf)
            self.facts.estimate[unknown] = self._table.state.run_times.usual
        for account in (each for each in accounts if each in self._accounts):
            pause = len(self._classes_of_user(account)) // _CLASSES_PER_SECOND_OF_PAUSE
            self._relearning.set(account, self._relearning.get(account, now + pause))
        for account in self._relearning.expired(now):
            for index in self._classes_of_user(account):
                self._estimate(index, self.classes[index].head()[0])

    def _classes_of_user(self, account: str) -> list[int]:
        own = self.facts.waiting & (self.facts.account == self._accounts.get(account, -1))
        indexes: list[int] = np.flatnonzero(own).tolist()
        return indexes

    def _estimate(self, index: int, job: Job) -> None:
        facts, state = self.facts, self._table.state
        facts.estimate[index], facts.patience[index] = estimate_and_patience(state, job)
        facts.is_learned[index] = job.account in state.run_times.by_account

    def _enter(self, job: Job, group: str | None, admitted: bool) -> tuple[EquivalenceClass, Entry]:
        key = ClassKey(request_key(self._table.state, job, group), admitted)
        eq_class = self._by_key.get(key) or self._open_class(key, job, group)
        entry = (job.submission.seq, group or "")
        if eq_class.add(job, entry):
            self._note_head(eq_class)
        self.facts.requests[eq_class.index] = len(eq_class.members)
        if job.total > 1:
            self.facts.requests[eq_class.index] += job.groups[group].waiting - 1 if group else 0
            self.facts.has_ties[eq_class.index] = True
        return eq_class, entry

    def _leave(self, eq_class: EquivalenceClass, entry: Entry) -> None:
        if eq_class.remove(entry):
            self._note_head(eq_class)
        self.facts.requests[eq_class.index] = len(eq_class.members)

    def _note_head(self, eq_class: EquivalenceClass) -> None:
        facts, index = self.facts, eq_class.index
        facts.waiting[index] = bool(eq_class.members)
        if eq_class.members:
            job = eq_class.head()[0]
            facts.seq[index], facts.since[index] = job.seq, job.queued_at
        else:
            self._emptied.append(eq_class)

    def _open_class(self, key: ClassKey, job: Job, group: str | None) -> EquivalenceClass:
        index = self._spare.pop() if self._spare else len(self.classes)
        eq_class = self._by_key[key] = EquivalenceClass(key, index, job)
        self.classes[index : index + 1], self.opened = [eq_class], self.opened + 1
        if index >= len(self.facts):
            self._grow(len(self.facts) // 2 + 16)
        facts = self.facts
        facts.admitted[index] = key.admitted
        facts.queue[index], facts.priority[index] = self.queue_number(job.queue), job.priority
        facts.time_limit[index], facts.may_evict_from[index] = job.time_limit, may_evict_from(job)
        facts.eviction_priority[index] = job.priorities.in_evictions
        facts.of_pods[index] = job.spec.pods is not None
        facts.preemptible[index], facts.grace[index] = job.spec.preemptible, job.grace
        facts.family[index] = self._family(job, group)
        public = _for_anyone(task_class_of(job, job.group(group)).node_constraints)
        facts.public[index] = self._public.setdefault(public, len(self._public))
        facts.account[index] = self._accounts.setdefault(job.account, len(self._accounts))
        self._estimate(index, job)
        facts.is_mixed[index] = group is None and len(job.groups) > 1
        facts.has_ties[index] = self._has_ties(job)
        if "exclusive" in job.job_class.fields:
            groups = job.groups.values() if group is None else [job.groups[group]]
            facts.exclusive[index] = any(each.task.exclusive for each in groups)
        if job.reserved:
            # Nominations for single tasks are placed slot by slot, and not through their class.
            facts.has_reserved_room[index] = bool(group is None or job.reservation)
        self._measure(eq_class, job, group)
        return eq_class

    def _has_ties(self, job: Job) -> bool:
        queue = self._table.state.queues.get(job.queue)
        return not queue or queue.binds(job) or not _TIES.isdisjoint(job.job_class.fields)

    def _family(self, job: Job, group: str | None) -> int:
        if group is None or depends_on_peers(job, group):
            return UNIQUE
        task_class = task_class_of(job, job.groups[group])
        constraints = task_class.node_constraints, task_class.gang_constraints
        return self._families.setdefault(constraints, len(self._families))

    def _measure(self, eq_class: EquivalenceClass, job: Job, group: str | None) -> None:
        table, index = self._table, eq_class.index
        needs = []
        for each in job.groups.values() if group is None else [job.groups[group]]:
            needs.append([0] * len(self.need))
            for position, units in table.need(each.footprint):
                needs[-1][position] = units
        self.need[:, index] = needs[0] if len(needs) == 1 else np.min(needs, axis=0)
        if group is None:
            self.demand[:, index] = 0
            for position, units in table.in_columns(job.demand(job.next_tasks())):
                self.demand[position, index] = units
        else:
            self.demand[:, index] = needs[0]

    def _grow(self, more: int) -> None:
        self.facts.grow(more)
        self.verdicts.grow(more)
        self.need = np.pad(self.need, ((0, 0), (0, more)))
        self.demand = np.pad(self.demand, ((0, 0), (0, more)))


@lru_cache(maxsize=16_384)
def _for_anyone(constraints: NodeConstraints) -> NodeConstraints:
    return NodeConstraints(tuple(RunsAs("") if type(c) is RunsAs else c for c in constraints.all))
