"""The nodes and what runs on them, as a forecast plays it forward."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from allotd.events.quantities import Resources
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.node_table import CPU, GPU
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.timeline import Ends, Floats, Indexes, Shape, fill, first_opening
from allotd.projections.forecast.lines import Line
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import Totals

FAR = 1e15
"""When a task with no time limit is due. Room can be reserved for then, but not lent."""


class Room(NamedTuple):
    """So much of each column, on each of these nodes."""

    rows: Indexes
    amounts: Floats


class Run(NamedTuple):
    """Tasks of one job that began together. They are expected to end before they are `due` to."""

    job: Job
    rooms: list[Room]
    demand: Totals
    tasks: int
    due: float


class Floor:
    def __init__(self, table: ScratchTable) -> None:
        self._table = table
        self.free = table.free.astype(np.float64)
        """It leaves out what is reserved, and so may be negative."""
        self.runs: dict[int, Run] = {}
        self._numbers = count()

    def running(self) -> Iterator[tuple[Run, Allocation]]:
        """What runs now, each with one of its tasks."""
        table, jobs = self._table, self._table.state.jobs
        alike: dict[Hashable, list[Allocation]] = {}
        for node in table.state.nodes.values():
            for each in node.allocations.values():
                if each.job in jobs and each.active:
                    key = each.job, each.started, each.resources, each.status == "stopping"
                    alike.setdefault(key, []).append(each)
        for tasks in alike.values():
            first = tasks[0]
            if (job := jobs[first.job or ""]).queue in table.state.queues:
                room = self.room_at(first.footprint, (each.node or "" for each in tasks))
                demand = {name: units * len(tasks) for name, units in first.resources.items()}
                due = table.now if first.status == "stopping" else first.timed_from + job.time_limit
                yield Run(job, [room], demand, len(tasks), due), first

    def room_at(self, resources: Resources, nodes: Iterable[str]) -> Room:
        """That of a task of this size on each of the nodes, which may repeat."""
        tasks = Counter(map(self._table.rows.__getitem__, nodes))
        size = np.zeros((len(self.free), 1))
        for column, units in self._table.need(resources):
            size[column] = units
        return Room(np.array([*tasks]), size * np.array([*tasks.values()]))

    def add(self, run: Run) -> int:
        self.runs[number := next(self._numbers)] = run
        return number

    def take(self, rooms: Iterable[Room], sign: int = 1) -> None:
        for rows, amounts in rooms:
            self.free[:, rows] -= sign * amounts

    def place(self, line: Line, barred: NodeMask | None) -> list[Room] | None:
        """Take the tightest room that is free now."""
        rooms: list[Room] = []
        for shape in self._shapes(line, barred):
            room = shape.room(self.free[shape.columns]) * shape.allowed
            if room.sum() < shape.tasks:
                self.take(rooms, -1)
                return None
            rows = np.flatnonzero(room)
            rows = rows[np.argsort(self.free[GPU, rows] * 2**20 + self.free[CPU, rows])]
            rooms.append(self._room_for(shape, *fill(rows, room, shape.tasks)))
            self.take(rooms[-1:])
        return rooms

    def reserve(
        self, line: Line, barred: NodeMask | None, ends: Mapping[int, float] | None = None
    ) -> tuple[float, list[Room]] | None:
        """Take the room that comes first, if these runs end at these times, or all when due."""
        times = {n: run.due for n, run in self.runs.items()} if ends is None else ends
        held = [(room, time) for n, time in times.items() for room in self.runs[n].rooms]
        if not held:
            return None
        timeline = Ends(
            np.concatenate([room.rows for room, _ in held]),
            np.repeat([min(time, FAR) for _, time in held], [len(room.rows) for room, _ in held]),
            np.concatenate([room.amounts for room, _ in held], axis=1),
        )
        latest, rooms = -math.inf, list[Room]()
        for shape in self._shapes(line, barred, timeline):
            if (opening := first_opening(shape, self.free, timeline)) is None:
                self.take(rooms, -1)
                return None
            latest = max(latest, opening.time)
            rooms.append(self._room_for(shape, opening.rows, opening.counts))
            self.take(rooms[-1:])
        return latest, rooms

    def _shapes(self, line: Line, barred: NodeMask | None, ends: Ends | None = None) -> list[Shape]:
        """A job that stays `within` a label gets the domain with most room, now or at the ends."""
        shapes, nodes = line.shapes, None if barred is None else ~barred
        if label := line.job.spec.within:
            first, domains, free = shapes[0], self._table.labels.domains(label), self.free.copy()
            if ends:
                np.add.at(free.T, ends.rows, ends.sizes.T)
            room = first.room(free[first.columns]) * first.allowed * (1 if nodes is None else nodes)
            sums = domains.sums(room)
            inside = domains.numbers == (sums.argmax() if len(sums) else -1)
            nodes = inside if nodes is None else inside & nodes
        return shapes if nodes is None else [s._replace(allowed=s.allowed & nodes) for s in shapes]

    def _room_for(self, shape: Shape, rows: Indexes, counts: Indexes) -> Room:
        amounts = np.zeros((len(self.free), len(rows)))
        amounts[shape.columns] = shape.units * counts
        return Room(rows, amounts)
