"""`reclaim`: evict borrowers in other queues, to restore a guarantee or a weighted fair share."""

import math

import numpy as np

from allotd.daemon.scheduling.actions.eviction import EvictionRight, evict_for, sweep
from allotd.daemon.scheduling.cache.running_tasks import TaskMask
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.preemption.search import VictimFilter
from allotd.projections.fit.exclusive import largest_demand
from allotd.projections.fit.fair_share import Branch, ReclaimCheck, staying
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.state.queues import Queue

_JUST_UNDER = 1 - 1e-13


def run(cycle: Cycle) -> None:
    queues, rules = cycle.state.queues.values(), cycle.config.evict_for
    has_guarantees = "guarantee" in rules and any(queue.guarantee for queue in queues)
    if len(queues) > 1 and (has_guarantees or "fair_share" in rules):
        sweep(cycle, cycle.caches.reclaim_sweep, cycle.verdicts.tried_reclaim, _candidates, _evict)


def _evict(cycle: Cycle, request: PlacementRequest) -> bool:
    return evict_for(cycle, request, _right(cycle, request))


def _candidates(cycle: Cycle, classes: ClassMask) -> ClassMask:
    """The classes that would leave their queue within its guarantee, or below a sibling's share."""
    capacity = cycle.state.capacity
    highest: dict[Queue | None, float] = {}
    for queue in cycle.queues.values():
        highest[queue.parent] = max(
            highest.get(queue.parent, 0), Branch(queue).share(staying, capacity)
        )
        if queue.children:
            highest[queue] = Branch(queue, own=True).share(staying, capacity)

    def reach(path: str) -> list[float]:
        queue = cycle.queues[path]
        levels = [(Branch(ancestor), ancestor.parent) for ancestor in queue.lineage()]
        levels += [(Branch(queue, own=True), queue)] if queue.children else []
        bounds = [cycle.table.column_of({}, 0)]
        for branch, parent in levels:
            used, most = branch.usage(staying), highest[parent] * branch.weight * _JUST_UNDER
            is_behind = branch.share(staying, capacity) < highest[parent]
            if is_behind and "fair_share" in cycle.config.evict_for:
                fair = {name: most * units - used.get(name, 0) for name, units in capacity.items()}
                bounds.append(cycle.table.column_of(fair, 0))
            promised = {n: units - used.get(n, 0) for n, units in branch.queue.guarantee.items()}
            if not branch.own and any(units > 0 for units in promised.values()):
                bounds.append(cycle.table.column_of(promised, math.inf))
        return [max(column) for column in zip(*bounds, strict=True)]

    return cycle.backlog.asking_at_most(classes, reach)


def _right(cycle: Cycle, request: PlacementRequest) -> EvictionRight | None:
    preemptor, capacity = cycle.queues[request.job.queue], cycle.state.capacity
    checks, demand = {}, largest_demand(request)
    for path, queue in cycle.queues.items():
        if queue is not preemptor and (queue.allocated or path in cycle.reservers):
            check = ReclaimCheck(preemptor, queue, demand, capacity, cycle.config.evict_for)
            if check.rule:
                checks[path] = check
    cycle.spend(len(cycle.queues) / 2)
    if not checks:
        return None
    numbers = {cycle.backlog.queue_number(path): each for path, each in checks.items()}
    tier = np.full(len(cycle.backlog.queue_numbers), math.inf)
    tier[list(numbers)] = [-check.share for check in numbers.values()]
    running = cycle.running.facts
    takeable = running.staying & running.preemptible & (tier[running.queue] < math.inf)
    takeable[takeable] = _affordable(cycle, numbers, takeable)
    victim_filter = VictimFilter(
        "reclaim",
        takeable,
        tier[running.queue],
        lambda dry_run, job: checks[job.queue].permits(dry_run.freed),
    )
    overrides = [job for path, job in cycle.reservers.items() if path in checks]
    return EvictionRight(
        victim_filter, lambda victim: checks[victim.queue].rule or "fair_share", overrides
    )


def _affordable(cycle: Cycle, checks: dict[int, ReclaimCheck], among: TaskMask) -> TaskMask:
    """Leave out each task whose loss alone would take its queue too low."""
    task_class = (len(cycle.backlog.queue_numbers), len(cycle.table.free))
    above_guarantee, above_floor = np.full(task_class, math.inf), np.full(task_class, math.inf)
    for number, check in checks.items():
        for queue in check.exposed:
            if queue.guarantee:
                used = staying(queue)
                slack = {name: used.get(name, 0) - units for name, units in queue.guarantee.items()}
                column = cycle.table.column_of(slack, math.inf)
                above_guarantee[number] = np.minimum(above_guarantee[number], column)
        if check.rule == "fair_share":
            above_floor[number] = -1
            floor = check.floor * check.branch.weight * (1 - 1e-9)
            for name, units in check.branch.usage(staying).items():
                if whole := cycle.state.capacity.get(name):
                    above_floor[number, cycle.table.columns[name]] = units - floor * whole
    sizes, queues = cycle.running.sizes[:, among].T, cycle.running.facts.queue[among]
    affordable: TaskMask = np.asarray((sizes <= above_guarantee[queues]).all(axis=1))
    affordable &= (sizes <= above_floor[queues]).any(axis=1)
    return affordable
