"""Gang placement: finds a location for every task of a request, or for none."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from allotd.events.hostlists import natural
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.backtracking import Backtracker
from allotd.projections.fit.best_fit import best_fit, left_over, pick_devices
from allotd.projections.fit.device_groups import is_split, regrouped, unsplit
from allotd.projections.fit.node_table import Location, NodeTable
from allotd.projections.fit.requests import GroupRequest, PlacementRequest
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.task_classes import TaskClass
from allotd.projections.fit.topology import closest_first
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import Totals, total

Chooser = Callable[[NodeTable, TaskClass, NodeMask], Location]
"""Picks among nodes that all fit."""
Finder = Callable[[TaskClass, NodeMask], Location | None]
"""Finds room among nodes that are allowed, and takes it."""
DeadEnds = dict[int, None]
"""Digests of a gang with a domain's free room, for searches that failed. Any change gives another
digest, so they can't go stale.
"""

# A gang this large fills each node that it chooses, rather than choose once for every task.
_BULK_TASKS = 256
_EFFORT_PER_CHOICE = 5
_SEARCH_EFFORT = 3000
_BACKTRACKING_EFFORT = 2000
_DEAD_ENDS_KEPT = 200_000


class Binding(NamedTuple):
    group: str
    task_class: TaskClass
    location: Location


def demand_of(bindings: list[Binding]) -> Totals:
    return total(binding.task_class.resources.units for binding in bindings)


def bind_now(
    request: PlacementRequest, choose: Chooser, dead_ends: DeadEnds
) -> list[Binding] | None:
    """Bind the request to free room, and take that room from its table.

    A costly search stops `unfinished`. The next one skips the domains in `dead_ends`.
    """
    table = request.table
    if len(request.parts) == request.size == 1 and not request.follows_peers:
        group, task_class, _, _ = request.parts[0]
        allowed = table.allowed(task_class.node_constraints)
        passing = request.passing(task_class)
        among = allowed if passing is None else allowed & passing
        location = _take_location(table, choose, task_class, among)
        if passing is not None and location is None:
            request.kept_out |= bool(table.fitting(task_class, allowed).any())
        return [Binding(group, task_class, location)] if location else None
    if request.job.is_too_large:
        return None
    savepoint = table.savepoint()
    # A policy that spreads can scatter a gang that a tighter one would fit.
    choosers = (choose,) if request.size == 1 or choose is best_fit else (choose, best_fit)
    for domain in _domains_to_try(request):
        digest = _digest(request, domain, choose) if len(request.parts) > 1 else None
        if digest in dead_ends:
            continue
        if request.wasted > _SEARCH_EFFORT:
            # What rules have ruled out is no dead end, so another search would only repeat this.
            request.unfinished = not request.kept_out
            return None
        for chooser in choosers:
            if bindings := try_binding(
                request, _finder(table, chooser, request.size > _BULK_TASKS), domain
            ):
                return bindings
            table.rollback(savepoint)
        if digest is not None:
            _note_dead_end(request, dead_ends, digest)
    if request.size > 1 and len({part.task_class for part in request.parts}) > 1:
        digest = _digest(request, None, None)
        if digest not in dead_ends:
            if bindings := bind_by_backtracking(request, {}):
                return bindings
            _note_dead_end(request, dead_ends, digest)
    return None


def bind_by_backtracking(request: PlacementRequest, headroom: Totals) -> list[Binding] | None:
    """As `bind_now`, and within a quota's `headroom`. It gives up after a fixed effort."""
    savepoint, until = request.table.savepoint(), request.wasted + _BACKTRACKING_EFFORT
    for domain in _domains_to_try(request):
        find = Backtracker(request, headroom)
        request.wasted += _EFFORT_PER_CHOICE * len(request.parts)
        while not (bindings := try_binding(request, find, domain)):
            request.table.rollback(savepoint)
            if request.wasted > until:
                return None
            if not find.take_back():
                break
        else:
            return bindings
    return None


