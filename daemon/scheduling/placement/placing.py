"""Places the oldest job of a class in free room, or marks the class as blocked."""

import math
from bisect import bisect_left

import numpy as np

from allotd.daemon.scheduling.cache.backlog import EquivalenceClass
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.projections.fit.exclusive import granted_demand, least_demand
from allotd.projections.fit.gangs import Binding, bind_by_backtracking, bind_now, surroundings_allow
from allotd.projections.fit.node_table import Location
from allotd.projections.fit.quotas import breach, headroom
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.task_classes import task_class_of
from allotd.projections.fit.waiting import outranked_by
from allotd.projections.state.jobs import Job
from allotd.projections.state.quotas import Breach

EFFORT_PER_TASK = 5


def usable_reservations(cycle: Cycle, request: PlacementRequest) -> list[Job]:
    """The jobs whose reserved room this request may use: its own, and a reservation that it
    outranks.
    """
    job = request.job
    own = [job] if job.reserved and (request.size > 1 or not job.reserved.is_nomination) else []
    reserver = cycle.reservers.get(job.queue)
    return own + outranked_by(job, [reserver]) if reserver else own


def lenders_to(cycle: Cycle, job: Job) -> list[Job]:
    """The jobs whose reservations start only after this one's time limit, if it starts now."""
    ends = cycle.now + job.time_limit
    return [each for each in cycle.reservers.values() if ends <= _starts(each)]


def might_backfill(cycle: Cycle, among: ClassMask) -> ClassMask:
    """Those of the classes that are short enough for some reserved room, and may fit in it."""
    facts, table = cycle.backlog.facts, cycle.table
    lenders = [job for job in cycle.reservers.values() if _starts(job) > cycle.now]
    if not lenders:
        return np.zeros_like(among)
    classes = among & ~cycle.verdicts.tried_backfill & ~facts.has_reserved_room
    classes &= cycle.now + facts.time_limit <= max(map(_starts, lenders))
    if classes.any():
        with cycle.released(lenders):
            classes &= cycle.backlog.within_totals(table)
            if classes.any():
                rows = list({row for job in lenders for row in table.reserved_rows(job)})
                classes &= cycle.backlog.might_fit(table, rows)
    return classes


def _starts(reserver: Job) -> float:
    return (reserver.reserved and reserver.reserved.starts) or -math.inf


def find_bindings(
    cycle: Cycle, request: PlacementRequest, reservers: list[Job]
) -> list[Binding] | Breach | None:
    """The request's bindings, taken from the table. Otherwise the quota that blocks it, or None if
    there is no room or the request is `unaffordable`.
    """
    savepoint = cycle.table.savepoint()
    if reservers:
        with cycle.released(reservers):
            found = _find_bindings(cycle, request)
        if isinstance(found, list):
            cycle.take(found)
    else:
        found = _find_bindings(cycle, request)
    if cycle.state.purses and isinstance(found, list) and not cycle.affords(request, found):
        cycle.table.rollback(savepoint)
        return None
    return found


def widest(cycle: Cycle, request: PlacementRequest, reservers: list[Job]) -> PlacementRequest:
    """For a `moldable` gang: the request with as many of its spare tasks as there is room for."""

    def fails(more: int) -> bool:
        savepoint = cycle.table.savepoint()
        found = find_bindings(cycle, request.widened(more), reservers)
        cycle.table.rollback(savepoint)
        cycle.spend(request.size + more)
        return not isinstance(found, list)

    more = bisect_left(range(1, request.job.total - request.size + 1), True, key=fails)
    return request.widened(more) if more else request


def place_head(
    cycle: Cycle,
    eq_class: EquivalenceClass,
    request: PlacementRequest,
    bindings: list[Binding],
    lenders: tuple[str, ...] = (),
) -> None:
    job, group = eq_class.head()
    # The cycle halts, so that released room and a gang's elastic tasks are served in the right
    # order.
    halt = bool(job.reserved) or (group is None and job.waiting > request.size)
    cycle.place(request, bindings, lenders, halt=halt or job.spec.moldable)
    if not cycle.may_add(job):
        cycle.backlog.drop(job.id)
    elif group is None or not cycle.unplaced(job, group):
        cycle.backlog.drop(job.id, eq_class)


def own_slots(cycle: Cycle, job: Job) -> list[Binding]:
    return [
        Binding(
            s.task,
            task_class_of(job, job.groups[s.task]),
            Location(cycle.table.rows[s.node], s.devices),
        )
        for s in (job.reserved.slots if job.reserved else ())
    ]


def take_exactly(cycle: Cycle, bindings: list[Binding]) -> bool:
    savepoint = cycle.table.savepoint()
    for binding in bindings:
        if not cycle.table.fits_at(binding.task_class, binding.location):
            cycle.table.rollback(savepoint)
            return False
        cycle.table.take(binding.task_class.resources, binding.location)
    return True


def ordinary(cycle: Cycle) -> ClassMask:
    """The classes with no reserved room left to try. If a smaller class fails, so would they."""
    privileged = cycle.backlog.may_use_reserved_room(cycle.reservers)
    return ~privileged | cycle.verdicts.tried_reserved_room


def _find_bindings(cycle: Cycle, request: PlacementRequest) -> list[Binding] | Breach | None:
    job, queue = request.job, cycle.state.queues[request.job.queue]
    queue = cycle.queues[job.queue] if queue.binds(job) else queue
    if found := breach(queue, job, least_demand(request) if request.others else request.demand):
        return found
    savepoint = cycle.table.savepoint()
    bindings = _bind_away_from_failures(cycle, request) or bind_now(
        request, cycle.policy.choose, cycle.caches.dead_ends
    )
    if bindings is None and request.size > 1:
        # Placing a gang of mixed tasks is a heuristic, which can miss the very slots that are
        # reserved for it.
        reserved = own_slots(cycle, job)
        usable = len(reserved) == request.size and surroundings_allow(cycle.table, job, reserved)
        bindings = reserved if usable and take_exactly(cycle, reserved) else None
    if not (bindings and (request.others or request.is_exclusive)):
        return bindings
    if found := breach(queue, job, granted_demand(cycle.table, bindings)):
        cycle.table.rollback(savepoint)
        # Smaller nodes, or other tasks of the gang, may stay under it.
        return bind_by_backtracking(request, headroom(queue, job)) or found
    return bindings


def _bind_away_from_failures(cycle: Cycle, request: PlacementRequest) -> list[Binding] | None:
    """A broken node frees its room at once, so it would otherwise get every retry."""
    rows = cycle.table.rows
    if avoided := [rows[node] for node in request.job.failed_on if node in rows]:
        with cycle.table.without(avoided):
            return bind_now(request, cycle.policy.choose, cycle.caches.dead_ends)
    return None
