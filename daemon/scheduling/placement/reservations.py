"""Holds room for a job that has waited `reserve_after`, so that smaller work can't starve it.

A queue has one reservation at the most, and a node serves one.
"""

import math

from allotd.daemon.scheduling.cache.backlog import Line
from allotd.daemon.scheduling.cycle import Cycle, demand_of
from allotd.daemon.scheduling.placement.order import in_order
from allotd.daemon.scheduling.preemption.search import Terms, clear_room
from allotd.events.decisions import JobReleased, JobReserved
from allotd.events.times import to_datetime
from allotd.projections.fit.feasibility import is_stranded
from allotd.projections.fit.gangs import Party
from allotd.projections.fit.labels import Mask, mask_of
from allotd.projections.fit.quotas import breach
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Tally, dominant_share, total

# A reservation that has lasted this long no longer keeps other queues from making theirs.
_PATIENCE_SECONDS = 300
# How often a reservation looks for better nodes than its own.
_REVISE_SECONDS = 30
# A large one is costly to work out, so it follows changes on its own nodes only after a pause.
_SLOTS_PER_SECOND_OF_PAUSE = 256


class Reservations:
    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._overdue = cycle.waiting(for_at_least=cycle.config.reserve_after)
        self._overdue &= ~cycle.backlog.flag("unreservable")
        for job in cycle.reservers.values() if cycle.loosened or cycle.touched else ():
            rows = cycle.held_rows(job)
            if not rows or any(row in cycle.touched for row in rows):
                soon = cycle.now + len(rows) // _SLOTS_PER_SECOND_OF_PAUSE
                cycle.revisions[job.id] = min(cycle.revisions.get(job.id, soon), soon)
            else:
                cycle.revisions.setdefault(job.id, cycle.now + _REVISE_SECONDS)

    def is_overdue(self, line: Line) -> bool:
        return bool(self._overdue[line.index])

    def make_next(self, untried: Mask) -> None:
        """Reserve for the first overdue job in order, if it has been tried and does not fit."""
        cycle, backlog = self._cycle, self._cycle.backlog
        if not self._overdue.any() or cycle.halted:
            return
        self._overdue &= cycle.waiting(for_at_least=cycle.config.reserve_after)
        wanted = self._overdue & (backlog.facts["priority"] > cycle.by_queue(self._reserved_at))
        for line in in_order(cycle, wanted, _with_holds):
            party = cycle.party(line)
            if not (party.job.hold or cycle.is_hopeless(line)):
                if untried[line.index]:
                    return
                if not self._has_the_turn(party.job):
                    self._overdue[:] = False
                    return
                if self._reserve(party):
                    return
            backlog.flag("unreservable")[line.index] = not party.unfinished
            wanted[line.index] = self._overdue[line.index] = False
            if not cycle.spend(1):
                return

    def revise(self) -> None:
        """Follow changes on the reserved nodes, and now and then look for better ones."""
        cycle = self._cycle
        for job in list(cycle.reservers.values()):
            lines = cycle.backlog.lines_of(job.id)
            if cycle.halted or not lines:
                continue
            if cycle.revisions.get(job.id, math.inf) <= cycle.now and cycle.spend(0):
                del cycle.revisions[job.id]
                self._revise(job, lines)
        for id in cycle.revisions.keys() - {job.id for job in cycle.reservers.values()}:
            del cycle.revisions[id]
        cycle.wake(min(cycle.revisions.values(), default=math.inf))

    def _revise(self, job: Job, lines: list[Line]) -> None:
        cycle, hold = self._cycle, job.hold
        assert hold is not None
        group = hold.slots[0].task if hold.slots else None
        lines = sorted(lines, key=lambda line: line.head()[1] != group)
        plans = (
            self._plan(cycle.party(line), [job]) for line in lines if not cycle.is_hopeless(line)
        )
        plan = next((each for each in plans if each is not None), None)
        if plan is None:
            cycle.decide(job.id, JobReleased("no nodes can be held for it now"))
            cycle.halted = True
        elif (plan.slots, plan.starts and plan.starts.timestamp()) != (hold.slots, hold.starts):
            cycle.decide(job.id, plan)
            cycle.halted = True

    def _reserved_at(self, queue: Queue) -> float:
        reserver = self._cycle.reservers.get(queue.path)
        return reserver.priority if reserver else -math.inf

    def _has_the_turn(self, job: Job) -> bool:
        """If all queues reserved at once, freed room would go round them, not by weight."""
        cycle = self._cycle
        own = self._shares(cycle.queues[job.queue])
        for other in cycle.reservers.values():
            if other.queue == job.queue or not (other.hold and other.hold.slots):
                continue
            theirs = self._shares(cycle.queues[other.queue])
            fork = next(
                (pair for pair in zip(own, theirs, strict=False) if pair[0][0] is not pair[1][0]),
                None,
            )
            patient_until = other.hold.since + _PATIENCE_SECONDS
            if fork and fork[1][1] < fork[0][1] and patient_until > cycle.now:
                cycle.wake(patient_until)
                return False
        return True

    def _shares(self, queue: Queue) -> list[tuple[Queue, float]]:
        capacity = self._cycle.state.capacity
        return [
            (member, dominant_share(_with_holds(member), capacity) / member.spec.weight)
            for member in reversed(list(queue.lineage()))
        ]

    def _reserve(self, party: Party) -> bool:
        cycle, job = self._cycle, party.job
        outranked = cycle.reservers.get(job.queue)
        plan = self._plan(party, [outranked] if outranked else [])
        if plan is None:
            return False
        if outranked:
            cycle.decide(outranked.id, JobReleased(f"its reservation went to {job.id}"))
        cycle.decide(job.id, plan)
        cycle.halted = True
        return True

    def _plan(self, party: Party, replaced: list[Job]) -> JobReserved | None:
        cycle, job, table = self._cycle, party.job, self._cycle.table
        if over := breach(cycle.queues[job.queue], job, party.demand, holds=False):
            # Nodes held for a job that its queue has no room for would only stand idle.
            # So would room under the max, if the nodes that it needs are out of service.
            return JobReserved(()) if over.limit == "max" and not is_stranded(party) else None
        cycle.occupants.sync()
        running, free_to_use = cycle.occupants.facts, {each.id for each in replaced}
        shared = [
            r for r, kept in table.kept.items() if any(k.job not in free_to_use for k in kept)
        ]
        own = cycle.held_rows(job)
        first = mask_of([own], len(table)) if own else None
        terms = Terms("reserve", running["staying"].copy(), running["ends"], evicting=False)
        with cycle.lifted(replaced):
            found = clear_room(cycle, party, terms, ~mask_of([shared], len(table)), first)
        if found is None or breach(
            cycle.queues[job.queue], job, demand_of(found.seats), holds=False
        ):
            return None
        positions = [cycle.occupants.positions[each.id] for each in found.victims]
        starts = running["ends"][positions].max() if positions else math.inf
        return JobReserved(
            cycle.slots(found.seats), to_datetime(starts) if starts < math.inf else None
        )


def _with_holds(queue: Queue) -> Tally:
    return total([queue.allocated, queue.held]) if queue.held else queue.allocated