def _note_dead_end(request: PlacementRequest, dead_ends: DeadEnds, digest: int) -> None:
    if not request.kept_out:
        if len(dead_ends) > _DEAD_ENDS_KEPT:
            del dead_ends[next(iter(dead_ends))]
        dead_ends[digest] = None


def try_binding(
    request: PlacementRequest, find: Finder, domain: NodeMask | None
) -> list[Binding] | None:
    """One attempt, hardest tasks first. If it fails, the caller rolls back what `find` took."""
    bindings: list[Binding] = []
    taken: defaultdict[str | None, Counter[int]] = defaultdict(Counter)
    surroundings, classes = request.table.surroundings, (p.task_class for p in request.parts)
    one_by_one = any(each.neighbours and each.neighbours.has_rules for each in classes)

    def fill(part: GroupRequest, count: int) -> bool:
        if count <= 0:
            return True
        allowed, bounds = request.allowed(part, domain), part.task_class.bounds(part.group)
        limits = [(taken[of], request.peers.by_node(of), most) for of, most in bounds.items()]
        for here, before, most in limits:
            for row in here:
                allowed[row] &= here[row] + before[row] < most
        if not one_by_one:
            allowed = request.narrowed(part.task_class, allowed)
        for _ in range(count):
            passing = request.narrowed(part.task_class, allowed) if one_by_one else allowed
            if (location := find(part.task_class, passing)) is None:
                return False
            if one_by_one:
                suppose((part.task_class.neighbours, location.row))
            bindings.append(Binding(part.group, part.task_class, location))
            for here, before, most in limits:
                here[location.row] += 1
                allowed[location.row] &= here[location.row] + before[location.row] < most
        return True

    with surroundings.supposing() as suppose:
        if all(fill(part, part.required) for part in request.hardest_first):
            for part in request.parts:
                fill(part, min(part.spare, request.size - len(bindings)))
            if len(bindings) == request.size:
                return bindings
    request.wasted += _EFFORT_PER_CHOICE * min(len(bindings) + 1, _BULK_TASKS + len(request.parts))
    request.wasted += len(bindings)
    return None


def in_order_of_nodes(job: Job, bindings: list[Binding], names: list[str]) -> list[Binding]:
    """Like tasks swap places so that ranks follow the nodes' names, and so their racks."""
    if any(group.task.near or group.task.spread for group in job.groups.values()):
        return bindings  # Each is allowed only after those before it.
    position = {name: number for number, name in enumerate(job.groups)}
    alike: defaultdict[Hashable, list[Binding]] = defaultdict(list)
    for binding in sorted(bindings, key=lambda each: position[each.group]):
        own_limit = job.groups[binding.group].task.max_per_node and binding.group
        alike[binding.task_class, own_limit].append(binding)
    keys = {row: natural(names[row]) for row in {each.location.row for each in bindings}}
    return [
        Binding(binding.group, binding.task_class, location)
        for tasks in alike.values()
        for binding, location in zip(
            tasks,
            sorted((each.location for each in tasks), key=lambda at: keys[at.row]),
            strict=True,
        )
    ]


def surroundings_allow(table: ScratchTable, job: Job, bindings: list[Binding]) -> bool:
    """Whether windows, and the rules about other tasks, allow bindings that were found earlier."""
    windows = table.windows_against(job)
    if windows and table.covered_by(windows)[[each.location.row for each in bindings]].any():
        return False
    return table.surroundings.allow((b.task_class.neighbours, b.location.row) for b in bindings)


def _domains_to_try(request: PlacementRequest) -> Iterator[NodeMask | None]:
    """A gang's first task may go where those that must be `near` it find no room. So each domain
    of such a rule is tried too, the roomiest first. The config's topology comes before both.
    """
    table, parts = request.table, request.parts
    near = (rule for p in parts if p.task_class.neighbours for rule in p.task_class.neighbours.near)
    rule = next(near, None) if request.size > 1 else None
    for domain in map(request.nodes_of, _tightest_first(request)):
        if request.keeps_close:
            yield from closest_first(request, domain)
        yield domain
        if rule:
            domains, rooms = table.surroundings.domains(rule), (p.task_class for p in parts)
            room = domains.sums(sum(map(table.room_for, rooms), np.zeros(len(table), np.int64)))
            for number in np.argsort(-room, kind="stable")[
                : np.count_nonzero(room >= request.size)
            ]:
                inside = domains.numbers == number
                yield inside if domain is None else inside & domain


