"""The order in which waiting work is served.

Queues go by their weighted use, past and present, at every level. Within a queue, jobs go by
priority, then by the user who has used least lately, then by age.
"""

import heapq
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.backlog import EquivalenceClass
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.projections.fit.fair_share import Branch, Usage
from allotd.projections.state.queues import Queue


def in_order(cycle: Cycle, wanted: ClassMask, usage: Usage) -> Iterator[EquivalenceClass]:
    """Yields the next class to serve, recomputing the shares each time.

    The caller either serves the class's oldest job, or clears the class in `wanted`.
    """
    indexes = np.flatnonzero(wanted)
    if not len(indexes):
        return
    facts, paths = cycle.backlog.facts, list(cycle.backlog.queue_numbers)
    numbers = facts.queue[indexes]
    by_queue = np.argsort(numbers, kind="stable")
    indexes, numbers = indexes[by_queue], numbers[by_queue]
    starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()]
    oldest = np.minimum.reduceat(facts.seq[indexes], starts).tolist()
    root = _Siblings(cycle, usage)
    for seq, start, end in sorted(zip(oldest, starts, [*starts[1:], len(indexes)], strict=True)):
        queue = cycle.queues[paths[numbers[start]]]
        root.add(list(queue.lineage()), _Jobs(cycle, wanted, indexes[start:end]), seq)
    while eq_class := root.next():
        yield eq_class


class _Jobs:
    """One queue's own classes. They are sorted only if the queue gets a turn."""

    def __init__(self, cycle: Cycle, wanted: ClassMask, indexes: NDArray[np.intp]) -> None:
        self._cycle, self._wanted = cycle, wanted
        self._unsorted: NDArray[np.intp] | None = indexes
        self._classes: dict[str, list[tuple[tuple[int, int], int, int]]] = {}
        self._accounts: list[tuple[int, float, int, str]] = []

    def next(self) -> EquivalenceClass | None:
        if self._unsorted is not None:
            self._sort(self._unsorted[self._wanted[self._unsorted]])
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

    def _sort(self, indexes: NDArray[np.intp]) -> None:
        backlog = self._cycle.backlog
        for index, seq in zip(indexes.tolist(), backlog.facts.seq[indexes].tolist(), strict=True):
            eq_class = backlog.classes[index]
            self._classes.setdefault(eq_class.account, []).append((eq_class.rank, seq, index))
        for heap in self._classes.values():
            heapq.heapify(heap)
        self._accounts = sorted(map(self._rank, self._classes))

    def _first_of(self, account: str) -> EquivalenceClass | None:
        heap = self._classes[account]
        while heap:
            rank, seq, index = heap[0]
            eq_class = self._cycle.backlog.classes[index]
            if not (eq_class.members and self._wanted[index]):
                heapq.heappop(heap)
            elif (head := eq_class.head()[0].seq) == seq:
                return eq_class
            else:
                heapq.heapreplace(heap, (rank, head, index))
        return None

    def _rank(self, account: str) -> tuple[int, float, int, str]:
        (priority, _), seq, _ = self._classes[account][0]
        return priority, self._cycle.recent_use(account), seq, account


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
