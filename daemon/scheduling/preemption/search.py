"""Finds the fewest and least costly tasks whose room would seat a waiting party."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.backlog import Floats
from allotd.daemon.scheduling.cycle import Cycle, demand_of
from allotd.daemon.scheduling.preemption.dry_run import Room, TooCostly, Trial
from allotd.projections.fit.gangs import Party, Seat, pick_devices
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import LARGEST, TASKS, WHOLE, Spot
from allotd.projections.fit.quotas import Breach
from allotd.projections.fit.task_classes import Shape
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import dominant_share

# Nodes are ranked by an estimate. Only the first that work are compared exactly.
_NODES_COMPARED = 12
_NODES_TRIED = 128
_DOMAINS_COMPARED = 4
# Past this effort a search stops comparing, and clears the likeliest nodes one after another.
_EXACT_EFFORT = 3000
_ELASTIC_HEAD_START = 2.0**34

Cost = tuple[float, ...]


class Terms(NamedTuple):
    """Whose room may be had. The arrays have an entry for each of the cycle's occupants."""

    purpose: str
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
    occupants, began = cycle.occupants, cycle.effort
    free = cycle.table.free + occupants.by_node(occupants.facts["leaving"])
    takeable = occupants.by_node(terms.takeable)
    cycle.spend(20 + len(occupants.facts) / 400)
    searched = cycle.searched.pop((party.job.id, terms.purpose), set())
    hopeful = party.open_domains() & party.has_totals(free + takeable, cycle.table.ready)
    domains = np.flatnonzero(hopeful)
    if len(domains) > 1:
        domains = domains[np.argsort(-party.room().total[domains], kind="stable")]
    found: list[Clearance] = []
    for position, domain in enumerate(d for d in domains.tolist() if d not in searched):
        if position and cycle.effort > began + _EXACT_EFFORT:
            if not found:
                cycle.searched[party.job.id, terms.purpose], party.unfinished = searched, True
            break
        searched.add(domain)
        inside = party.nodes_of(domain)
        nodes = among if inside is None else inside if among is None else inside & among
        search = _Search(cycle, party, terms, free.copy(), takeable.copy(), first)
        if position:
            cycle.spend(5 + (len(occupants.facts) + free.size) / 2000)
        with suppress(TooCostly):
            found += filter(None, [search.run(nodes)])
        if len(found) == _DOMAINS_COMPARED:
            break
    party.wasted += 0 if found else cycle.effort - began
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
        self._exact_until = cycle.effort + _EXACT_EFFORT
        self._in_turn: dict[Shape, list[tuple[int, bool]]] = {}
        self._turns_for: Mask | None = None
        self._left: dict[int, list[Allocation]] = {}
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
        if self._cycle.effort > self._exact_until:
            return self._find_quickly(shape, allowed)
        best: tuple[Cost, int, list[Allocation]] | None = None
        compared = 0
        for row in self._candidates(shape, allowed)[:_NODES_TRIED].tolist():
            room = trial.room(row)
            self._cycle.spend(2 + len(room.staying) + len(allowed) / 2000)
            if room.fits(shape):
                best = ((), row, [])
                break
            options = [(cost, row, picks) for cost, picks in self._ways_to_clear(room, shape)]
            if options:
                best = min([best, *options] if best else options, key=lambda option: option[0])
                compared += 1
                if compared == self._compared or self._cycle.effort > self._exact_until:
                    break
        if best is None:
            return None
        _, row, picks = best
        for allocation in picks:
            trial.pick(allocation)
        room = trial.room(row)
        spot = Spot(row, pick_devices(shape, room.devices))
        room.occupy(shape, spot)
        rows, jobs = self._cycle.table.rows, {each.job or "" for each in picks}
        emptied = {rows[each.node or ""] for job in jobs for each in trial.gone[job].values()}
        self._cycle.spend(len(emptied) // 4)
        for changed in emptied | {row}:
            gained = np.array(trial.room(changed).free) - self._free[:, changed]
            self._free[:, changed] += gained
            self._takeable[:, changed] -= gained if changed != row else 0
        for allocation in picks:
            self._takeable[:, row] -= self._cycle.occupants.sizes[:, self._position(allocation)]
        return spot

    def _candidates(self, shape: Shape, allowed: Mask) -> NDArray[np.intp]:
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
        return rows[np.lexsort((victims, tier, self._later[rows]))]

    def _find_quickly(self, shape: Shape, allowed: Mask) -> Spot | None:
        """Use up the free room of all candidates, and then clear each as far as it goes."""
        if shape.max_per_node and allowed is not self._turns_for:
            self._in_turn.pop(shape, None)
        if shape not in self._in_turn:
            rows = self._candidates(shape, allowed)[::-1]
            roomy = rows[self._has_room(shape, rows)]
            self._in_turn[shape] = [(row, True) for row in rows.tolist()]
            self._in_turn[shape] += [(row, False) for row in roomy.tolist()]
            self._trial.spend(len(rows) // 50)
        turns, self._turns_for = self._in_turn[shape], allowed
        while turns:
            row, evicting = turns[-1]
            room = self._trial.room(row) if allowed[row] else None
            if room and (room.fits(shape) or (evicting and self._clear(row, shape))):
                spot = Spot(row, pick_devices(shape, room.devices))
                room.occupy(shape, spot)
                return spot
            turns.pop()
        return None

    def _has_room(self, shape: Shape, rows: NDArray[np.intp]) -> Mask:
        need = self._cycle.table.need(shape.resources)
        enough = [self._free[c][rows] >= units for c, units in need if c not in (WHOLE, LARGEST)]
        return np.asarray(np.all(enough, axis=0))

    def _clear(self, row: int, shape: Shape) -> bool:
        trial, room, picks = self._trial, self._trial.room(row), []
        if row not in self._left:
            here = [each for at, each in room.staying if self._terms.takeable[at]]
            self._left[row] = next(self._orders(here, None))[::-1]
        left = self._left[row]
        while left and not room.fits(shape):
            if not trial.is_gone(allocation := left.pop()):
                trial.pick(allocation)
                if self._permitted(allocation):
                    picks.append(allocation)
                else:
                    trial.unpick(allocation)
        if not (fits := room.fits(shape)):
            for allocation in reversed(picks):
                trial.unpick(allocation)
                left.append(allocation)
        return fits

    def _ways_to_clear(self, room: Room, shape: Shape) -> Iterator[tuple[Cost, list[Allocation]]]:
        trial = self._trial
        here = [a for at, a in room.staying if self._terms.takeable[at] and not trial.is_gone(a)]
        orders: list[list[Allocation]] = []
        for order in self._orders(here, room if shape.per_device else None):
            if order not in orders:
                orders.append(order)
        for order in orders:
            before = {job: len(trial.gone.get(job, ())) for job in {a.job or "" for a in order}}
            if picks := self._take_until(lambda: room.fits(shape), order):
                jobs = dict.fromkeys(each.job or "" for each in picks)
                gone = [a for j in jobs for a in islice(trial.gone[j].values(), before[j], None)]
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
        by_row: dict[int, dict[Seat, None]] = {}
        for seat in seats:
            by_row.setdefault(seat.spot.row, {})[seat] = None
        for allocation in [each for picks in trial.picks.values() for each in picks.values()]:
            if trial.is_spent:
                break
            if not (back := trial.unpick(allocation)):
                continue
            near = (s for row in {rows[a.node or ""] for a in back} for s in by_row.get(row, ()))
            seated = all(trial.room(s.spot.row).bears(s.shape, s.spot) for s in near)
            if not seated or (self._terms.evicting and trial.breach(job, demand)):
                trial.pick(allocation)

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
