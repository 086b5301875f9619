"""The order in which waiting work is served.

Queues go by their weighted use, past and present, at every level. Within a queue, jobs go by
priority, and then by their urgency, less for a user who has used much.
"""

import heapq
import math
from collections.abc import Iterator
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.backlog import EquivalenceClass
from allotd.daemon.scheduling.cache.columns import Floats
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.projections.fit.fair_share import Branch, Usage
from allotd.projections.fit.urgency import FLOOD_REQUESTS, FLOODING, OLD, discount, urgency
from allotd.projections.state.queues import Queue

# A mean of equal numbers can differ from them in its last bits.
_JUST_UNDER = 1 - 1e-12


def in_order(
    cycle: Cycle, wanted: ClassMask, usage: Usage, *, shortest_first: bool = False
) -> Iterator[EquivalenceClass]:
    """Yields the next class to serve, recomputing the shares each time.

    The caller either serves the class's oldest job, or clears the class in `wanted`.
    """
    indexes = np.flatnonzero(wanted)
    if not len(indexes):
        return
    if len(indexes) == 1 or cycle.has_room_for_all:
        for index in indexes[np.argsort(cycle.backlog.facts.seq[indexes])].tolist():
            eq_class = cycle.backlog.classes[index]
            while eq_class.members and wanted[index]:
                yield eq_class
        return
    facts, paths = cycle.backlog.facts, list(cycle.backlog.queue_numbers)
    numbers = facts.queue[indexes]
    by_queue = np.argsort(numbers, kind="stable")
    indexes, numbers = indexes[by_queue], numbers[by_queue]
    starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()]
    oldest = np.minimum.reduceat(facts.seq[indexes], starts).tolist()
    root, urgencies = _Siblings(cycle, usage), _Urgencies(cycle, shortest_first)
    for seq, start, end in sorted(zip(oldest, starts, [*starts[1:], len(indexes)], strict=True)):
        queue = cycle.queues[paths[numbers[start]]]
        root.add(list(queue.lineage()), _Jobs(cycle, wanted, indexes[start:end], urgencies), seq)
    while eq_class := root.next():
        yield eq_class


class _Urgencies:
    """The urgency of each class's oldest job. One that has room reserved is the most urgent."""

    def __init__(self, cycle: Cycle, shortest_first: bool) -> None:
        self._facts, self._now, self.shortest_first = cycle.backlog.facts, cycle.now, shortest_first
        self.values: list[float] = self._of(slice(None)).tolist()
        self.requests = np.bincount(self._facts.account, self._facts.requests)

    def follow_head(self, index: int) -> float:
        return float(self._of(slice(index, index + 1))[0])

    def _of(self, classes: slice) -> Floats:
        facts = self._facts
        if self.shortest_first:
            return np.reciprocal(facts.estimate[classes] + 1)
        values = urgency(self._now - facts.since[classes], facts.estimate[classes])
        values[facts.has_reserved_room[classes]] = math.inf
        return values


class _Jobs:
    """One queue's own classes. They are sorted only if the queue gets a turn."""

    def __init__(
        self, cycle: Cycle, wanted: ClassMask, indexes: NDArray[np.intp], urgencies: _Urgencies
    ) -> None:
        self._cycle, self._wanted, self._urgencies = cycle, wanted, urgencies
        self._unsorted: list[int] | None = indexes.tolist()
        self._classes: dict[str, list[tuple[tuple[int, int], float, int, int]]] = {}
        self._accounts: list[tuple[int, float, int, str]] = []
        self._mean_use = 0.0

    def next(self) -> EquivalenceClass | None:
        if self._unsorted is not None:
            self._sort(self._unsorted)
            self._unsorted = None
        while self._accounts:
            account = self._accounts[0][-1]
            eq_class = self._first_of(account)
            if eq_class is None:
                heapq.heappop(self._accounts)
            elif len(self._accounts) == 1 or (rank := self._rank(account)) == self._accounts[0]:
                return eq_class
            else:
                heapq.heapreplace(self._accounts, rank)
        return None

    def _sort(self, indexes: list[int]) -> None:
        classes, urgencies = self._cycle.backlog.classes, self._urgencies.values
        for index in indexes:
            if (eq_class := classes[index]).members and self._wanted[index]:
                entry = eq_class.rank, -urgencies[index], eq_class.head()[0].seq, index
                heapq.heappush(self._classes.setdefault(eq_class.account, []), entry)
        if len(self._classes) == 1:
            self._accounts = [(0, 0, 0, next(iter(self._classes)))]
        elif self._classes:
            self._mean_use = fmean(map(self._cycle.hours_used, self._classes))
            self._accounts = sorted(map(self._rank, self._classes))

    def _first_of(self, account: str) -> EquivalenceClass | None:
        heap = self._classes[account]
        while heap:
            rank, _, seq, index = heap[0]
            eq_class = self._cycle.backlog.classes[index]
            if not (eq_class.members and self._wanted[index]):
                heapq.heappop(heap)
            elif (head := eq_class.head()[0].seq) == seq:
                return eq_class
            else:
                heapq.heapreplace(heap, (rank, -self._urgencies.follow_head(index), head, index))
        return None

    def _rank(self, account: str) -> tuple[int, float, int, str]:
        (priority, _), negated, seq, index = self._classes[account][0]
        claim, urgencies, used = -negated, self._urgencies, self._cycle.hours_used(account)
        requests = urgencies.requests[self._cycle.backlog.facts.account[index]]
        if requests > FLOOD_REQUESTS and used >= self._mean_use * _JUST_UNDER and claim < math.inf:
            claim = 0 if urgencies.shortest_first else FLOODING * discount(used)
            return priority, -claim or used, seq, account
        if claim < OLD and not urgencies.shortest_first:
            claim *= discount(used)
        return priority, -claim, seq, account


class _Siblings:
    """The branches under one queue, or at the top. On equal shares the oldest work goes first."""

    def __init__(self, cycle: Cycle, usage: Usage) -> None:
        self._cycle, self._usage = cycle, usage
        self._below: dict[Branch, _Siblings | _Jobs] = {}
        self._heap: list[tuple[float, int, Branch]] = []

    def add(self, lineage: list[Queue], jobs: _Jobs, seq: int, above: Queue | None = None) -> None:
        branch = Branch(lineage.pop()) if lineage else Branch(above, own=True) if above else None
        assert branch is not None
        if branch not in self._below:
            is_leaf = branch.own or not branch.queue.children
            self._below[branch] = jobs if is_leaf else _Siblings(self._cycle, self._usage)
            heapq.heappush(self._heap, (self._share(branch), seq, branch))
        if isinstance(below := self._below[branch], _Siblings):
            below.add(lineage, jobs, seq, branch.queue)

    def next(self) -> EquivalenceClass | None:
        while self._heap:
            share, seq, branch = self._heap[0]
            if len(self._heap) > 1 and (current := self._share(branch)) != share:
                heapq.heapreplace(self._heap, (current, seq, branch))
            elif eq_class := self._below[branch].next():
                return eq_class
            else:
                heapq.heappop(self._heap)
        return None

    def _share(self, branch: Branch) -> float:
        return self._cycle.caches.shares.rank(branch, self._usage)
