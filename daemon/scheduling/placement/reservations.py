"""Reserves room for a job that has waited long, so that smaller work can't starve it.

A queue has at most one reservation, and so does a node.
"""

import math
from operator import attrgetter

from allotd.daemon.scheduling.cache.backlog import EquivalenceClass
from allotd.daemon.scheduling.cache.columns import Floats
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement.openings import by_timeline, by_victims
from allotd.daemon.scheduling.placement.order import in_order
from allotd.events.decisions import JobReleased, JobReserved
from allotd.events.times import to_datetime
from allotd.projections.fit.exclusive import granted_demand
from allotd.projections.fit.fair_share import Branch, Usage
from allotd.projections.fit.feasibility import waits_for_more_than_room
from allotd.projections.fit.quotas import breach
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Totals, total

# A reservation that has lasted this long no longer keeps other queues from making theirs.
_PATIENCE_SECONDS = 300
# A queue takes another's reservation only with this lead in rank, so the two can't take turns.
_CLEAR_LEAD = 0.05
# A reservation looks for better nodes at every change, or in a large cluster after a pause.
_REVISE_SECONDS = 30
_TASKS_PER_SECOND_OF_PAUSE = 2000
# A large one is costly to work out, so it follows changes on its own nodes only after a pause.
_SLOTS_PER_SECOND_OF_PAUSE = 256


