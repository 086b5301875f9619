"""Finds the room that running tasks will free first, by their time limits."""

import math

import numpy as np

from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.preemption.dry_run import NodeRoom
from allotd.daemon.scheduling.preemption.search import VictimFilter, plan_preemption
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.gangs import Binding, locate
from allotd.projections.fit.node_table import Location
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.task_classes import TaskClass
from allotd.projections.fit.timeline import Ends, Shape, first_opening

Found = tuple[list[Binding], float]
"""The slots, and when they are free. That is not finite if it is unknown."""


def by_timeline(
    cycle: Cycle, request: PlacementRequest, among: NodeMask, own: NodeMask
) -> Found | None:
    """For like tasks with no ties, where time limits tell. Ties go to the `own` nodes."""
    if not _is_plain(request):
        return None
    task_class, facts = request.parts[0].task_class, cycle.running.facts
    shape = Shape.of(
        cycle.table, task_class, request.size, among & request.open_to(request.parts[0], None)
    )
    ends = Ends(
        facts.row,
        np.where(facts.staying | facts.leaving, facts.ends, math.inf),
        cycle.running.sizes,
    )
    cycle.spend(10 + (len(facts) + len(among)) / 200 + request.size / 4)
    opening = first_opening(shape, cycle.table.free.astype(np.float64), ends, own)
    if opening is None:
        return None
    locations: list[Location] = []
    for row, count in sorted(zip(opening.rows.tolist(), opening.counts.tolist(), strict=True)):
        if not task_class.per_device:
            locations += [Location(row, ())] * count
        elif found := _on_devices(cycle, task_class, row, count, opening.time):
            locations += found
        else:
            return None
    groups = [part.group for part in request.parts for _ in range(part.required)]
    groups += [request.parts[0].group] * request.others
    bindings = [Binding(g, task_class, at) for g, at in zip(groups, locations, strict=True)]
    return bindings, opening.time


def by_victims(
    cycle: Cycle, request: PlacementRequest, among: NodeMask, own: NodeMask
) -> Found | None:
    """For any request: the search for victims, where those that end first are the cheapest."""
    running = cycle.running.facts
    victims = VictimFilter("reserve", running.staying.copy(), running.ends, evicting=False)
    plan = plan_preemption(cycle, request, victims, among, own if own.any() else None)
    if plan is None:
        return None
    positions = [cycle.running.positions[each.id] for each in plan.victims]
    return plan.bindings, running.ends[positions].max(initial=-math.inf)


def _is_plain(request: PlacementRequest) -> bool:
    parts, task_class = request.parts, request.parts[0].task_class
    if task_class.neighbours or request.domain_label or request.is_exclusive:
        return False
    if task_class.max_per_node and request.job.active:
        return False
    has_own_bounds = any(task_class.bounds(parts[0].group))
    are_alike = all(part.task_class == task_class for part in parts)
    return len(parts) == 1 or (are_alike and not (request.others or has_own_bounds))


def _on_devices(
    cycle: Cycle, task_class: TaskClass, row: int, count: int, time: float
) -> list[Location] | None:
    """None if the GPU that is free by then is not on few enough devices."""
    room, locations = NodeRoom(cycle, row), []
    for position, allocation in room.staying:
        if cycle.running.facts.ends[position] <= time:
            room.vacate(allocation, 1)
    for _ in range(count):
        if not room.fits(task_class):
            return None
        locations.append(locate(cycle.table, task_class, row, room.devices))
        room.occupy(task_class, locations[-1])
    return locations
