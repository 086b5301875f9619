"""`consolidate`: move the fewest tasks to make room for a job that only fragmentation keeps out."""

import numpy as np

from allotd.daemon.scheduling.actions.eviction import plan_for, sweep
from allotd.daemon.scheduling.cache.running_tasks import TaskMask
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.preemption.search import PreemptionPlan, VictimFilter
from allotd.events.decisions import AllocationMoved
from allotd.projections.fit.best_fit import best_fit
from allotd.projections.fit.gangs import Binding, bind_now
from allotd.projections.fit.quotas import breach
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.totals import dominant_share

# A plan fails when one of its tasks has nowhere to go. The next leaves such tasks where they are.
_PLANS_TRIED = 8


def run(cycle: Cycle) -> None:
    tried = cycle.verdicts.tried_consolidate
    sweep(cycle, cycle.caches.consolidate_sweep, tried, _candidates, _move_for)


def _candidates(cycle: Cycle, classes: ClassMask) -> ClassMask:
    """Moves free nothing, so all that it asks for must be free somewhere already."""
    free = cycle.table.free[:, cycle.table.ready].clip(min=0).sum(axis=1, dtype=np.float64)
    amounts = {name: free[column] for name, column in cycle.table.columns.items()}
    return cycle.backlog.asking_at_most(classes, lambda _: cycle.table.column_of(amounts, 0))


def _move_for(cycle: Cycle, request: PlacementRequest) -> bool:
    job, running = request.job, cycle.running.facts
    if request.is_exclusive or breach(cycle.queues[job.queue], job, request.demand):
        return False
    takeable = running.staying & running.movable & (running.priority <= job.priorities.in_evictions)
    takeable &= running.job != job.seq
    for _ in range(_PLANS_TRIED):
        victims = VictimFilter("consolidate", takeable, np.zeros(len(running)), evicting=False)
        if (plan := plan_for(cycle, request, victims)) is None:
            return False
        moves = _new_places(cycle, plan, takeable)
        if moves is not None:
            for allocation, binding in moves:
                _move(cycle, allocation, binding, job.id)
            cycle.nominate(job, plan.bindings)
            return True
    return False


def _new_places(
    cycle: Cycle, plan: PreemptionPlan, takeable: TaskMask
) -> list[tuple[Allocation, Binding]] | None:
    """In room that is free now. If a task finds none, it is struck from `takeable`."""
    table, state, moves = cycle.table, cycle.state, list[tuple[Allocation, Binding]]()
    savepoint = table.savepoint()
    largest_first = sorted(plan.victims, key=lambda a: -dominant_share(a.resources, state.capacity))
    with table.without([binding.location.row for binding in plan.bindings]):
        try:
            for allocation in largest_first:
                job = state.jobs[allocation.job or ""]
                request = PlacementRequest(table, job, job.group(allocation.task).name)
                cycle.spend(placing.EFFORT_PER_TASK)
                found = bind_now(request, best_fit, {}) if _may_go(allocation, request) else None
                if not found:
                    sizes, position = cycle.running.sizes, cycle.running.positions[allocation.id]
                    takeable[position] = False
                    # Nor is there room for any as large.
                    if not (moves or (table.free >= sizes[:, [position]]).all(axis=0).any()):
                        takeable &= ~(sizes >= sizes[:, [position]]).all(axis=0)
                    return None
                moves.append((allocation, found[0]))
        finally:
            table.rollback(savepoint)
    return moves


def _may_go(allocation: Allocation, request: PlacementRequest) -> bool:
    """Its new place must be sure to be its own, and to be allowed still when it has stopped."""
    job, task_class = request.job, request.parts[0].task_class
    has_rules = task_class.gang_constraints or task_class.neighbours or request.is_exclusive
    return allocation.live and not (has_rules or job.waiting or job.reserved or job.held)


def _move(cycle: Cycle, allocation: Allocation, binding: Binding, by: str) -> None:
    # The scratch copies can't show a job that has a nomination while nothing of it waits.
    cycle.decide(allocation.id, AllocationMoved(by, cycle.slots([binding])[0]), halt=True)
    cycle.count_as_stopping(allocation)
