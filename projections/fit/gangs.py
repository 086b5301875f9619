"""Finds a spot for each task that must be placed together, or for none."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.events.quantities import WHOLE_GPU
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import CPU, GPU, MEMORY, Ints, NodeTable, Spot
from allotd.projections.fit.task_classes import Shape, shape_of
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import Tally, dominant_share

Chooser = Callable[[NodeTable, Shape, Mask], Spot]
"""Picks among nodes that all fit."""
Finder = Callable[[Shape, Mask], Spot | None]
"""Finds room among nodes that are allowed, and takes it."""

# A gang this large fills each node that it chooses, rather than choose once for every task.
_BULK_TASKS = 256
_EFFORT_PER_CHOICE = 5
_SEARCH_EFFORT = 3000
_DEAD_ENDS_KEPT = 200_000
# Sums over many nodes are rounded.
_JUST_UNDER = 1 - 1e-12


class Member(NamedTuple):
    """`required` tasks of a group must be seated, and up to `spare` more may be."""

    group: str
    shape: Shape
    required: int
    spare: int


class Seat(NamedTuple):
    group: str
    shape: Shape
    spot: Spot


class Room(NamedTuple):
    """Upper bounds on what each domain can take of a party."""

    total: NDArray[Any]
    """The tasks of each group that it has room for, added up."""
    usable: NDArray[Any]
    """The same, with no group counted for more tasks than it has."""
    enough: Mask


class Presence:
    """Where a job's tasks are, for the constraints that depend on that."""

    def __init__(self, table: NodeTable, job: Job) -> None:
        self._size = len(table)
        self._rows: dict[str, list[int]] = {}
        self._counts: dict[str, Ints] = {}
        for each in table.state.attempts.get(job.id, {}).values():
            if each.live and each.node:
                self._rows.setdefault(each.task or "", []).append(table.rows[each.node])

    @property
    def anchor(self) -> int | None:
        """A node that the job is on."""
        return next((rows[0] for rows in self._rows.values() if rows), None)

    def by_node(self, group: str) -> Ints:
        if group not in self._counts:
            rows = np.array(self._rows.get(group, ()), np.intp)
            self._counts[group] = np.bincount(rows, minlength=self._size)
        return self._counts[group]

    def add(self, group: str, row: int) -> None:
        self._rows.setdefault(group, []).append(row)
        if group in self._counts:
            self._counts[group][row] += 1

    @contextmanager
    def supposing(self, tasks: list[tuple[str, int]]) -> Iterator[None]:
        for group, row in tasks:
            self.add(group, row)
        try:
            yield
        finally:
            for group, _ in tasks:
                self._rows[group].pop()
                self._counts.pop(group, None)


