"""Finds the fewest and least costly victims whose room would fit a placement request."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.columns import Floats
from allotd.daemon.scheduling.cache.running_tasks import TaskMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.preemption.areas import anywhere, close_areas
from allotd.daemon.scheduling.preemption.dry_run import DryRun, NodeRoom, TooCostly
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.exclusive import affordable, granted_demand
from allotd.projections.fit.gangs import Binding, locate, try_binding
from allotd.projections.fit.node_table import LARGEST, TASKS, WHOLE, Location
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.task_classes import TaskClass
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job
from allotd.projections.state.quotas import Breach
from allotd.projections.state.totals import dominant_share

# Nodes are ranked by an estimate. Only the first that work are compared exactly.
_NODES_COMPARED = 12
_NODES_TRIED = 128
_DOMAINS_COMPARED = 4
# Past this effort a search stops comparing, and clears the likeliest nodes one after another.
_EXACT_EFFORT = 3000
_ELASTIC_HEAD_START = 2.0**34

Cost = tuple[float, ...]


class VictimFilter(NamedTuple):
    """Which running tasks may be victims. The arrays have an entry for each running task."""

    purpose: str
    takeable: TaskMask
    tier: Floats
    """Lower tiers go first."""
    permits: Callable[[DryRun, Job], bool] = lambda dry_run, job: True
    """Whether the dry run still keeps the rules, after it took a victim from this job."""
    evicting: bool = True
    """If false, the tasks are only waited for or moved, so no gang breaks and no quota is freed."""


class PreemptionPlan(NamedTuple):
    bindings: list[Binding]
    victims: list[Allocation]
    cost: Cost


def plan_preemption(
    cycle: Cycle,
    request: PlacementRequest,
    victim_filter: VictimFilter,
    among: NodeMask | None = None,
    first: NodeMask | None = None,
) -> PreemptionPlan | None:
    """The cheapest plan found to place the request `among` some nodes. Ties go to those `first`."""
    running, began = cycle.running, cycle.effort
    free = cycle.table.free + running.by_node(running.facts.leaving)
    takeable = running.by_node(victim_filter.takeable)
    cycle.spend(20 + len(running.facts) / 400)
    searched = cycle.caches.searched.pop((request.job.id, victim_filter.purpose), set())
    possible = request.open_domains() & request.has_totals(free + takeable, cycle.table.ready)
    domains = np.flatnonzero(possible)
    if len(domains) > 1:
        domains = domains[np.argsort(-request.room().total[domains], kind="stable")]
    found: list[PreemptionPlan] = []
    areas = anywhere(request, domains.tolist())
    # A reservation is for the room that comes first, as a gang never waits for a better domain.
    if request.keeps_close and victim_filter.purpose != "reserve":
        tiers = _lowest_tiers(cycle, victim_filter)
        areas = chain(close_areas(request, domains.tolist(), free, takeable, tiers), areas)
    rank = None
    for position, area in enumerate(each for each in areas if each.key not in searched):
        if found and area.rank != rank:
            break
        if position and cycle.effort > began + _EXACT_EFFORT:
            if not found:
                cycle.caches.searched[request.job.id, victim_filter.purpose] = searched
                request.unfinished = True
            break
        searched.add(area.key)
        inside, rank = area.nodes, area.rank
        nodes = among if inside is None else inside if among is None else inside & among
        search = _Search(cycle, request, victim_filter, free.copy(), takeable.copy(), first)
        if position:
            cycle.spend(5 + (len(running.facts) + free.size) / 2000)
        with suppress(TooCostly):
            found += filter(None, [search.run(nodes)])
        if len(found) == _DOMAINS_COMPARED:
            break
    request.wasted += 0 if found else cycle.effort - began
    return min(found, key=lambda each: each.cost, default=None)


def _lowest_tiers(cycle: Cycle, victim_filter: VictimFilter) -> Floats:
    """By node, the tier of its cheapest victim."""
    facts, positions = cycle.running.facts, np.flatnonzero(victim_filter.takeable)
    tiers = victim_filter.tier[positions]
    if victim_filter.evicting:
        tiers = tiers - _ELASTIC_HEAD_START * facts.maybe_elastic[positions]
    lowest = np.full(len(cycle.table), math.inf)
    np.minimum.at(lowest, facts.row[positions], tiers)
    return lowest


def _least_unsaved(cycle: Cycle, victim_filter: VictimFilter) -> Floats:
    """By node, the fewest seconds of work that a victim would lose."""
    least, facts = np.full(len(cycle.table), math.inf), cycle.running.facts
    if victim_filter.purpose != "reserve":
        positions = np.flatnonzero(victim_filter.takeable)
        np.minimum.at(least, facts.row[positions], cycle.now - facts.unsaved_since[positions])
    return least


class _Search:
    def __init__(
        self,
        cycle: Cycle,
        request: PlacementRequest,
        victim_filter: VictimFilter,
        free: Floats,
        takeable: Floats,
        first: NodeMask | None,
    ) -> None:
        self._cycle, self._request, self._filter = cycle, request, victim_filter
        self._free, self._takeable = free, takeable
        self._later = np.zeros(len(cycle.table), np.bool_) if first is None else ~first
        self._dry_run = DryRun(cycle, whole_gangs=victim_filter.evicting)
        self._exact_until = cycle.effort + _EXACT_EFFORT
        self._in_turn: dict[TaskClass, list[tuple[int, bool]]] = {}
        self._turns_for: NodeMask | None = None
        self._left: dict[int, list[Allocation]] = {}
        self._compared = max(_NODES_COMPARED // request.size, 2)
        self._lowest_tier = _lowest_tiers(cycle, victim_filter)
        self._least_unsaved = _least_unsaved(cycle, victim_filter)
        self._affordable = affordable(request) if request.is_exclusive else None

    def run(self, nodes: NodeMask | None) -> PreemptionPlan | None:
        dry_run = self._dry_run
        bindings = try_binding(self._request, self._find, nodes)
        if bindings is None or (self._filter.evicting and not self._get_under_limits(bindings)):
            return None
        self._reprieve(bindings)
        victims = [each for gone in dry_run.gone.values() for each in gone.values()]
        return PreemptionPlan(bindings, victims, self._cost(victims))

    def _find(self, task_class: TaskClass, allowed: NodeMask) -> Location | None:
        dry_run = self._dry_run
        if self._cycle.effort > self._exact_until:
            return self._find_quickly(task_class, allowed)
        best: tuple[Cost, int, list[Allocation]] | None = None
        compared = 0
        for row in self._candidates(task_class, allowed)[:_NODES_TRIED].tolist():
            room = dry_run.room(row)
            self._cycle.spend(2 + len(room.staying) + len(allowed) / 2000)
            if room.fits(task_class):
                best = ((), row, [])
                break
            options = [(cost, row, picks) for cost, picks in self._ways_to_clear(room, task_class)]
            if options:
                best = min([best, *options] if best else options, key=lambda option: option[0])
                compared += 1
                if compared == self._compared or self._cycle.effort > self._exact_until:
                    break
        if best is None:
            return None
        _, row, picks = best
        for allocation in picks:
            dry_run.pick(allocation)
        room = dry_run.room(row)
        location = locate(self._cycle.table, task_class, row, room.devices)
        room.occupy(task_class, location)
        rows, jobs = self._cycle.table.rows, set(map(dry_run.key_of, picks))
        emptied = {rows[each.node or ""] for job in jobs for each in dry_run.gone[job].values()}
        self._cycle.spend(len(emptied) // 4)
        for changed in emptied | {row}:
            gained = np.array(dry_run.room(changed).free) - self._free[:, changed]
            self._free[:, changed] += gained
            self._takeable[:, changed] -= gained if changed != row else 0
        for allocation in picks:
            self._takeable[:, row] -= self._cycle.running.sizes[:, self._position(allocation)]
        return location

    def _candidates(self, task_class: TaskClass, allowed: NodeMask) -> NDArray[np.intp]:
        """The nodes where evictions could make enough room: first those that need none, then the
        likeliest.
        """
        need = [
            (c, n)
            for c, n in self._cycle.table.need(task_class.resources)
            if c not in (WHOLE, LARGEST)
        ]
        possible = allowed.copy()
        if self._affordable is not None and task_class.resources.exclusive:
            possible &= self._affordable
        for column, units in need:
            possible &= self._free[column] + self._takeable[column] >= units
        rows = np.flatnonzero(possible)
        part = np.zeros(len(rows))
        for column, units in need:
            missing = units - self._free[column][rows]
            np.maximum(part, missing / self._takeable[column][rows].clip(min=1), out=part)
        victims = np.ceil(part * self._takeable[TASKS][rows])
        tier = np.where(victims > 0, self._lowest_tier[rows], -math.inf)
        return rows[np.lexsort((self._least_unsaved[rows], victims, tier, self._later[rows]))]

    def _find_quickly(self, task_class: TaskClass, allowed: NodeMask) -> Location | None:
        """Use up the free room of all candidates, and then clear each as far as it goes."""
        if task_class.max_per_node and allowed is not self._turns_for:
            self._in_turn.pop(task_class, None)
        if task_class not in self._in_turn:
            rows = self._candidates(task_class, allowed)[::-1]
            roomy = rows[self._has_room(task_class, rows)]
            self._in_turn[task_class] = [(row, True) for row in rows.tolist()]
            self._in_turn[task_class] += [(row, False) for row in roomy.tolist()]
            self._dry_run.spend(len(rows) // 50)
        turns, self._turns_for = self._in_turn[task_class], allowed
        while turns:
            row, evicting = turns[-1]
            room = self._dry_run.room(row) if allowed[row] else None
            if room and (room.fits(task_class) or (evicting and self._clear(row, task_class))):
                location = locate(self._cycle.table, task_class, row, room.devices)
                room.occupy(task_class, location)
                return location
            turns.pop()
        return None

    def _has_room(self, task_class: TaskClass, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        need = self._cycle.table.need(task_class.resources)
        enough = [self._free[c][rows] >= units for c, units in need if c not in (WHOLE, LARGEST)]
        return np.asarray(np.all(enough, axis=0))

    def _clear(self, row: int, task_class: TaskClass) -> bool:
        dry_run, room, picks = self._dry_run, self._dry_run.room(row), []
        if row not in self._left:
            here = [each for at, each in room.staying if self._filter.takeable[at]]
            self._left[row] = next(self._orders(here, None))[::-1]
        left = self._left[row]
        while left and not room.fits(task_class):
            if not dry_run.is_gone(allocation := left.pop()):
                dry_run.pick(allocation)
                if self._permitted(allocation):
                    picks.append(allocation)
                else:
                    dry_run.unpick(allocation)
        if not (fits := room.fits(task_class)):
            for allocation in reversed(picks):
                dry_run.unpick(allocation)
                left.append(allocation)
        return fits

    def _ways_to_clear(
        self, room: NodeRoom, task_class: TaskClass
    ) -> Iterator[tuple[Cost, list[Allocation]]]:
        dry_run = self._dry_run
        here = [a for at, a in room.staying if self._filter.takeable[at] and not dry_run.is_gone(a)]
        orders: list[list[Allocation]] = []
        for order in self._orders(here, room if task_class.per_device else None):
            if order not in orders:
                orders.append(order)
        for order in orders:
            before = {job: len(dry_run.gone.get(job, ())) for job in map(dry_run.key_of, order)}
            if picks := self._take_until(lambda: room.fits(task_class), order):
                jobs = dict.fromkeys(map(dry_run.key_of, picks))
                gone = [a for j in jobs for a in islice(dry_run.gone[j].values(), before[j], None)]
                cost = self._cost(gone)
                for allocation in picks:
                    dry_run.unpick(allocation)
                yield cost, picks

    def _orders(self, tasks: list[Allocation], room: NodeRoom | None) -> Iterator[list[Allocation]]:
        """The orders to try victims in: cheapest first, largest first within a tier, and one device
        at a time.
        """
        dry_run, capacity = self._dry_run, self._cycle.state.capacity
        tasks = sorted(tasks, key=lambda each: (-each.unsaved_since, -(each.index or 0), each.id))
        rank, seen = {}, Counter[str]()
        for allocation in tasks:
            job, key = dry_run.job_of(allocation), dry_run.key_of(allocation)
            seen[key] += 1
            core = self._filter.evicting and seen[key] > dry_run.spare(job)
            tier = self._filter.tier[self._position(allocation)]
            rank[allocation.id] = (
                core,
                tier,
                core and job.gang_minimum > 1,
                job.priorities.in_evictions,
            )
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
        """Pick victims in this order until there is room, then spare those not needed."""
        dry_run = self._dry_run
        # The first try ignores the rules, since a victim that is later spared must not use up what
        # they allow.
        for careful in (False, True):
            picks = []
            for allocation in order:
                if enough():
                    break
                if not dry_run.is_gone(allocation):
                    dry_run.pick(allocation)
                    if careful and not self._permitted(allocation):
                        dry_run.unpick(allocation)
                    else:
                        picks.append(allocation)
            reached = enough()
            if reached:
                picks = [each for each in reversed(picks) if not self._spared(each, enough)]
                if all(map(self._permitted, picks)):
                    return picks
            for allocation in picks:
                dry_run.unpick(allocation)
            if not reached:
                break
        return None

    def _permitted(self, allocation: Allocation) -> bool:
        """The other jobs of a gang of pods must be open to eviction too."""
        dry_run, job = self._dry_run, self._dry_run.job_of(allocation)
        if len(dry_run.gang_of(job)) > 1:
            dry_run.spend(len(gone := dry_run.gone[dry_run.key_of(allocation)]) // 8)
            if not all(self._filter.takeable[self._position(each)] for each in gone.values()):
                return False
        return self._filter.permits(dry_run, job)

    def _spared(self, allocation: Allocation, enough: Callable[[], bool]) -> bool:
        self._dry_run.unpick(allocation)
        if enough():
            return True
        self._dry_run.pick(allocation)
        return False

    def _get_under_limits(self, bindings: list[Binding]) -> bool:
        dry_run, job, demand = (
            self._dry_run,
            self._request.job,
            granted_demand(self._cycle.table, bindings),
        )
        while breach := dry_run.breach(job, demand):

            def relieved(breach: Breach = breach) -> bool:
                now = dry_run.breach(job, demand)
                return now is None or (now.quota.id, now.resource) != (
                    breach.quota.id,
                    breach.resource,
                )

            ways = []
            for order in self._orders(self._relieving(breach), None):
                if picks := self._take_until(relieved, order):
                    ways.append((self._cost(picks), picks))
                    for allocation in picks:
                        dry_run.unpick(allocation)
            if not ways:
                return False
            for allocation in min(ways, key=lambda way: way[0])[1]:
                dry_run.pick(allocation)
        return True

    def _relieving(self, breach: Breach) -> list[Allocation]:
        cycle, dry_run = self._cycle, self._dry_run
        quota, found = breach.quota, []
        if not quota.EVICTS:
            return []
        limited = cycle.queues[quota.queue]
        for position in np.flatnonzero(self._filter.takeable).tolist():
            allocation = cycle.state.allocations[cycle.running.ids[position]]
            job = dry_run.job_of(allocation)
            counts = quota.scope_of(job) == quota.scope and allocation.resources.get(
                breach.resource
            )
            under = counts and limited in cycle.queues[job.queue].lineage()
            if under and not dry_run.is_gone(allocation):
                found.append(allocation)
        cycle.spend(len(found))
        return found

    def _reprieve(self, bindings: list[Binding]) -> None:
        """A later pick can make an earlier one needless."""
        dry_run, rows = self._dry_run, self._cycle.table.rows
        job, demand = self._request.job, granted_demand(self._cycle.table, bindings)
        by_row: dict[int, dict[Binding, None]] = {}
        for binding in bindings:
            by_row.setdefault(binding.location.row, {})[binding] = None
        for allocation in [each for picks in dry_run.picks.values() for each in picks.values()]:
            if dry_run.is_spent:
                break
            if not (back := dry_run.unpick(allocation)):
                continue
            near = (s for row in {rows[a.node or ""] for a in back} for s in by_row.get(row, ()))
            fits = all(dry_run.room(s.location.row).bears(s.task_class, s.location) for s in near)
            if not fits or (self._filter.evicting and dry_run.breach(job, demand)):
                dry_run.pick(allocation)

    def _cost(self, victims: list[Allocation]) -> Cost:
        """Elastic tasks first, then the lowest tier, the fewest, and the least unsaved work."""
        if not victims:
            return ()
        jobs, now = [self._dry_run.job_of(each) for each in victims], self._cycle.now
        return (
            self._filter.evicting
            and any(map(self._dry_run.breaks, {j.id: j for j in jobs}.values())),
            max(self._filter.tier[self._position(each)] for each in victims),
            len(victims),
            max(job.priorities.in_evictions for job in jobs),
            0
            if self._filter.purpose == "reserve"
            else sum(now - each.unsaved_since for each in victims),
        )

    def _position(self, allocation: Allocation) -> int:
        return self._cycle.running.positions[allocation.id]
