"""Waiting work as a forecast sees it: lines of like requests, and the order to serve them in."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.task_classes import TaskClass, task_class_of
from allotd.projections.fit.timeline import Floats, Indexes, Shape
from allotd.projections.fit.urgency import (
    AHEAD_HOURS,
    FLOOD_REQUESTS,
    FLOODING,
    OLD,
    discount,
    estimate_and_patience,
    hours_used,
    urgency,
)
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Totals, add

Request = tuple[tuple[TaskClass, int], ...]


@dataclass(slots=True)
class Line:
    """`job` stands for all its members. Each of those waits for some number of such requests."""

    index: int
    job: Job
    shapes: list[Shape]
    demand: Totals
    members: deque[tuple[Job, int]] = field(default_factory=deque)


class Lines:
    def __init__(self, table: ScratchTable, jobs: Iterable[Job]) -> None:
        self._table, state = table, table.state
        self.all: list[Line] = []
        self._by_key: dict[Hashable, Line] = {}
        self.of_job = {job.id: self._lines_for(job) for job in jobs}
        """Each job's lines, with its number of requests in each."""
        firsts = [line.job for line in self.all]
        self.queues = {path: n for n, path in enumerate({job.queue: 0 for job in firsts})}
        self._accounts = {name: n for n, name in enumerate({job.account: 0 for job in firsts})}
        self._queue = np.array([self.queues[job.queue] for job in firsts], np.intp)
        self._account = np.array([self._accounts[job.account] for job in firsts], np.intp)
        self._priority = np.array([job.priority for job in firsts], np.int64)
        self._own_priority = np.array([job.priorities.own for job in firsts], np.int64)
        times = np.array([estimate_and_patience(state, job) for job in firsts]).reshape(-1, 2)
        self._estimate, self._patience = times.T
        if len(self.queues) > 1:
            self._patience = np.full(len(firsts), state.config.reserve_after)
        self._since, self.requests = np.zeros(len(firsts)), np.zeros(len(firsts), np.int64)
        self._used = np.array([hours_used(state, name, table.now) for name in self._accounts])
        self._weights = [weight_of(state.queues[path]) for path in self.queues]
        self._served = np.zeros(len(self.queues))
        """By queue: the work that it has under way or has begun since, over its weight."""
        self._demand = np.zeros((len(table.free), len(firsts)))
        for line in self.all:
            for shape in line.shapes:
                self._demand[shape.columns, line.index] += shape.units[:, 0] * shape.tasks

    def join(self, job: Job) -> None:
        for line, count in self.of_job[job.id]:
            if not line.members:
                self._since[line.index] = job.queued_at
            line.members.append((job, count))
            self.requests[line.index] += count

    def serve(self, line: Line) -> None:
        job, count = line.members.popleft()
        self.requests[line.index] -= 1
        if count > 1:
            line.members.appendleft((job, count - 1))
        elif line.members:
            self._since[line.index] = line.members[0][0].queued_at

    def charge(self, job: Job, share: float, seconds: float, *, is_new: bool) -> None:
        if (queue := self.queues.get(job.queue)) is not None:
            self._served[queue] += share * seconds / self._weights[queue]
        if is_new:
            self._used[self._accounts[job.account]] += share * max(seconds / 3600, AHEAD_HOURS)

    def within(self, free: Floats) -> NDArray[np.bool_]:
        """The lines that wait, and ask for no more than these totals."""
        return np.asarray((self.requests > 0) & (self._demand <= free[:, None]).all(axis=0))

    def overdue(self, now: float) -> NDArray[np.bool_]:
        return np.asarray((self.requests > 0) & (self._since + self._patience <= now))

    def is_outranked(self, line: int) -> bool:
        rivals = (self._queue == self._queue[line]) & (self._priority > self._priority[line])
        return bool(self.requests[rivals].any())

    def in_order(self, lines: Indexes, now: float, *, shortest_first: bool) -> list[int]:
        """As the scheduler orders its classes, with the tree of queues flattened."""
        if len(lines) > 1:
            accounts, waiting = self._account[lines], np.bincount(self._account, self.requests)
            used = self._used[accounts]
            floods = (waiting[accounts] > FLOOD_REQUESTS) & (used >= self._used[waiting > 0].mean())
            if shortest_first:
                own = 1 / self._estimate[lines]
                claim = np.where(floods, 0, own)
            else:
                own = urgency(now - self._since[lines], self._estimate[lines])
                claim = np.where(floods, FLOODING, own)
                claim = np.where(claim < OLD, claim * discount(used), claim)
            ranks = self._own_priority[lines], self._priority[lines]
            keys = -own, -claim, -ranks[0], -ranks[1], self._served[self._queue[lines]]
            lines = lines[np.lexsort(keys)]
        ordered: list[int] = lines.tolist()
        return ordered

    def _lines_for(self, job: Job) -> list[tuple[Line, int]]:
        if not (job.is_gang and job.below_minimum):
            waiting = (group for group in job.groups.values() if group.waiting)
            return [(self._line(job, ((task_class_of(job, g), 1),)), g.waiting) for g in waiting]
        tasks = Counter[TaskClass]()
        for name, count in job.next_tasks().items():
            tasks[task_class_of(job, job.groups[name])] += count
        return [(self._line(job, tuple(tasks.items())), 1)]

    def _line(self, job: Job, request: Request) -> Line:
        is_unique = job.reserved or job.spec.max_running
        traits = job.queue, job.account, job.priorities, job.time_limit, job.spec.preemptible
        key = request, *traits, job.spec.preempts, is_unique and job.id
        if key not in self._by_key:
            demand: Totals = {}
            for task_class, count in request:
                add(demand, task_class.resources.units, count)
            shapes = [self._shape(task_class, count) for task_class, count in request]
            self.all.append(self._by_key.setdefault(key, Line(len(self.all), job, shapes, demand)))
        return self._by_key[key]

    def _shape(self, task_class: TaskClass, count: int) -> Shape:
        """Rules about other tasks are taken as they stand now."""
        table = self._table
        allowed = table.allowed(task_class.node_constraints)
        if (rules := task_class.neighbours) and (count == 1 and rules.has_rules):
            passing = table.surroundings.filter(rules)
            allowed = allowed if passing is None else allowed & passing
        return Shape.of(table, task_class, count, allowed)


def weight_of(queue: Queue) -> float:
    """Its weight beside the queues at the top, if all its relatives with work compete."""
    weight = 1.0
    for each in queue.lineage():
        siblings = each.parent.children if each.parent else ()
        rivals = sum(q.spec.weight for q in siblings if q is each or q.allocated or q.pending)
        weight *= each.spec.weight / (rivals or 1)
    return weight
