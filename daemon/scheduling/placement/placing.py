"""Placing the head of a line in free room, and remembering the lines that have none."""

import math
from collections.abc import Container

import numpy as np

from allotd.daemon.scheduling.cache.backlog import Line
from allotd.daemon.scheduling.cycle import Cycle, demand_of
from allotd.projections.fit.gangs import Party, Seat, seat_now
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import Spot
from allotd.projections.fit.quotas import Breach, breach
from allotd.projections.fit.task_classes import shape_of
from allotd.projections.fit.waiting import yielding_to
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue

EFFORT_PER_TASK = 5


def usable_holds(cycle: Cycle, party: Party) -> list[Job]:
    """The jobs whose held room this party may use: its own, and a reservation that it outranks."""
    job = party.job
    own = [job] if job.hold and (party.size > 1 or not job.hold.claim) else []
    reserver = cycle.reservers.get(job.queue)
    return own + yielding_to(job, [reserver]) if reserver else own


def find_seats(cycle: Cycle, party: Party, holders: list[Job]) -> list[Seat] | Breach | None:
    """Seats for the party, taken from the table; or the limit in its way; or None for no room."""
    if not holders:
        return _find_seats(cycle, party)
    with cycle.lifted(holders):
        found = _find_seats(cycle, party)
    if isinstance(found, list):
        cycle.take(found)
    return found


def place_head(
    cycle: Cycle, line: Line, party: Party, seats: list[Seat], lenders: tuple[str, ...] = ()
) -> None:
    job, group = line.head()
    cycle.place(party, seats, lenders)
    if group is None or not cycle.unplaced(job, group):
        cycle.backlog.drop(job.id, line)
    if job.hold or (group is None and job.waiting > party.size):
        # What this frees, or the gang's elastic tasks, must get its turn in the right order.
        cycle.halted = True


def own_slots(cycle: Cycle, job: Job) -> list[Seat]:
    return [
        Seat(
            s.task,
            shape_of(job, job.groups[s.task]),
            Spot(cycle.table.rows[s.node], s.devices),
        )
        for s in (job.hold.slots if job.hold else ())
    ]


def take_exactly(cycle: Cycle, seats: list[Seat]) -> bool:
    savepoint = cycle.table.savepoint()
    for seat in seats:
        if not cycle.table.fits_at(seat.shape, seat.spot):
            cycle.table.rollback(savepoint)
            return False
        cycle.table.take(seat.shape.resources, seat.spot)
    return True


def ordinary(cycle: Cycle) -> Mask:
    """The lines that a failure of others speaks for: no held room is left for them to try."""
    return ~_privileged(cycle) | cycle.backlog.flag("hold_tried")


def _privileged(cycle: Cycle) -> Mask:
    facts = cycle.backlog.facts
    lines: Mask = facts["holder"].copy()
    if reservers := cycle.reservers:
        lines |= facts["priority"] > cycle.by_queue(
            lambda queue: reservers[queue.path].priority if queue.path in reservers else math.inf
        )
    return lines


def reopen(cycle: Cycle, grown: list[int], changed_holders: Container[str]) -> None:
    """Give another try to the lines that the room which has appeared could help."""
    backlog = cycle.backlog
    closed, capped = backlog.flag("closed"), backlog.flag("capped")
    if grown and closed.any():
        closed &= ~backlog.might_fit([row for row in grown if cycle.table.ready[row]])
    if cycle.loosened and capped.any():
        capped &= ~cycle.asking_at_most(capped & backlog.flag("waiting"), lambda q: _room(cycle, q))
    if cycle.state.holders and (cycle.loosened or cycle.touched or changed_holders):
        privileged = _privileged(cycle)
        capped &= ~privileged
        changed = {
            backlog.queue_number(job.queue)
            for job in cycle.state.holders.values()
            if job.id in changed_holders or cycle.touched.keys() & cycle.held_rows(job)
        }
        afresh = np.isin(backlog.facts["queue"], list(changed))
        closed &= ~(afresh & privileged)
        backlog.flag("hold_tried")[afresh] = False


def _room(cycle: Cycle, queue: Queue) -> list[float]:
    room: dict[str, float] = {}
    for member in queue.lineage():
        for name, most in member.spec.max.items():
            left = most - member.allocated.get(name, 0) - member.claimed.get(name, 0)
            room[name] = min(room.get(name, math.inf), left)
    return cycle.column_of(room, math.inf)


def _find_seats(cycle: Cycle, party: Party) -> list[Seat] | Breach | None:
    job, queue = party.job, cycle.queues[party.job.queue]
    if found := breach(queue, job, party.demand):
        return found
    savepoint = cycle.table.savepoint()
    seats = _seat_away_from_failures(cycle, party) or seat_now(party, cycle.policy.choose)
    if seats is None and party.size > 1:
        # Seating a mixed gang is a heuristic, which can miss the very slots that are held for it.
        held = own_slots(cycle, job)
        seats = held if len(held) == party.size and take_exactly(cycle, held) else None
    if seats and party.others and (found := breach(queue, job, demand_of(seats))):
        cycle.table.rollback(savepoint)
        return found
    return seats


def _seat_away_from_failures(cycle: Cycle, party: Party) -> list[Seat] | None:
    """A broken node frees its room at once, so it would otherwise get every retry."""
    rows = cycle.table.rows
    if avoided := [rows[node] for node in party.job.failed_on if node in rows]:
        with cycle.table.without(avoided):
            return seat_now(party, cycle.policy.choose)
    return None
