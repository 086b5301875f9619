"""Plays the scheduler's rules forward from now, with no new arrivals, until the jobs have started.

It is far cheaper than the scheduler, and so coarser: it sums a node's GPUs, places by best fit, and
does not run an evicted task again.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.waiting import may_evict_from
from allotd.projections.forecast.floor import FAR, Floor, Room, Run
from allotd.projections.forecast.lengths import Lengths
from allotd.projections.forecast.limits import Limits
from allotd.projections.forecast.lines import Line, Lines
from allotd.projections.forecast.victims import Rights
from allotd.projections.state.budgets import Purse
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import dominant_share

# Planning a reservation looks at every run, so among many it is done only now and then.
_RUNS_PER_STEP_OF_PAUSE = 50
_MOST_RESERVATIONS = 4


class _Reservation(NamedTuple):
    starts: float
    rooms: list[Room]


class Play:
    """`starts` gets the time at which each job is given its next task."""

    def __init__(self, table: ScratchTable, jobs: Collection[Job], lengths: Lengths) -> None:
        self._table, self._state, self._lengths = table, table.state, lengths
        self.now, self.effort = table.now, 0.0
        self.starts: dict[str, float] = {}
        self.begun: list[tuple[Run, float, float]] = []
        """What it has started, each with its start and its likely end."""
        self.lines, self.floor = Lines(table, jobs), Floor(table)
        self._limits, self._rights = Limits(self._state, self.now), Rights(self._state)
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._stuck = np.zeros(len(self.lines.all), np.bool_)
        """The lines that were tried since room last grew."""
        self._reserved: dict[int, _Reservation] = {}
        self._plans_from = 0.0
        self._open = Counter[str]()
        """By job: its runs, and its requests that have yet to start."""
        self.unready: dict[str, tuple[Job, set[tuple[bool, str]]]] = {}
        """The jobs that wait for others: for each, whether only its start is needed, and its id."""
        self.not_due: dict[str, Job] = {}
        self._dependants: dict[tuple[bool, str], list[str]] = {}
        for run, task in self.floor.running():
            self._limits.adopt(run.job, run.tasks)
            self._begin(run, lengths.left(run.job, task, self.now), is_new=False)
        for job in jobs:
            self._enter(job)
        for window in self._state.windows.values():
            self._at(window.end, self._unstick)
        for time, purse in self._limits.renewals():
            self._at(time, partial(self._renew, purse, 2))

    def run(self, until_started: Collection[str], most_effort: float) -> bool:
        """Returns whether it came to an end within the effort."""
        awaited = list(until_started)
        while self.effort < most_effort:
            if not self._serve():
                while awaited and awaited[-1] in self.starts:
                    awaited.pop()
                if not (awaited and self._events):
                    return True
                self._advance(most_effort)
        return False

    def run_until(self, time: float, most_effort: float) -> bool:
        """Start every task that can start by then. Returns whether the effort was enough."""
        while self.effort < most_effort:
            if not self._serve():
                if not self._events or self._events[0][0] > time:
                    return True
                self._advance(most_effort)
        return False

    def _advance(self, most_effort: float) -> None:
        self.now = max(self.now, self._events[0][0])
        while self._events and self._events[0][0] <= self.now and self.effort < most_effort:
            heapq.heappop(self._events)[2]()

    def _at(self, time: float, action: Callable[[], object]) -> None:
        if time < math.inf:
            heapq.heappush(self._events, (time, next(self._order), action))

    def _enter(self, job: Job) -> None:
        self._open[job.id] += sum(requests for _, requests in self.lines.of_job[job.id])
        if job.blockers:
            awaited = {(kind == "after_started", other) for kind, other in job.blockers}
            self.unready[job.id] = job, awaited
            for each in awaited:
                self._dependants.setdefault(each, []).append(job.id)
        else:
            self._when_due(job)
        if job.reserved and job.reserved.slots and self.lines.of_job[job.id]:
            nodes: dict[str, list[str]] = {}
            for slot in job.reserved.slots:
                nodes.setdefault(slot.task, []).append(slot.node)
            rooms = [self.floor.room_at(job.groups[g].footprint, on) for g, on in nodes.items()]
            starts = -math.inf if job.nomination else job.reserved.starts or FAR
            self._reserved[self.lines.of_job[job.id][0][0].index] = _Reservation(starts, rooms)

    def _when_due(self, job: Job) -> None:
        if job.not_before > self.now:
            self.not_due[job.id] = job
            self._at(job.not_before, partial(self._when_due, job))
            return
        self.not_due.pop(job.id, None)
        self.lines.join(job)
        if self._state.config.evict_for and not job.nomination:
            for line, _ in self.lines.of_job[job.id]:
                if len(line.members) == 1 and self._rights.has_any(line):
                    delay = self._state.config.preemption_delay
                    self._at(
                        max(job.queued_at + delay, may_evict_from(job)), partial(self._evict, line)
                    )

    def _reached(self, event: tuple[bool, str]) -> None:
        for id in self._dependants.pop(event, ()):
            job, awaited = self.unready[id]
            awaited.remove(event)
            if not awaited:
                del self.unready[id]
                self._when_due(job)

    def _serve(self) -> bool:
        """Start one request, or reserve room for one. Returns whether it did."""
        lines, reserved = self.lines, self._reserved
        self.effort += 1 + (len(lines.all) + len(self._table)) / 2000
        for index in [each for each in reserved if not self._stuck[each]]:
            if not lines.is_outranked(index) and self._start(lines.all[index]):
                return True
        free = self.floor.free.copy()
        for rows, amounts in (room for each in reserved.values() for room in each.rooms):
            free[:, rows] += amounts
        fitting = lines.within(np.maximum(free, 0).sum(axis=1)) & ~self._stuck
        may_plan = self.effort >= self._plans_from
        if may_plan and fitting.any():
            self._revise()
        reserving = {lines.all[index].job.queue for index in reserved}
        paths = len(lines.queues)
        may_reserve = may_plan and len(reserving) < min(paths, _MOST_RESERVATIONS)
        overdue = lines.overdue(self.now) if may_reserve else np.zeros_like(fitting)
        wanted = np.flatnonzero(fitting | overdue)
        self.effort += len(wanted) / 200
        for index in lines.in_order(wanted, self.now, shortest_first=len(reserving) == paths):
            line = lines.all[index]
            if fitting[index] and self._start(line):
                return True
            is_next = overdue[index] and line.job.queue not in reserving
            if is_next and self.effort >= self._plans_from and self._reserve(line):
                return True
        return False

    def _start(self, line: Line) -> bool:
        self.effort += len(line.shapes) * (1 + len(self._table) / 2000)
        self._stuck[line.index] = True
        if not line.members:
            return False
        job, limits = line.members[0][0], self._limits
        if (is_bound := limits.bind(job)) and not limits.allow(job, line.demand):
            return False
        usable = [
            room
            for index, each in self._reserved.items()
            if self._may_use(line, self.lines.all[index], each.starts)
            for room in each.rooms
        ]
        self.floor.take(usable, -1)
        rooms = self.floor.place(line, self._barred(job))
        self.floor.take(usable)
        if rooms is None:
            return False
        self._stuck[line.index] = False
        if own := self._reserved.pop(line.index, None):
            self.floor.take(own.rooms, -1)
            self._unstick()
        tasks = sum(shape.tasks for shape in line.shapes)
        if is_bound:
            limits.take(job, line.demand, tasks)
        self.lines.serve(line)
        self._open[job.id] -= 1
        self.starts.setdefault(job.id, self.now)
        run = Run(job, rooms, line.demand, tasks, self.now + job.time_limit)
        seconds = self._lengths.whole(job)
        self.begun.append((run, self.now, self.now + seconds))
        self._begin(run, seconds, is_new=True)
        self._reached((True, job.id))
        return True

    def _may_use(self, line: Line, reserver: Line, starts: float) -> bool:
        job, other = line.job, reserver.job
        if line is reserver or (job.queue == other.queue and job.priority > other.priority):
            return True
        is_short = self.now + job.time_limit <= starts < FAR
        return is_short and "backfill" in self._state.config.actions

    def _barred(self, job: Job) -> NodeMask | None:
        ends = self.now + job.time_limit
        windows = self._state.windows.values()
        against = [each for each in windows if each.end > self.now and each.bars(job.queue, ends)]
        return self._table.covered_by(against) if against else None

    def _begin(self, run: Run, seconds: float, *, is_new: bool) -> None:
        self._open[run.job.id] += 1
        share = dominant_share(run.demand, self._state.capacity)
        self.lines.charge(run.job, share, seconds, is_new=is_new)
        self._at(self.now + seconds, partial(self._end, self.floor.add(run)))

    def _end(self, number: int) -> None:
        if (run := self.floor.runs.pop(number, None)) is None:
            return
        self.floor.take(run.rooms, -1)
        if self._limits.bind(run.job):
            self._limits.give_back(run.job, run.demand, run.tasks, run.due - self.now)
        self._unstick()
        self._open[run.job.id] -= 1
        if not self._open[run.job.id]:
            self._reached((False, run.job.id))

    def _unstick(self) -> None:
        self._stuck[:] = False

    def _renew(self, purse: Purse, times: int) -> None:
        again = self._limits.renew(purse, self.now)
        self._unstick()
        if times > 1:
            self._at(again, partial(self._renew, purse, times - 1))

    def _reserve(self, line: Line) -> bool:
        job = line.members[0][0]
        if self._limits.bind(job) and not self._limits.allow(job, line.demand):
            return False
        self.effort += len(line.shapes) * (2 + len(self.floor.runs) / 200)
        if pause := len(self.floor.runs) // _RUNS_PER_STEP_OF_PAUSE:
            self._plans_from = self.effort + pause
        if found := self.floor.reserve(line, self._barred(job)):
            self._reserved[line.index] = _Reservation(*found)
        return bool(found)

    def _revise(self) -> None:
        for index, former in list(self._reserved.items())[:_MOST_RESERVATIONS]:
            if former.starts > -math.inf and self.lines.all[index].members:
                self.floor.take(former.rooms, -1)
                if not self._reserve(self.lines.all[index]):
                    self.floor.take(former.rooms)

    def _evict(self, line: Line) -> None:
        """Its victims end after their grace, and their room is its own."""
        if not line.members or self._start(line):
            return
        self.effort += 2 + len(self.floor.runs) / 50 + len(self._state.queues) / 4
        victims = self._rights.victims(line, self.floor.runs)
        if former := self._reserved.pop(line.index, None):
            self.floor.take(former.rooms, -1)
        if found := self.floor.reserve(line, self._barred(line.job), victims):
            rows = {row for room in found[1] for row in room.rows.tolist()}
            self._reserved[line.index] = _Reservation(-math.inf, found[1])
            for number in (number for number, rank in victims.items() if rank <= found[0]):
                run = self.floor.runs[number]
                if any(rows.intersection(room.rows.tolist()) for room in run.rooms):
                    self._at(self.now + run.job.grace, partial(self._end, number))