class Party:
    """What a job asks for at once: one task of `group`, or else all that its minimum lacks."""

    def __init__(self, table: NodeTable, job: Job, group: str | None) -> None:
        self.table, self.job = table, job
        if group is not None:
            shape = shape_of(job, job.groups[group])
            self.members = [Member(group, shape, 1, 0)]
            self.others, self.size = 0, 1
            self.demand: Tally = shape.resources.units
            spread_out = bool(shape.max_per_node)
        else:
            named, self.others = job.shortfall()
            self.members = []
            for name, each in job.groups.items():
                required = named.get(name, 0)
                spare = each.task.count - job.present(each.counts) - required
                self.members.append(Member(name, shape_of(job, each), required, spare))
            self.size = sum(named.values()) + self.others
            self.demand = job.demand(job.next_tasks())
            spread_out = any(member.shape.max_per_node for member in self.members)
        self.is_bound = spread_out or bool(job.spec.within)
        """Whether where the job already is limits where it can go."""
        self.wasted = 0
        """The effort of the tries that failed."""
        self.unfinished = False
        """A search stopped for want of effort, so its failure says nothing yet."""

    @cached_property
    def present(self) -> Presence:
        return Presence(self.table, self.job)

    def by_domain(self, amounts: NDArray[Any]) -> NDArray[Any]:
        """The nodes' amounts, summed for each value of the job's `within` label, or over all."""
        label = self.job.spec.within
        if label is None:
            return np.array([amounts.sum(dtype=np.float64)])
        return self.table.domains(label).sums(amounts)

    def nodes_of(self, domain: int) -> Mask | None:
        label = self.job.spec.within
        return None if label is None else np.equal(self.table.domains(label).numbers, domain)

    def open_domains(self) -> Mask:
        """Once a job that stays `within` one has a task somewhere, only that domain is open."""
        label = self.job.spec.within
        if label is None:
            return np.ones(1, np.bool_)
        numbers, count = self.table.domains(label)
        anchor = self.present.anchor
        return np.ones(count, np.bool_) if anchor is None else np.arange(count) == numbers[anchor]

    def room(self, *, empty: bool = False, among: Mask | None = None) -> Room:
        table, by_shape = self.table, {}
        for shape in dict.fromkeys(member.shape for member in self.members):
            room = table.room_for(shape, empty=empty)
            by_shape[shape] = self.by_domain(room if among is None else room * among)
        rooms = [(member, by_shape[member.shape]) for member in self.members]
        usable = np.sum([np.minimum(room, m.required + m.spare) for m, room in rooms], axis=0)
        enough = usable >= self.size
        for member, room in rooms:
            enough &= room >= member.required
        if len(rooms) > 1:
            nodes = (table.exists if empty else table.ready) if among is None else among
            enough &= self.has_totals(table.capacity if empty else table.free, nodes)
        return Room(np.sum([room for _, room in rooms], axis=0), usable, enough)

    def has_totals(self, free: NDArray[Any], nodes: Mask) -> Mask:
        """The domains that have in all what the required tasks take, of every resource."""
        required = self.job.demand({member.group: member.required for member in self.members})
        enough = self.by_domain(nodes) > 0
        for column, units in self.table.in_columns(required):
            enough &= self.by_domain(free[column].clip(min=0) * nodes) >= units * _JUST_UNDER
        return enough

    def could_ever_fit(self) -> bool:
        if self.job.is_too_large:
            return False
        if self.size == 1 and not self.job.spec.within:
            return any(self.table.room_for(m.shape, empty=True).any() for m in self.members)
        if not self.others:
            capacity = self.table.state.capacity
            if any(units > capacity.get(name, 0) for name, units in self.demand.items()):
                return False
        return bool(self.room(empty=True).enough.any())

    def allowed(self, member: Member, domain: Mask | None) -> Mask:
        allowed = self.table.allowed(member.shape.constraint)
        if domain is not None:
            allowed = allowed & domain
        if most := member.shape.max_per_node:
            allowed = allowed & (self.present.by_node(member.group) < most)
        return allowed

    def seat(self, find: Finder, domain: Mask | None) -> list[Seat] | None:
        """One try, hardest tasks first. If it fails, the caller gives back what `find` took."""
        seats: list[Seat] = []
        taken: dict[str, Counter[int]] = {member.group: Counter() for member in self.members}

        def fill(member: Member, count: int) -> bool:
            if count <= 0:
                return True
            allowed, most = self.allowed(member, domain), member.shape.max_per_node
            here, before = taken[member.group], self.present.by_node(member.group) if most else ()
            for row in here:
                allowed[row] &= here[row] + before[row] < (most or 0)
            for _ in range(count):
                if (spot := find(member.shape, allowed)) is None:
                    return False
                seats.append(Seat(member.group, member.shape, spot))
                if most:
                    here[spot.row] += 1
                    allowed[spot.row] = here[spot.row] + before[spot.row] < most
            return True

        if all(fill(member, member.required) for member in self._hardest_first):
            for member in self.members:
                fill(member, min(member.spare, self.size - len(seats)))
            if len(seats) == self.size:
                return seats
        self.wasted += _EFFORT_PER_CHOICE * min(len(seats) + 1, _BULK_TASKS + len(self.members))
        self.wasted += len(seats)
        return None

    @cached_property
    def _hardest_first(self) -> list[Member]:
        if len(self.members) == 1:
            return self.members
        table, ease = self.table, {}
        for shape in dict.fromkeys(member.shape for member in self.members):
            nodes = int(np.count_nonzero(table.room_for(shape, empty=True)))
            ease[shape] = nodes, -dominant_share(shape.resources, table.state.capacity)
        return sorted(self.members, key=lambda member: ease[member.shape])


