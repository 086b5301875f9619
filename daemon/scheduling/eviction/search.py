"""Finds the fewest and least costly tasks whose room would seat a waiting party."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from allotd.daemon.scheduling.backlog import Floats
from allotd.daemon.scheduling.cycle import Cycle, demand_of
from allotd.daemon.scheduling.eviction.trial import Room, Trial
from allotd.projections.allocations import Allocation
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.quotas import Breach
from allotd.projections.fit.seating import Party, Seat, pick_devices
from allotd.projections.fit.shapes import Shape
from allotd.projections.fit.table import LARGEST, TASKS, WHOLE, Spot
from allotd.projections.jobs import Job
from allotd.projections.tally import dominant_share

# Nodes are ranked by an estimate. Only the first that work are compared exactly.
_NODES_COMPARED = 12
_NODES_TRIED = 128
_DOMAINS_COMPARED = 4
_ELASTIC_HEAD_START = 2.0**34

Cost = tuple[float, ...]


class Terms(NamedTuple):
    """Whose room may be had. The arrays have an entry for each of the cycle's occupants."""

    takeable: Mask
    tier: Floats
    """Lower tiers go first."""
    permits: Callable[[Trial, Job], bool] = lambda trial, job: True
    """Whether the trial, which has just taken from this job, still keeps the rules."""
    evicting: bool = True
    """Otherwise the tasks are only waited for, so no gang breaks and no limit is freed."""


class Clearance(NamedTuple):
    seats: list[Seat]
    victims: list[Allocation]
    cost: Cost


def clear_room(
    cycle: Cycle, party: Party, terms: Terms, among: Mask | None = None, first: Mask | None = None
) -> Clearance | None:
    """The cheapest way found to seat the party `among` some nodes. Ties go to those `first`."""
    occupants = cycle.occupants
    free = cycle.table.free + occupants.by_node(occupants.facts["leaving"])
    takeable = occupants.by_node(terms.takeable)
    cycle.spend(20 + len(occupants.facts) / 400)
    found = []
    for domain in party.domains(roomy=False):
        nodes = among if domain is None else domain if among is None else domain & among
        search = _Search(cycle, party, terms, free.copy(), takeable.copy(), first)
        if clearance := search.run(nodes):
            found.append(clearance)
            if len(found) == _DOMAINS_COMPARED:
                break
    return min(found, key=lambda each: each.cost, default=None)


