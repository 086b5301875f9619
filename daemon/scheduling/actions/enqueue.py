"""`enqueue`: admit a job only when its minimum fits under every max, and 1.2 times the cluster."""

import numpy as np

from allotd.daemon.scheduling.cache.backlog import Line
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import headroom, placing
from allotd.events.decisions import JobReleased, JobReserved
from allotd.projections.fit.gangs import best_fit, seat_now
from allotd.projections.fit.gate import Gate
from allotd.projections.state.queues import Queue

_LINES_EXAMINED_AT_ONCE = 200


class Gatekeeper:
    def __init__(self, cycle: Cycle) -> None:
        _discount_stalled(cycle)
        self._cycle, self.gate = cycle, Gate(cycle.state, cycle.queues)
        self._release_stalled()
        pending = headroom.under_caps(cycle, cycle.waiting(admitted=False))
        overdue = pending & cycle.waiting(admitted=False, for_at_least=cycle.config.reserve_after)
        under_max, under_cluster = headroom.under_maxima(cycle, self.gate, pending)
        unclaimed = cycle.by_queue(lambda queue: queue.path not in self.gate.first_in_line) > 0
        holder = pending & cycle.backlog.facts["holder"]
        sure = under_max & (under_cluster | overdue) | overdue & unclaimed | holder
        self._only_if_placeable = under_max & ~sure
        self.wanted = sure | under_max & ~cycle.backlog.flag("closed")
        self._ordinary = placing.ordinary(cycle)
        self._has_tried_room = False
        self._room_is_spoken_for = False
        """What is free may go to the jobs just admitted. The next cycle sees what they left."""

    def lets_in(self, line: Line) -> bool:
        cycle, party = self._cycle, self._cycle.party(line)
        job = party.job
        overdue = job.queued_at + cycle.config.reserve_after <= cycle.now
        if not cycle.is_hopeless(line):
            breach, cluster_has_room = self.gate.judge(job, party.demand)
            if not breach and (cluster_has_room or overdue):
                self._room_is_spoken_for = True
                return True
            if not (breach or self._room_is_spoken_for) and self._placeable(line):
                return True
            # Smaller jobs would otherwise fill the room under the max as fast as it appears.
            at_max = breach is not None and breach.limit == "max"
            unclaimed = job.queue not in self.gate.first_in_line
            if at_max and overdue and unclaimed and not cycle.is_stalled(line):
                self.gate.first_in_line[job.queue] = job
                cycle.decide(job.id, JobReserved(()))
        self.wanted[line.index] = False
        return False

    def _release_stalled(self) -> None:
        """A job that can't start must not keep others behind it at the gate."""
        cycle = self._cycle
        for job in list(self.gate.first_in_line.values()):
            lines = cycle.backlog.lines_of(job.id)
            if lines and all(map(cycle.is_stalled, lines)):
                del self.gate.first_in_line[job.queue]
                cycle.decide(job.id, JobReleased("it could not start, even under the max"))

    def _placeable(self, line: Line) -> bool:
        """Takes the room until admission is over, so that one free spot lets in one job."""
        cycle, backlog = self._cycle, self._cycle.backlog
        cycle.spend(3)
        party = cycle.party(line)
        with cycle.lifted(placing.usable_holds(cycle, party)):
            seats = seat_now(party, best_fit)
        cycle.spend(len(seats or party.members) + party.wasted - 1)
        if seats:
            cycle.take(seats)
            self._has_tried_room = True
            return True
        among = np.zeros(len(backlog.facts), np.bool_)
        among[: len(self.wanted)] = self.wanted & self._only_if_placeable & self._ordinary
        stuck = backlog.no_easier_than(line, among)
        self.wanted[stuck] = False
        if not (self._has_tried_room or party.unfinished):
            backlog.flag("closed")[stuck] = True
        return False


def _discount_stalled(cycle: Cycle) -> None:
    """An admitted job that can't start, however idle the cluster, must not fill a limit."""
    if not any(map(_has_limits, cycle.queues.values())):
        return
    backlog = cycle.backlog
    limited = cycle.by_queue(lambda queue: any(map(_has_limits, queue.lineage()))) > 0
    admitted = limited & backlog.flag("waiting") & backlog.facts["admitted"]
    stalled = backlog.flag("stalled")
    unknown = np.flatnonzero(admitted & ~stalled & ~backlog.flag("viable"))
    for index in unknown[:_LINES_EXAMINED_AT_ONCE].tolist():
        cycle.is_stalled(backlog.lines[index])
    if len(unknown) > _LINES_EXAMINED_AT_ONCE:
        cycle.wake(cycle.now)
    lines = (backlog.lines[index] for index in np.flatnonzero(admitted & stalled).tolist())
    for job in {job.id: job for line in lines for job in line.members.values()}.values():
        if job.committed and all(stalled[line.index] for line in backlog.lines_of(job.id)):
            cycle.queues[job.queue].commit(job, job.committed, -1)


def _has_limits(queue: Queue) -> bool:
    return queue.has_caps or bool(queue.spec.max)