def seat_now(party: Party, choose: Chooser) -> list[Seat] | None:
    """Seat the party in free room, and take that room from the table.

    A costly search stops `unfinished`. The next one skips the domains that have not changed.
    """
    table = party.table
    if len(party.members) == party.size == 1 and not party.is_bound:
        group, shape, _, _ = party.members[0]
        spot = _take_spot(table, choose, shape, table.allowed(shape.constraint))
        return [Seat(group, shape, spot)] if spot else None
    if party.job.is_too_large:
        return None
    savepoint = table.savepoint()
    # A policy that spreads can scatter a gang that a tighter one would seat.
    choosers = (choose,) if party.size == 1 or choose is best_fit else (choose, best_fit)
    for domain in map(party.nodes_of, _tightest_first(party)):
        digest = _digest(party, domain, choose) if len(party.members) > 1 else None
        if digest in table.dead_ends:
            continue
        if party.wasted > _SEARCH_EFFORT:
            party.unfinished = True
            break
        for chooser in choosers:
            if seats := party.seat(_finder(table, chooser, party.size > _BULK_TASKS), domain):
                return seats
            table.rollback(savepoint)
        if digest is not None:
            if len(table.dead_ends) > _DEAD_ENDS_KEPT:
                del table.dead_ends[next(iter(table.dead_ends))]
            table.dead_ends[digest] = None
    return None


def _tightest_first(party: Party) -> list[int]:
    if party.size == 1 and party.job.spec.within is None:
        return [0]
    room = party.room()
    domains = np.flatnonzero(room.enough & party.open_domains())
    tightest: list[int] = domains[np.argsort(room.total[domains], kind="stable")].tolist()
    return tightest


def _digest(party: Party, domain: Mask | None, choose: Chooser) -> int:
    table = party.table
    rows = np.arange(len(table)) if domain is None else np.flatnonzero(domain)
    room = rows.tobytes(), table.free[:, rows].tobytes(), table.devices[rows].tobytes()
    return hash((party.job.seq, party.size, table.layout, choose is best_fit, *room))


def best_fit(table: NodeTable, shape: Shape, fitting: Mask) -> Spot:
    """The node with the least left over, and its fullest devices that fit."""
    rows = np.flatnonzero(fitting)
    row = int(rows[np.argmin(_left_over(table, rows))])
    return Spot(row, pick_devices(shape, table.devices[row].tolist()))


def _left_over(table: NodeTable, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    free, largest = table.free, table.largest_capacity
    return np.asarray(sum(free[column][rows] / largest[column] for column in (GPU, CPU, MEMORY)))


def pick_devices(shape: Shape, free: list[int], *, emptiest: bool = False) -> tuple[int, ...]:
    """Devices for a shape that is known to fit on them."""
    if not shape.per_device:
        return ()
    fitting = [device for device, left in enumerate(free) if left >= shape.per_device]
    if shape.per_device == WHOLE_GPU:
        return tuple(fitting[: shape.whole_gpus])
    return ((max if emptiest else min)(fitting, key=free.__getitem__),)


def _take_spot(table: NodeTable, choose: Chooser, shape: Shape, allowed: Mask) -> Spot | None:
    fitting = table.fitting(shape, allowed)
    if not np.count_nonzero(fitting):  # Several times faster than `any`.
        return None
    spot = choose(table, shape, fitting)
    table.take(shape.resources, spot)
    return spot


def _finder(table: NodeTable, choose: Chooser, bulk: bool) -> Finder:
    return _BulkFinder(table, choose) if bulk else partial(_take_spot, table, choose)


class _BulkFinder:
    """Fills each node that it chooses. After many choices, it ranks the rest once, by best fit."""

    def __init__(self, table: NodeTable, choose: Chooser) -> None:
        self._table, self._choose, self._choices = table, choose, 0
        self._next_rows: list[int] = []

    def __call__(self, shape: Shape, allowed: Mask) -> Spot | None:
        table, rows = self._table, self._next_rows
        while rows and not (allowed[rows[-1]] and table.fits_at(shape, Spot(rows[-1], ()))):
            rows.pop()
        self._choices += not rows
        if not rows and self._choices <= _BULK_TASKS:
            spot = _take_spot(table, self._choose, shape, allowed)
            rows += [spot.row] if spot else []
            return spot
        if not rows:
            fitting = np.flatnonzero(table.fitting(shape, allowed))
            ranked = fitting[np.argsort(_left_over(table, fitting), kind="stable")]
            rows += ranked[:_BULK_TASKS][::-1].tolist()
        if not rows:
            return None
        spot = Spot(rows[-1], pick_devices(shape, table.devices[rows[-1]].tolist()))
        table.take(shape.resources, spot)
        return spot