class Reservations:
    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._patience = _patience(cycle)
        self._overdue = cycle.waiting(for_at_least=self._patience) & ~cycle.verdicts.unreservable
        cycle.wake_after_wait(self._patience, cycle.waiting())
        work = (len(cycle.running.positions) + len(cycle.table)) * len(cycle.reservers)
        for job in cycle.reservers.values() if cycle.changes else ():
            rows, pause = cycle.table.reserved_rows(job), _REVISE_SECONDS
            if job.reserved and job.reserved.starts:
                pause = min(work // _TASKS_PER_SECOND_OF_PAUSE, pause)
            if not rows or not cycle.changes.rows.isdisjoint(rows):
                pause = 0
            soon = cycle.now + max(pause, len(rows) // _SLOTS_PER_SECOND_OF_PAUSE)
            cycle.caches.revisions[job.id] = min(cycle.caches.revisions.get(job.id, soon), soon)

    def is_overdue(self, eq_class: EquivalenceClass) -> bool:
        return bool(self._overdue[eq_class.index])

    def make_next(self, untried: ClassMask) -> None:
        """Reserve for the first overdue job in order, if it has been tried and does not fit."""
        cycle, backlog = self._cycle, self._cycle.backlog
        if not self._overdue.any() or cycle.halted:
            return
        self._overdue &= cycle.waiting(for_at_least=self._patience)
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
                if not self._must_give_way(request) and self._reserve(request):
                    return
            cycle.verdicts.unreservable[eq_class.index] = not request.unfinished
            wanted[eq_class.index] = self._overdue[eq_class.index] = False
            if not cycle.spend(1):
                return

    def revise(self, *, by_search: bool) -> None:
        """Move reservations to the room that now comes first. What the timeline alone can tell is
        done before other jobs are placed, so that they don't take that room.
        """
        cycle, revisions = self._cycle, self._cycle.caches.revisions
        for job in list(cycle.reservers.values()):
            classes = cycle.backlog.classes_of(job.id)
            is_due = classes and not cycle.halted and revisions.get(job.id, math.inf) <= cycle.now
            if is_due and cycle.spend(0) and self._revise(job, classes, by_search):
                del revisions[job.id]
        if by_search:
            for id in revisions.keys() - {job.id for job in cycle.reservers.values()}:
                del revisions[id]
            cycle.wake(min(revisions.values(), default=math.inf))

    def _revise(self, job: Job, classes: list[EquivalenceClass], by_search: bool) -> bool:
        """Returns whether that settled it."""
        cycle, reserved = self._cycle, job.reserved
        assert reserved is not None
        if not (by_search or reserved.starts):
            return False
        group = reserved.slots[0].task if reserved.slots else None
        classes = sorted(classes, key=lambda eq_class: eq_class.head()[1] != group)
        plans = (
            self._plan(cycle.request(eq_class), [job], by_search)
            for eq_class in classes[: None if by_search else 1]
            if not cycle.is_infeasible(eq_class)
        )
        plan = next((each for each in plans if each is not None), None)
        if not (by_search or (plan and plan.starts)):
            return False
        if plan is None:
            cycle.decide(job.id, JobReleased("no nodes can be reserved for it now"), halt=True)
        elif (plan.slots, plan.starts and plan.starts.timestamp()) != (
            reserved.slots,
            reserved.starts,
        ):
            cycle.decide(job.id, plan, halt=True)
        return True

    def _reserved_at(self, path: str) -> float:
        reserver = self._cycle.reservers.get(path)
        return reserver.priority if reserver else -math.inf

    def _has_the_turn(self, job: Job) -> bool:
        """Queues reserve in order of share. If all did at once, freed room would go to each in turn
        and ignore their weights.
        """
        cycle = self._cycle
        for other in self._rivals(job):
            patient_until = other.reserved.since + _PATIENCE_SECONDS if other.reserved else 0
            if patient_until > cycle.now and self._lead(other, job, _allocated_or_reserved) > 0:
                cycle.wake(patient_until)
                return False
        return True

    def _must_give_way(self, request: PlacementRequest) -> bool:
        """Whether a queue that is clearly owed more has the same nodes reserved for a time."""
        cycle, allowed = self._cycle, request.allowed(request.parts[0], None)
        return any(
            other.reserved
            and other.reserved.starts
            and allowed[cycle.table.reserved_rows(other)].all()
            and self._lead(other, request.job, _allocated_or_reserved) > _CLEAR_LEAD
            for other in self._rivals(request.job)
        )

    def _rivals(self, job: Job) -> list[Job]:
        """The jobs of other queues that have nodes reserved."""
        others = (each for each in self._cycle.reservers.values() if each.queue != job.queue)
        return [each for each in others if each.reserved and each.reserved.slots]

    def _lead(self, job: Job, other: Job, usage: Usage) -> float:
        """By how much its queue goes first, where the two queues' branches part."""
        queues, rank = self._cycle.queues, self._cycle.caches.shares.rank
        lineages = (reversed(list(queues[each.queue].lineage())) for each in (job, other))
        fork = next((pair for pair in zip(*lineages, strict=False) if pair[0] is not pair[1]), None)
        return rank(Branch(fork[1]), usage) - rank(Branch(fork[0]), usage) if fork else 0

    def _reserve(self, request: PlacementRequest) -> bool:
        """A job that needs the nodes of other queues' reservations takes those of the queues behind
        its own. Otherwise their small jobs could keep it from ever having one.
        """
        cycle, job = self._cycle, request.job
        losers = [cycle.reservers[job.queue]] if job.queue in cycle.reservers else []
        if (plan := self._plan(request, losers)) is None:
            allocated = attrgetter("allocated")
            behind = [
                each for each in self._rivals(job) if self._lead(job, each, allocated) > _CLEAR_LEAD
            ]
            if not behind or (plan := self._plan(request, losers + behind)) is None:
                return False
            nodes = {slot.node for slot in plan.slots}
            losers += (
                j for j in behind if j.reserved and nodes & {s.node for s in j.reserved.slots}
            )
        for loser in losers:
            cycle.decide(loser.id, JobReleased(f"its reservation went to {job.id}"))
        cycle.decide(job.id, plan, halt=True)
        return True

    def _plan(
        self, request: PlacementRequest, replaced: list[Job], by_search: bool = True
    ) -> JobReserved | None:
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
        free_to_use = {each.id for each in replaced}
        shared = [
            r for r, slots in table.reserved.items() if any(k.job not in free_to_use for k in slots)
        ]
        among, own = ~table.labels.mask([shared]), table.labels.mask([table.reserved_rows(job)])
        with cycle.released(replaced):
            found = by_timeline(cycle, request, among, own)
            if found is None and by_search:
                found = by_victims(cycle, request, among, own)
        if found is None:
            return None
        bindings, starts = found
        if breach(cycle.queues[job.queue], job, granted_demand(table, bindings), reserved=False):
            return None
        if not cycle.affords(request, bindings):
            return None
        slots = cycle.slots(bindings)
        return JobReserved(slots, to_datetime(starts) if math.isfinite(starts) else None)


def _patience(cycle: Cycle) -> float | Floats:
    """Between queues, only reservations give large jobs their share."""
    queues = cycle.backlog.facts.queue[cycle.backlog.facts.waiting]
    if len(cycle.state.queues) > 1 and len(queues):
        path = list(cycle.backlog.queue_numbers)[queues[0]]
        has_rivals = cycle.state.queues[path].allocated != cycle.state.allocated
        if has_rivals or (queues != queues[0]).any():
            return cycle.config.reserve_after
    return cycle.backlog.facts.patience


def _allocated_or_reserved(queue: Queue) -> Totals:
    return total([queue.allocated, queue.reserved]) if queue.reserved else queue.allocated
