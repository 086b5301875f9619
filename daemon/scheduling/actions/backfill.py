"""`backfill`: lend reserved room to work whose `time_limit` ends before the reservation starts."""

import math

from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.placement.order import in_order
from allotd.projections.state.jobs import Job


def run(cycle: Cycle) -> None:
    starts = {
        job.id: job.hold.starts for job in cycle.reservers.values() if job.hold and job.hold.starts
    }
    if not starts:
        return
    backlog = cycle.backlog
    tried = backlog.flag("backfill")
    reserved = [row for row, kept in cycle.table.kept.items() if any(k.job in starts for k in kept)]
    if cycle.loosened or any(row in cycle.touched for row in reserved):
        tried[:] = False
    wanted = cycle.waiting() & ~tried & ~backlog.facts["holder"]
    wanted &= cycle.now + backlog.facts["time_limit"] <= max(starts.values())
    if wanted.any():
        with cycle.lifted(cycle.reservers.values()):
            wanted &= backlog.might_fit(reserved)
    for line in in_order(cycle, wanted, lambda queue: queue.allocated):
        party = cycle.party(line)
        lenders = _lenders(cycle, starts, cycle.now + party.job.time_limit)
        savepoint = cycle.table.savepoint()
        found = placing.find_seats(cycle, party, lenders)
        rows = {seat.spot.row for seat in found} if isinstance(found, list) else ()
        holders = {kept.job for row in rows for kept in cycle.table.kept.get(row, ())}
        if isinstance(found, list) and holders:
            used = tuple(job.id for job in lenders if job.id in holders)
            placing.place_head(cycle, line, party, found, used)
        else:
            cycle.table.rollback(savepoint)
            tried[line.index], wanted[line.index] = not party.unfinished, False
        if not cycle.spend(placing.EFFORT_PER_TASK * (party.size + len(lenders))):
            return


def _lenders(cycle: Cycle, starts: dict[str, float], ends: float) -> list[Job]:
    return [job for job in cycle.reservers.values() if ends <= starts.get(job.id, -math.inf)]
