"""Finds a spot for each task that must be placed together, or for none."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from allotd.events.quantities import WHOLE_GPU
from allotd.projections.fit.labels import Mask, mask_of
from allotd.projections.fit.shapes import Shape, shape_of
from allotd.projections.fit.table import CPU, GPU, MEMORY, NodeTable, Spot
from allotd.projections.jobs import Job
from allotd.projections.tally import Tally, dominant_share

Chooser = Callable[[NodeTable, Shape, Mask], Spot]
"""Picks among nodes that all fit."""
Finder = Callable[[Shape, Mask], Spot | None]
"""Finds room among nodes that are allowed, and takes it."""

# A gang this large fills each node that it chooses, rather than choose once for every task.
_BULK_TASKS = 256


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

    @cached_property
    def present(self) -> Counter[tuple[str, int]]:
        """If it is bound: how many of the job's tasks each group has on each row."""
        attempts = self.table.state.attempts_of(self.job.id) if self.is_bound else ()
        return Counter(
            (each.task or "", self.table.rows[each.node])
            for each in attempts
            if each.live and each.node
        )

    def domains(self, *, empty: bool = False, roomy: bool = True) -> Iterator[Mask | None]:
        """The sets of nodes to stay within; if `roomy`, those with room, tightest first."""
        table, label = self.table, self.job.spec.within
        if label is None:
            if self.size == 1 or not roomy or self._room([slice(None)], empty)[0]:
                yield None
            return
        domains = [sorted(rows) for _, rows in sorted(table.labels.rows_by_value(label).items())]
        if self.present and not empty:
            row = next(iter(self.present))[1]
            domains = [rows for rows in domains if row in rows]
        room = self._room(domains, empty, enough=roomy)
        for position in sorted(
            range(len(domains)), key=lambda at: room[at] if roomy else -room[at]
        ):
            if room[position] or not roomy:
                yield mask_of([domains[position]], len(table))

    def could_ever_fit(self) -> bool:
        if self.size == 1 and not self.job.spec.within:
            return any(self.table.room_for(m.shape, empty=True).any() for m in self.members)
        if not self.others:
            capacity = self.table.state.capacity
            if any(units > capacity.get(name, 0) for name, units in self.demand.items()):
                return False
        return any(True for _ in self.domains(empty=True))

    def allowed(self, member: Member, domain: Mask | None, seats: list[Seat]) -> Mask:
        allowed = self.table.allowed(member.shape.constraint)
        if domain is not None:
            allowed = allowed & domain
        if most := member.shape.max_per_node:
            present = self.present + Counter((seat.group, seat.spot.row) for seat in seats)
            full = (
                row for (group, row), n in present.items() if group == member.group and n >= most
            )
            allowed = allowed & ~mask_of([full], len(self.table))
        return allowed

    def seat(self, find: Finder, domain: Mask | None) -> list[Seat] | None:
        """One try, hardest tasks first. If it fails, the caller gives back what `find` took."""
        seats: list[Seat] = []
        members = self.members
        for member in sorted(members, key=self._ease) if len(members) > 1 else members:
            if self._fill(find, member, member.required, domain, seats) < member.required:
                return None
        for member in members:
            self._fill(find, member, min(member.spare, self.size - len(seats)), domain, seats)
        return seats if len(seats) == self.size else None

    def _fill(
        self, find: Finder, member: Member, count: int, domain: Mask | None, seats: list[Seat]
    ) -> int:
        if count <= 0:
            return 0
        allowed, most = self.allowed(member, domain, seats), member.shape.max_per_node
        here: Counter[int] = Counter(
            seat.spot.row for seat in seats if most and seat.group == member.group
        )
        for seated in range(count):
            spot = find(member.shape, allowed)
            if spot is None:
                return seated
            seats.append(Seat(member.group, member.shape, spot))
            if most:
                here[spot.row] += 1
                if here[spot.row] + self.present[member.group, spot.row] >= most:
                    allowed[spot.row] = False
        return count

    def _ease(self, member: Member) -> tuple[int, float]:
        nodes = np.count_nonzero(self.table.room_for(member.shape, empty=True))
        return int(nodes), -dominant_share(member.shape.resources, self.table.state.capacity)

    def _room(
        self, domains: list[list[int]] | list[slice], empty: bool, enough: bool = True
    ) -> list[int]:
        """An upper bound on the tasks that each domain seats, or 0 if that is not `enough`."""
        rooms = [self.table.room_for(member.shape, empty=empty) for member in self.members]
        totals = []
        for rows in domains:
            fit = [(m, int(room[rows].sum())) for m, room in zip(self.members, rooms, strict=True)]
            short = any(count < member.required for member, count in fit)
            short |= sum(min(count, m.required + m.spare) for m, count in fit) < self.size
            totals.append(0 if short and enough else sum(count for _, count in fit))
        return totals


def seat_now(party: Party, choose: Chooser) -> list[Seat] | None:
    """Seat the party in free room, and take that room from the table."""
    table = party.table
    if len(party.members) == party.size == 1 and not party.is_bound:
        group, shape, _, _ = party.members[0]
        spot = _take_spot(table, choose, shape, table.allowed(shape.constraint))
        return [Seat(group, shape, spot)] if spot else None
    savepoint = table.savepoint()
    # A policy that spreads can scatter a gang that a tighter one would seat.
    choosers = (choose,) if party.size == 1 or choose is best_fit else (choose, best_fit)
    for domain in party.domains():
        for chooser in choosers:
            if seats := party.seat(_finder(table, chooser, party.size > _BULK_TASKS), domain):
                return seats
            table.rollback(savepoint)
    return None


def best_fit(table: NodeTable, shape: Shape, fitting: Mask) -> Spot:
    """The node with the least left over, and its fullest devices that fit."""
    rows = np.flatnonzero(fitting)
    free, largest = table.free, table.largest_capacity
    left = sum(free[column][rows] / largest[column] for column in (GPU, CPU, MEMORY))
    row = int(rows[np.argmin(left)])
    return Spot(row, pick_devices(shape, table.devices[row].tolist()))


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
    last: int | None = None

    def find(shape: Shape, allowed: Mask) -> Spot | None:
        nonlocal last
        if bulk and last is not None and allowed[last] and table.fits_at(shape, Spot(last, ())):
            beside = Spot(last, pick_devices(shape, table.devices[last].tolist()))
            table.take(shape.resources, beside)
            return beside
        spot = _take_spot(table, choose, shape, allowed)
        last = spot.row if spot else last
        return spot

    return find
