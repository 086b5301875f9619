"""`backfill`: lend reserved room to work whose `time_limit` ends before the reservation starts."""

import math

from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.placement.order import in_order
from allotd.projections.state.jobs import Job


def run(cycle: Cycle) -> None:
    starts = {
        job.id: job.reserved.starts
        for job in cycle.reservers.values()
        if job.reserved and job.reserved.starts
    }
    if not starts:
        return
    backlog = cycle.backlog
    tried = cycle.verdicts.tried_backfill
    reserved = [
        row for row, slots in cycle.table.reserved.items() if any(k.job in starts for k in slots)
    ]
    wanted = cycle.waiting() & ~tried & ~backlog.facts.has_reserved_room
    wanted &= cycle.now + backlog.facts.time_limit <= max(starts.values())
    if wanted.any():
        with cycle.released(cycle.reservers.values()):
            wanted &= backlog.might_fit(cycle.table, reserved)
    for eq_class in in_order(cycle, wanted, lambda queue: queue.allocated):
        request = cycle.request(eq_class)
        lenders = _lenders(cycle, starts, cycle.now + request.job.time_limit)
        savepoint = cycle.table.savepoint()
        found = placing.find_bindings(cycle, request, lenders)
        rows = {binding.location.row for binding in found} if isinstance(found, list) else ()
        reservers = {slot.job for row in rows for slot in cycle.table.reserved.get(row, ())}
        if isinstance(found, list) and reservers:
            used = tuple(job.id for job in lenders if job.id in reservers)
            placing.place_head(cycle, eq_class, request, found, used)
        else:
            cycle.table.rollback(savepoint)
            tried[eq_class.index] = not (request.unfinished or request.unaffordable)
            wanted[eq_class.index] = False
        if not cycle.spend(placing.EFFORT_PER_TASK * (request.size + len(lenders))):
            return


def _lenders(cycle: Cycle, starts: dict[str, float], ends: float) -> list[Job]:
    return [job for job in cycle.reservers.values() if ends <= starts.get(job.id, -math.inf)]
