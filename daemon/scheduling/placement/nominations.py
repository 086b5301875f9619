"""Gives a job the room that was evicted for it, ahead of all actions, or lets a dead claim go."""

from allotd.daemon.scheduling.cycle import Cycle, demand_of
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.preemption.dry_run import TooCostly, Trial
from allotd.events.decisions import JobReleased
from allotd.projections.fit.gangs import Seat
from allotd.projections.fit.node_table import Spot
from allotd.projections.fit.quotas import breach, limits_on
from allotd.projections.state.jobs import Job


def take_up(cycle: Cycle) -> None:
    """Claims are looked at again when their nodes change, or room appears under their limits."""
    for job in list(cycle.state.holders.values()):
        if not (job.hold and job.hold.claim and cycle.backlog.lines_of(job.id)):
            continue
        limited = any(limits_on(cycle.state.queues[job.queue], job))
        rows = cycle.held_rows(job)
        if (limited and (cycle.loosened or cycle.touched)) or any(r in cycle.touched for r in rows):
            _take_up(cycle, job)


def _take_up(cycle: Cycle, job: Job) -> None:
    seats = placing.own_slots(cycle, job)
    whole = job.is_gang and job.below_minimum
    parties = [seats] if whole else [[seat] for seat in seats]
    left = [party for party in parties if not _place(cycle, job, party, whole)]
    if len(left) < len(parties):
        cycle.backlog.drop(job.id)
    elif not _can_come_true(cycle, job, seats, whole):
        cycle.decide(job.id, JobReleased("the room that it claimed is no longer enough"))
        cycle.backlog.drop(job.id)


def _place(cycle: Cycle, job: Job, seats: list[Seat], whole: bool) -> bool:
    party = cycle.party_of(job, None if whole else seats[0].group)
    demand, queue = demand_of(seats), cycle.queues[job.queue]
    if len(seats) != party.size or not (whole or cycle.unplaced(job, seats[0].group)):
        return False
    if breach(queue, job, demand, holds=False) or not _still_allowed(cycle, job, seats):
        return False
    savepoint = cycle.table.savepoint()
    _ignore_holds(cycle, seats, claims_too=True)
    fits = placing.take_exactly(cycle, seats)
    cycle.table.rollback(savepoint)
    if fits:
        # The table goes on counting this room as held, which it now is for good.
        for seat in seats:
            cycle.taken_up.setdefault(seat.spot.row, []).append(seat)
        queue.hold(job, demand, -1, claim=True)
        cycle.place(party, seats)
    return fits


def _ignore_holds(cycle: Cycle, seats: list[Seat], claims_too: bool) -> None:
    """Every claim on a node has its own victims, so none need wait for another's."""
    for row in dict.fromkeys(seat.spot.row for seat in seats):
        for holder, resources, devices in cycle.table.kept[row]:
            hold = cycle.state.jobs[holder].hold
            if claims_too or (hold and not hold.claim):
                cycle.table.take(resources, Spot(row, devices), -1)
        for seat in cycle.taken_up.get(row, ()) if claims_too else ():
            cycle.table.take(seat.shape.resources, seat.spot)


def _still_allowed(cycle: Cycle, job: Job, seats: list[Seat]) -> bool:
    """Labels can change, and so can where the job's other tasks are."""
    rows: dict[str, list[int]] = {}
    for seat in seats:
        rows.setdefault(seat.group, []).append(seat.spot.row)
    for group, own in rows.items():
        party = cycle.party_of(job, group)
        if not party.allowed(party.members[0], None)[own].all():
            return False
    if job.spec.within is None:
        return True
    numbers, count = cycle.table.domains(job.spec.within)
    domain, *others = set(numbers[[seat.spot.row for seat in seats]].tolist())
    return not others and domain < count and bool(party.open_domains()[domain])


def _can_come_true(cycle: Cycle, job: Job, seats: list[Seat], whole: bool) -> bool:
    """Whether the slots will be free once all that is stopping has ended."""
    if whole and len(seats) != cycle.party_of(job, None).size:
        return False
    if not all(
        _still_allowed(cycle, job, each) for each in ([seats] if whole else [[s] for s in seats])
    ):
        return False
    cycle.occupants.sync()
    savepoint = cycle.table.savepoint()
    _ignore_holds(cycle, seats, claims_too=False)
    trial = Trial(cycle, whole_gangs=False)
    try:
        roomy = all(trial.room(seat.spot.row).bears(seat.shape, seat.spot) for seat in seats)
        return roomy and not trial.breach(job, demand_of(seats), claimed=True)
    except TooCostly:
        return True  # It is looked at again as its victims end.
    finally:
        cycle.table.rollback(savepoint)
