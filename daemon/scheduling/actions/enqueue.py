"""`enqueue`: admit a job only when its minimum fits under every max, and 1.2 times the cluster."""

import numpy as np

from allotd.daemon.scheduling.cache.backlog import EquivalenceClass
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import headroom, placing
from allotd.events.decisions import JobReleased, JobReserved
from allotd.projections.fit.best_fit import best_fit
from allotd.projections.fit.gangs import bind_now
from allotd.projections.fit.gate import Gate

_CLASSES_EXAMINED_AT_ONCE = 200


class Enqueuer:
    def __init__(self, cycle: Cycle, among: ClassMask) -> None:
        _discount_unschedulable(cycle)
        self._cycle, self.gate = cycle, Gate(cycle.state, cycle.queues)
        self._release_unschedulable()
        pending = headroom.under_scoped_quotas(
            cycle, self.gate, among & cycle.waiting(admitted=False)
        )
        overdue = pending & cycle.waiting(admitted=False, for_at_least=cycle.config.reserve_after)
        under_max, under_cluster = headroom.under_maxima(cycle, self.gate, pending)
        unreserved = cycle.backlog.by_queue(lambda path: path not in self.gate.reserved_for) > 0
        has_reservation = pending & cycle.backlog.facts.has_reserved_room
        sure = under_max & (under_cluster | overdue) | overdue & unreserved | has_reservation
        self._only_if_placeable = under_max & ~sure
        lends = "backfill" in cycle.config.actions
        self._short = placing.might_backfill(cycle, self._only_if_placeable & lends)
        self.wanted = sure | self._short | under_max & ~cycle.verdicts.blocked
        self._ordinary = placing.ordinary(cycle)
        self._has_tried_room = False
        self._has_admitted = bool(cycle.unhindered.any())
        """The jobs just admitted may take the free room, so the next cycle looks at what is left.
        """

    def lets_in(self, eq_class: EquivalenceClass) -> bool:
        cycle, request = self._cycle, self._cycle.request(eq_class)
        job = request.job
        overdue = job.queued_at + cycle.config.reserve_after <= cycle.now
        if not cycle.is_infeasible(eq_class):
            breach, cluster_has_room = self.gate.judge(job, request.demand)
            if not breach and (cluster_has_room or overdue):
                self._has_admitted = True
                return True
            if not (breach or self._has_admitted) and self._placeable(eq_class):
                return True
            # Smaller jobs would otherwise fill the room under the max as fast as it appears.
            at_max = breach is not None and breach.is_queue_max
            unreserved = job.queue not in self.gate.reserved_for
            if at_max and overdue and unreserved and not cycle.is_unschedulable(eq_class):
                self.gate.reserved_for[job.queue] = job
                cycle.decide(job.id, JobReserved(()))
        self.wanted[eq_class.index] = False
        return False

    def _release_unschedulable(self) -> None:
        """A job that can't start must not keep the jobs behind it from being admitted."""
        cycle = self._cycle
        for job in list(self.gate.reserved_for.values()):
            classes = cycle.backlog.classes_of(job.id)
            if classes and all(map(cycle.is_unschedulable, classes)):
                del self.gate.reserved_for[job.queue]
                cycle.decide(job.id, JobReleased("it could not start, even under the max"))

    def _placeable(self, eq_class: EquivalenceClass) -> bool:
        """The room stays taken until admission ends, so that one free slot admits only one job."""
        cycle, backlog = self._cycle, self._cycle.backlog
        cycle.spend(3)
        request = cycle.request(eq_class)
        reservers = placing.usable_reservations(cycle, request)
        if self._short[eq_class.index]:
            reservers += placing.lenders_to(cycle, request.job)
        with cycle.released({job.id: job for job in reservers}.values()):
            bindings = bind_now(request, best_fit, cycle.caches.dead_ends)
        cycle.spend(len(bindings or request.parts) + request.wasted - 1)
        if bindings:
            cycle.take(bindings)
            self._has_tried_room = True
            return True
        among = np.zeros(len(backlog.facts), np.bool_)
        among[: len(self.wanted)] = (
            self.wanted & self._only_if_placeable & self._ordinary & ~self._short
        )
        stuck = backlog.no_easier_than(eq_class, among & (not request.kept_out))
        self.wanted[stuck] = False
        if not (self._has_tried_room or request.unfinished):
            cycle.verdicts.blocked[stuck] = True
            cycle.verdicts.tried_backfill[eq_class.index] |= self._short[eq_class.index]
        return False


def _discount_unschedulable(cycle: Cycle) -> None:
    """An admitted job that can't start, however idle the cluster, must not fill a limit."""
    if not any(queue.has_quota for queue in cycle.queues.values()):
        return
    backlog = cycle.backlog
    limited = backlog.by_queue(lambda path: cycle.queues[path].is_limited) > 0
    admitted = limited & backlog.facts.waiting & backlog.facts.admitted
    unschedulable = cycle.verdicts.unschedulable
    unknown = np.flatnonzero(admitted & ~unschedulable & ~cycle.verdicts.schedulable)
    for index in unknown[:_CLASSES_EXAMINED_AT_ONCE].tolist():
        cycle.is_unschedulable(backlog.classes[index])
    if len(unknown) > _CLASSES_EXAMINED_AT_ONCE:
        cycle.wake(cycle.now)
    if cycle.state.purses:
        unschedulable = unschedulable | cycle.unaffordable()
    classes = (
        backlog.classes[index] for index in np.flatnonzero(admitted & unschedulable).tolist()
    )
    for job in {job.id: job for eq_class in classes for job in eq_class.members.values()}.values():
        if job.committed and all(
            unschedulable[eq_class.index] for eq_class in backlog.classes_of(job.id)
        ):
            cycle.queues[job.queue].commit(job, job.committed, -1)