def _tightest_first(request: PlacementRequest) -> list[int]:
    if request.size == 1 and request.domain_label is None:
        return [0]
    room = request.room()
    domains = np.flatnonzero(room.enough & request.open_domains())
    tightest: list[int] = domains[np.argsort(room.total[domains], kind="stable")].tolist()
    return tightest


def _digest(request: PlacementRequest, domain: NodeMask | None, choose: Chooser | None) -> int:
    """Without `choose`, it is that of the search by backtracking."""
    table = request.table
    rows = np.arange(len(table)) if domain is None else np.flatnonzero(domain)
    room = rows.tobytes(), table.free[:, rows].tobytes(), table.devices[rows].tobytes()
    return hash(
        (request.job.seq, request.size, table.layout, choose is None, choose is best_fit, *room)
    )


def _take_location(
    table: ScratchTable, choose: Chooser, task_class: TaskClass, allowed: NodeMask
) -> Location | None:
    fitting = table.fitting(task_class, allowed)
    if not np.count_nonzero(fitting):  # Several times faster than `any`.
        return None
    if task_class.preferences:
        fitting = _preferred(table, task_class, fitting)
    # It will take the whole node, so the smallest one wastes least.
    choose = best_fit if task_class.resources.exclusive else choose
    location = choose(table, task_class, fitting)
    if table.device_groups and (whole := task_class.whole_gpus):
        location = regrouped(table, location, whole, table.devices[location.row].tolist())
        if (
            whole > 1
            and is_split(table, location)
            and (rows := unsplit(table, whole, fitting)).any()
        ):
            location = choose(table, task_class, rows)
            location = regrouped(table, location, whole, table.devices[location.row].tolist())
    table.take(task_class.resources, location)
    return location


def _preferred(table: NodeTable, task_class: TaskClass, fitting: NodeMask) -> NodeMask:
    score = np.zeros(len(fitting), np.int64)
    for weight, nodes in task_class.preferences:
        score += weight * table.allowed(nodes)
    best: NodeMask = score == score[fitting].max(initial=0)
    return fitting & best


def locate(table: NodeTable, task_class: TaskClass, row: int, free: list[int]) -> Location:
    location = Location(row, pick_devices(task_class, free))
    return regrouped(table, location, task_class.whole_gpus, free)


def _finder(table: ScratchTable, choose: Chooser, bulk: bool) -> Finder:
    return _BulkFinder(table, choose) if bulk else partial(_take_location, table, choose)


class _BulkFinder:
    """Fills each node that it chooses. After many choices, it ranks the rest once, by best fit."""

    def __init__(self, table: ScratchTable, choose: Chooser) -> None:
        self._table, self._choose, self._choices = table, choose, 0
        self._next_rows: list[int] = []

    def __call__(self, task_class: TaskClass, allowed: NodeMask) -> Location | None:
        table, rows = self._table, self._next_rows
        while rows and not (
            allowed[rows[-1]] and table.fits_at(task_class, Location(rows[-1], ()))
        ):
            rows.pop()
        self._choices += not rows
        if not rows and self._choices <= _BULK_TASKS:
            location = _take_location(table, self._choose, task_class, allowed)
            rows += [location.row] if location else []
            return location
        if not rows:
            fitting = np.flatnonzero(
                _preferred(table, task_class, table.fitting(task_class, allowed))
            )
            ranked = fitting[np.argsort(left_over(table, fitting), kind="stable")]
            rows += ranked[:_BULK_TASKS][::-1].tolist()
        if not rows:
            return None
        location = locate(table, task_class, rows[-1], table.devices[rows[-1]].tolist())
        table.take(task_class.resources, location)
        return location
