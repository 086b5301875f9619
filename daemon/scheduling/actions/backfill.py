"""`backfill`: lend reserved room to work whose `time_limit` ends before the reservation starts."""

from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.placement.order import in_order


def run(cycle: Cycle) -> None:
    wanted = placing.might_backfill(cycle, cycle.waiting())
    tried = cycle.verdicts.tried_backfill
    for eq_class in in_order(cycle, wanted, lambda queue: queue.allocated, shortest_first=True):
        request = cycle.request(eq_class)
        lenders = placing.lenders_to(cycle, request.job)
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
