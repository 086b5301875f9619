"""Reserves room for a job that has waited `reserve_after`, so that smaller work can't starve it.

A queue has at most one reservation, and so does a node.
"""

import math

from allotd.daemon.scheduling.cache.backlog import EquivalenceClass
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement.order import in_order
from allotd.daemon.scheduling.preemption.search import VictimFilter, plan_preemption
from allotd.events.decisions import JobReleased, JobReserved
from allotd.events.times import to_datetime
from allotd.projections.fit.exclusive import granted_demand
from allotd.projections.fit.fair_share import Branch
from allotd.projections.fit.feasibility import waits_for_more_than_room
from allotd.projections.fit.quotas import breach
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Totals, total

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
        self._overdue &= ~cycle.verdicts.unreservable
        for job in cycle.reservers.values() if cycle.changes else ():
            rows = cycle.table.reserved_rows(job)
            if not rows or any(row in cycle.changes.rows for row in rows):
                soon = cycle.now + len(rows) // _SLOTS_PER_SECOND_OF_PAUSE
                cycle.caches.revisions[job.id] = min(cycle.caches.revisions.get(job.id, soon), soon)
            else:
                cycle.caches.revisions.setdefault(job.id, cycle.now + _REVISE_SECONDS)

    def is_overdue(self, eq_class: EquivalenceClass) -> bool:
        return bool(self._overdue[eq_class.index])

    def make_next(self, untried: ClassMask) -> None:
        """Reserve for the first overdue job in order, if it has been tried and does not fit."""
        cycle, backlog = self._cycle, self._cycle.backlog
        if not self._overdue.any() or cycle.halted:
            return
        self._overdue &= cycle.waiting(for_at_least=cycle.config.reserve_after)
        wanted = self._overdue & (backlog.facts.priority > backlog.by_queue(self._reserved_at))
        for eq_class in in_order(cycle, wanted, _allocated_or_reserved):
            request = cycle.request(eq_class)
            # A reservation would replace the nomination, and waste its evictions.
            has_room = request.job.reserved or request.job.id in cycle.nominations
            if not (has_room or cycle.is_infeasible(eq_class)):
                if untried[eq_class.index]:
                    return
                if not self._has_the_turn(request.job):
                    self._overdue[:] = False
                    return
                if self._reserve(request):
                    return
            cycle.verdicts.unreservable[eq_class.index] = not request.unfinished
            wanted[eq_class.index] = self._overdue[eq_class.index] = False
            if not cycle.spend(1):
                return

    def revise(self) -> None:
        """Follow changes on the reserved nodes, and now and then look for better ones."""
        cycle = self._cycle
        for job in list(cycle.reservers.values()):
            classes = cycle.backlog.classes_of(job.id)
            if cycle.halted or not classes:
                continue
            if cycle.caches.revisions.get(job.id, math.inf) <= cycle.now and cycle.spend(0):
                del cycle.caches.revisions[job.id]
                self._revise(job, classes)
        for id in cycle.caches.revisions.keys() - {job.id for job in cycle.reservers.values()}:
            del cycle.caches.revisions[id]
        cycle.wake(min(cycle.caches.revisions.values(), default=math.inf))

    def _revise(self, job: Job, classes: list[EquivalenceClass]) -> None:
        cycle, reserved = self._cycle, job.reserved
        assert reserved is not None
        group = reserved.slots[0].task if reserved.slots else None
        classes = sorted(classes, key=lambda eq_class: eq_class.head()[1] != group)
        plans = (
            self._plan(cycle.request(eq_class), [job])
            for eq_class in classes
            if not cycle.is_infeasible(eq_class)
        )
        plan = next((each for each in plans if each is not None), None)
        if plan is None:
            cycle.decide(job.id, JobReleased("no nodes can be reserved for it now"), halt=True)
        elif (plan.slots, plan.starts and plan.starts.timestamp()) != (
            reserved.slots,
            reserved.starts,
        ):
            cycle.decide(job.id, plan, halt=True)

    def _reserved_at(self, path: str) -> float:
        reserver = self._cycle.reservers.get(path)
        return reserver.priority if reserver else -math.inf

    def _has_the_turn(self, job: Job) -> bool:
        """Queues reserve in order of share. If all did at once, freed room would go to each in turn
        and ignore their weights.
        """
        cycle = self._cycle
        own = self._shares(cycle.queues[job.queue])
        for other in cycle.reservers.values():
            if other.queue == job.queue or not (other.reserved and other.reserved.slots):
                continue
            theirs = self._shares(cycle.queues[other.queue])
            fork = next(
                (pair for pair in zip(own, theirs, strict=False) if pair[0][0] is not pair[1][0]),
                None,
            )
            patient_until = other.reserved.since + _PATIENCE_SECONDS
            if fork and fork[1][1] < fork[0][1] and patient_until > cycle.now:
                cycle.wake(patient_until)
                return False
        return True

    def _shares(self, queue: Queue) -> list[tuple[Queue, float]]:
        rank, lineage = self._cycle.caches.shares.rank, reversed(list(queue.lineage()))
        return [(each, rank(Branch(each), _allocated_or_reserved)) for each in lineage]

    def _reserve(self, request: PlacementRequest) -> bool:
        cycle, job = self._cycle, request.job
        outranked = cycle.reservers.get(job.queue)
        plan = self._plan(request, [outranked] if outranked else [])
        if plan is None:
            return False
        if outranked:
            cycle.decide(outranked.id, JobReleased(f"its reservation went to {job.id}"))
        cycle.decide(job.id, plan, halt=True)
        return True

    def _plan(self, request: PlacementRequest, replaced: list[Job]) -> JobReserved | None:
        cycle, job, table = self._cycle, request.job, self._cycle.table
        if over := breach(cycle.queues[job.queue], job, request.demand, reserved=False):
            # Nodes reserved for a job that its quota blocks would stand idle. So would room under
            # the max, if the nodes that the job needs are out of service.
            return (
                JobReserved(())
                if over.is_queue_max and not waits_for_more_than_room(request)
                else None
            )
        cycle.running.sync()
        running, free_to_use = cycle.running.facts, {each.id for each in replaced}
        shared = [
            r for r, slots in table.reserved.items() if any(k.job not in free_to_use for k in slots)
        ]
        own = cycle.table.reserved_rows(job)
        first = table.labels.mask([own]) if own else None
        victim_filter = VictimFilter(
            "reserve", running.staying.copy(), running.ends, evicting=False
        )
        with cycle.released(replaced):
            found = plan_preemption(
                cycle, request, victim_filter, ~table.labels.mask([shared]), first
            )
        if found is None or breach(
            cycle.queues[job.queue], job, granted_demand(table, found.bindings), reserved=False
        ):
            return None
        if not cycle.affords(request, found.bindings):
            return None
        positions = [cycle.running.positions[each.id] for each in found.victims]
        starts = running.ends[positions].max() if positions else math.inf
        return JobReserved(
            cycle.slots(found.bindings), to_datetime(starts) if starts < math.inf else None
        )


def _allocated_or_reserved(queue: Queue) -> Totals:
    return total([queue.allocated, queue.reserved]) if queue.reserved else queue.allocated
