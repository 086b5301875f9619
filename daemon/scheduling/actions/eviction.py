"""What `preempt` and `reclaim` share: go through the waiting work, and evict for what may."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from allotd.daemon.scheduling.cache.backlog import Line
from allotd.daemon.scheduling.cycle import Cycle, demand_of
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.placement.order import in_order
from allotd.daemon.scheduling.preemption.search import Clearance, Terms, clear_room
from allotd.events.decisions import AllocationPreempted, EvictionRule
from allotd.projections.fit.fair_share import staying
from allotd.projections.fit.gangs import Party
from allotd.projections.fit.labels import Mask
from allotd.projections.state.jobs import Job

# After a sweep that took many cycles, rest this long for each, so that a large cluster under
# steady change does not spend all its time looking for victims that are not there.
_CYCLES_WITHOUT_REST = 4
_REST_SECONDS_PER_CYCLE = 0.15


class Grounds(NamedTuple):
    """The right of one party to evict."""

    terms: Terms
    rule: Callable[[Job], EvictionRule]
    overrides: Sequence[Job] = ()
    """Jobs whose reservations give way to it."""


def sweep(
    cycle: Cycle,
    name: str,
    hopeful: Callable[[Cycle, Mask], Mask],
    grounds: Callable[[Cycle, Party], Grounds | None],
) -> None:
    """Try each line once. When all have been tried and the cluster has changed, start again."""
    backlog, progress = cycle.backlog, cycle.sweeps[name]
    due = cycle.waiting(for_at_least=cycle.config.preemption_delay)
    if not due.any():
        return
    paused = due & (backlog.facts["may_evict_from"] > cycle.now)
    cycle.wake(backlog.facts["may_evict_from"][paused].min(initial=math.inf))
    due &= ~paused
    tried = backlog.flag(name)
    if progress.outdated and not progress.running:
        if progress.rest_until <= cycle.now:
            tried[:] = progress.outdated = False
        else:
            cycle.wake(progress.rest_until)
    wanted = due & ~tried
    if wanted.any():
        cycle.occupants.sync()
        tried |= wanted
        wanted &= hopeful(cycle, wanted)
        tried &= ~wanted
    for line in in_order(cycle, wanted, staying):
        party = cycle.party(line)
        if not _needs_room(cycle, line):
            tried[line.index], wanted[line.index] = not party.unfinished, False
        elif not _evict_for(cycle, line, grounds(cycle, party)):
            like = wanted & _like(cycle, line) & (not party.unfinished)
            failed = backlog.no_easier_than(line, like)
            tried[failed], wanted[failed] = not party.unfinished, False
        if not cycle.spend(placing.EFFORT_PER_TASK):
            progress.running += not cycle.halted
            return
    if progress.running:
        tiring = progress.running - _CYCLES_WITHOUT_REST
        progress.rest_until = cycle.now + tiring * _REST_SECONDS_PER_CYCLE
        progress.running = 0
        cycle.wake(cycle.now)


def _like(cycle: Cycle, line: Line) -> Mask:
    """The lines that have no better right to evict than this one, and are no freer to be placed."""
    job, facts = line.head()[0], cycle.backlog.facts
    capped = any(queue.spec.user_max for queue in cycle.queues[job.queue].lineage())
    if capped or job.hold or not job.spec.preemptible:
        return np.zeros(len(facts), np.bool_)
    like: Mask = (facts["queue"] == facts["queue"][line.index]) & ~facts["holder"]
    like &= facts["priority"] <= line.priority
    # A guarantee may cover what a larger task asks for, and say nothing of this one.
    like &= ((cycle.backlog.demand > 0) == (cycle.backlog.demand[:, [line.index]] > 0)).all(axis=0)
    return like


def _needs_room(cycle: Cycle, line: Line) -> bool:
    if not _has_unclaimed(cycle, line) or cycle.is_hopeless(line):
        return False
    party, savepoint = cycle.party(line), cycle.table.savepoint()
    found = placing.find_seats(cycle, party, placing.usable_holds(cycle, party))
    cycle.table.rollback(savepoint)
    cycle.spend(party.size - 1 if isinstance(found, list) else party.wasted)
    return not (isinstance(found, list) or party.unfinished)


def _evict_for(cycle: Cycle, line: Line, right: Grounds | None) -> bool:
    party = cycle.party(line)
    holders = placing.usable_holds(cycle, party)
    if right is None:
        return False
    job = party.job
    with (
        party.present.supposing(cycle.claimed_seats(job)) if party.is_bound else nullcontext(),
        cycle.lifted({each.id: each for each in (*holders, *right.overrides)}.values()),
    ):
        clearance = clear_room(cycle, party, right.terms)
    if clearance is None or (party.others and demand_of(clearance.seats) != party.demand):
        return False
    _commit(cycle, party, clearance, right)
    if line.members and not _has_unclaimed(cycle, line) and line.head()[0] is party.job:
        cycle.backlog.drop(party.job.id, line)
    return True


def _has_unclaimed(cycle: Cycle, line: Line) -> bool:
    job, group = line.head()
    claimed = cycle.claimed_seats(job)
    if group is None:
        return not claimed
    return cycle.unplaced(job, group) > sum(name == group for name, _ in claimed)


def _commit(cycle: Cycle, party: Party, clearance: Clearance, right: Grounds) -> None:
    job = party.job
    for victim in clearance.victims:
        rule = right.rule(cycle.state.jobs[victim.job or ""])
        cycle.decide(victim.id, AllocationPreempted(job.id, rule))
        cycle.count_as_stopping(victim)
    cycle.claim(party, clearance.seats)
    if job.hold and not job.hold.claim:
        # Its reservation is gone now, but the scratch books still hold it.
        cycle.halted = True