class _Search:
    def __init__(
        self,
        cycle: Cycle,
        party: Party,
        terms: Terms,
        free: Floats,
        takeable: Floats,
        first: Mask | None,
    ) -> None:
        self._cycle, self._party, self._terms = cycle, party, terms
        self._free, self._takeable = free, takeable
        self._later = np.zeros(len(cycle.table), np.bool_) if first is None else ~first
        self._trial = Trial(cycle, whole_gangs=terms.evicting)
        self._compared = max(_NODES_COMPARED // party.size, 2)
        facts, positions = cycle.occupants.facts, np.flatnonzero(terms.takeable)
        tiers = terms.tier[positions]
        if terms.evicting:
            tiers = tiers - _ELASTIC_HEAD_START * facts["maybe_elastic"][positions]
        self._lowest_tier = np.full(len(cycle.table), math.inf)
        np.minimum.at(self._lowest_tier, facts["row"][positions], tiers)

    def run(self, nodes: Mask | None) -> Clearance | None:
        trial = self._trial
        seats = self._party.seat(self._find, nodes)
        if seats is None or (self._terms.evicting and not self._get_under_limits(seats)):
            return None
        self._reprieve(seats)
        victims = [each for gone in trial.gone.values() for each in gone.values()]
        return Clearance(seats, victims, self._cost(victims))

    def _find(self, shape: Shape, allowed: Mask) -> Spot | None:
        trial = self._trial
        best: tuple[Cost, int, list[Allocation]] | None = None
        compared = 0
        for row in islice(self._candidates(shape, allowed), _NODES_TRIED):
            room = trial.room(row)
            self._cycle.spend(2 + len(room.staying))
            if room.fits(shape):
                best = ((), row, [])
                break
            options = [(cost, row, picks) for cost, picks in self._ways_to_clear(room, shape)]
            if options:
                best = min([best, *options] if best else options, key=lambda option: option[0])
                if (compared := compared + 1) == self._compared:
                    break
        if best is None:
            return None
        _, row, picks = best
        for allocation in picks:
            trial.pick(allocation)
        room = trial.room(row)
        spot = Spot(row, pick_devices(shape, room.devices))
        room.occupy(shape, spot)
        rows = self._cycle.table.rows
        emptied = {
            rows[each.node or ""] for p in picks for each in trial.gone[p.job or ""].values()
        }
        for changed in emptied | {row}:
            gained = np.array(trial.room(changed).free) - self._free[:, changed]
            self._free[:, changed] += gained
            self._takeable[:, changed] -= gained if changed != row else 0
        for allocation in picks:
            self._takeable[:, row] -= self._cycle.occupants.sizes[:, self._position(allocation)]
        return spot

    def _candidates(self, shape: Shape, allowed: Mask) -> Iterator[int]:
        """Nodes that could be cleared enough: first those that need not be, then the likeliest."""
        need = [
            (c, n) for c, n in self._cycle.table.need(shape.resources) if c not in (WHOLE, LARGEST)
        ]
        possible = allowed.copy()
        for column, units in need:
            possible &= self._free[column] + self._takeable[column] >= units
        rows = np.flatnonzero(possible)
        part = np.zeros(len(rows))
        for column, units in need:
            missing = units - self._free[column][rows]
            np.maximum(part, missing / self._takeable[column][rows].clip(min=1), out=part)
        victims = np.ceil(part * self._takeable[TASKS][rows])
        tier = np.where(victims > 0, self._lowest_tier[rows], -math.inf)
        yield from rows[np.lexsort((victims, tier, self._later[rows]))][:_NODES_TRIED].tolist()

    def _ways_to_clear(self, room: Room, shape: Shape) -> Iterator[tuple[Cost, list[Allocation]]]:
        trial = self._trial
        here = [a for at, a in room.staying if self._terms.takeable[at] and not trial.is_gone(a)]
        orders: list[list[Allocation]] = []
        for order in self._orders(here, room if shape.per_device else None):
            if order not in orders:
                orders.append(order)
        for order in orders:
            before = {job: set(trial.gone.get(job, ())) for job in {a.job or "" for a in order}}
            if picks := self._take_until(lambda: room.fits(shape), order):
                jobs = dict.fromkeys(each.job or "" for each in picks)
                gone = [a for j in jobs for a in trial.gone[j].values() if a.id not in before[j]]
                cost = self._cost(gone)
                for allocation in picks:
                    trial.unpick(allocation)
                yield cost, picks

    def _orders(self, tasks: list[Allocation], room: Room | None) -> Iterator[list[Allocation]]:
        """Cheapest first; largest first within a tier; and one device at a time."""
        trial, capacity = self._trial, self._cycle.state.capacity
        tasks = sorted(tasks, key=lambda each: (-each.started, -(each.index or 0), each.id))
        rank, seen = {}, Counter[str]()
        for allocation in tasks:
            job = trial.job_of(allocation)
            seen[job.id] += 1
            core = self._terms.evicting and seen[job.id] > trial.spare(job)
            tier = self._terms.tier[self._position(allocation)]
            rank[allocation.id] = (core, tier, core and job.is_gang, job.priority)
        cheapest = sorted(tasks, key=lambda each: rank[each.id])
        yield cheapest
        yield sorted(
            cheapest, key=lambda a: (rank[a.id][:2], -dominant_share(a.resources, capacity))
        )
        if room:
            device = {each.id: next(iter(room.pieces(each)), (-1, 0))[0] for each in tasks}
            sharers = Counter(device.values())
            sharers[-1] = len(tasks) + 1
            yield sorted(cheapest, key=lambda each: (sharers[device[each.id]], device[each.id]))

    def _take_until(
        self, enough: Callable[[], bool], order: list[Allocation]
    ) -> list[Allocation] | None:
        """Pick in this order until it is enough, then give back all that can be spared."""
        trial = self._trial
        # A pick that turns out needless must not use up what the rules allow, so first try freely.
        for careful in (False, True):
            picks = []
            for allocation in order:
                if enough():
                    break
                if not trial.is_gone(allocation):
                    trial.pick(allocation)
                    if careful and not self._permitted(allocation):
                        trial.unpick(allocation)
                    else:
                        picks.append(allocation)
            reached = enough()
            if reached:
                picks = [each for each in reversed(picks) if not self._spared(each, enough)]
                if all(map(self._permitted, picks)):
                    return picks
            for allocation in picks:
                trial.unpick(allocation)
            if not reached:
                break
        return None

    def _permitted(self, allocation: Allocation) -> bool:
        return self._terms.permits(self._trial, self._trial.job_of(allocation))

    def _spared(self, allocation: Allocation, enough: Callable[[], bool]) -> bool:
        self._trial.unpick(allocation)
        if enough():
            return True
        self._trial.pick(allocation)
        return False

    def _get_under_limits(self, seats: list[Seat]) -> bool:
        trial, job, demand = self._trial, self._party.job, demand_of(seats)
        while breach := trial.breach(job, demand):

            def relieved(breach: Breach = breach) -> bool:
                now = trial.breach(job, demand)
                return now is None or now[:3] != breach[:3]

            ways = []
            for order in self._orders(self._relieving(breach), None):
                if picks := self._take_until(relieved, order):
                    ways.append((self._cost(picks), picks))
                    for allocation in picks:
                        trial.unpick(allocation)
            if not ways:
                return False
            for allocation in min(ways, key=lambda way: way[0])[1]:
                trial.pick(allocation)
        return True

    def _relieving(self, breach: Breach) -> list[Allocation]:
        cycle, trial = self._cycle, self._trial
        if breach.limit == "non_preemptible_max":
            return []
        limited, found = cycle.queues[breach.queue], []
        for position in np.flatnonzero(self._terms.takeable).tolist():
            allocation = cycle.state.allocations[cycle.occupants.ids[position]]
            job = trial.job_of(allocation)
            counted = breach.limit == "max" or job.account == self._party.job.account
            under = counted and limited in cycle.queues[job.queue].lineage()
            if (
                under
                and allocation.resources.get(breach.resource)
                and not trial.is_gone(allocation)
            ):
                found.append(allocation)
        cycle.spend(len(found))
        return found

    def _reprieve(self, seats: list[Seat]) -> None:
        """A later pick can make an earlier one needless."""
        trial, rows = self._trial, self._cycle.table.rows
        job, demand = self._party.job, demand_of(seats)
        by_row: dict[int, list[Seat]] = {}
        for seat in seats:
            by_row.setdefault(seat.spot.row, []).append(seat)
        for allocation in [each for picks in trial.picks.values() for each in picks.values()]:
            gang = trial.job_of(allocation).is_gang
            freed = trial.gone[allocation.job or ""].values() if gang else [allocation]
            near = [seat for each in freed for seat in by_row.get(rows[each.node or ""], ())]

            def enough(near: list[Seat] = near) -> bool:
                seated = all(trial.room(s.spot.row).bears(s.shape, s.spot) for s in near)
                return seated and not (self._terms.evicting and trial.breach(job, demand))

            self._spared(allocation, enough)

    def _cost(self, victims: list[Allocation]) -> Cost:
        """Elastic tasks first, then the lowest tier, the fewest, and the least work lost."""
        if not victims:
            return ()
        jobs = [self._trial.job_of(each) for each in victims]
        return (
            self._terms.evicting and any(map(self._trial.breaks, {j.id: j for j in jobs}.values())),
            max(self._terms.tier[self._position(each)] for each in victims),
            len(victims),
            max(job.priority for job in jobs),
            sum(self._cycle.now - each.started for each in victims) if self._terms.evicting else 0,
        )

    def _position(self, allocation: Allocation) -> int:
        return self._cycle.occupants.positions[allocation.id]
