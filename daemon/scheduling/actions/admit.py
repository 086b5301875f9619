"""Admission: one step ahead of all actions, gated if `enqueue` is among them."""

from allotd.daemon.scheduling.actions import enqueue
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement.order import in_order
from allotd.events.decisions import JobAdmitted
from allotd.projections.fit.gate import Gate
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Totals, total


def admit(cycle: Cycle) -> None:
    backlog = cycle.backlog
    pending = backlog.facts.waiting & ~backlog.facts.admitted
    if not pending.any():
        return
    enqueuer = enqueue.Enqueuer(cycle) if "enqueue" in cycle.config.actions else None
    gate = enqueuer.gate if enqueuer else Gate(cycle.state, cycle.queues)
    savepoint = cycle.table.savepoint()
    for eq_class in in_order(
        cycle, enqueuer.wanted if enqueuer else pending, _allocated_or_committed
    ):
        if enqueuer is None or enqueuer.lets_in(eq_class):
            request = cycle.request(eq_class)
            gate.admit(request.job, request.demand)
            cycle.decide(request.job.id, JobAdmitted())
            backlog.refresh(request.job, cycle.now, admitted=True)
        if not cycle.spend(2):
            break
    cycle.table.rollback(savepoint)


def _allocated_or_committed(queue: Queue) -> Totals:
    return total([queue.allocated, queue.committed])
