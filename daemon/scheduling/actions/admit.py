"""Admission: one step ahead of all actions, gated if `enqueue` is among them.

A job that no quota binds, and that fits now, would pass any gate. It is left to `allocate`, which
admits it as it places it, so that it goes through the scheduler once.
"""

from allotd.daemon.scheduling.actions import enqueue
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement.order import in_order
from allotd.projections.fit.gate import Gate
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Totals, total


def admit(cycle: Cycle) -> None:
    backlog = cycle.backlog
    pending = backlog.facts.waiting & ~backlog.facts.admitted
    first_action = next((name for name in cycle.config.actions if name != "enqueue"), None)
    if first_action == "allocate" and pending.any():
        cycle.unhindered = pending & _unhindered(cycle)
        pending &= ~cycle.unhindered
    if not pending.any():
        return
    enqueuer = enqueue.Enqueuer(cycle, pending) if "enqueue" in cycle.config.actions else None
    gate = enqueuer.gate if enqueuer else Gate(cycle.state, cycle.queues)
    savepoint = cycle.table.savepoint()
    for eq_class in in_order(
        cycle, enqueuer.wanted if enqueuer else pending, _allocated_or_committed
    ):
        if enqueuer is None or enqueuer.lets_in(eq_class):
            request = cycle.request(eq_class)
            gate.admit(request.job, request.demand)
            cycle.admit(request.job)
            backlog.refresh(request.job, cycle.now, admitted=True)
        if not cycle.spend(2):
            break
    cycle.table.rollback(savepoint)


def _unhindered(cycle: Cycle) -> ClassMask:
    """The classes that only a lack of room could keep out, and that are not known to lack it."""
    facts, verdicts, queues = cycle.backlog.facts, cycle.verdicts, cycle.state.queues
    reserved = {job.queue for job in cycle.state.reserving.values() if job.status == "pending"}
    is_open = cycle.backlog.by_queue(
        lambda path: not (queues[path].under_quota or path in reserved)
    )
    classes = (is_open > 0) & facts.preemptible & ~(verdicts.turned_back | verdicts.blocked)
    classes &= cycle.waiting(admitted=False)
    # The actions that serve a job which has waited need it admitted.
    return classes & (facts.since + cycle.config.reserve_after > cycle.now)


def _allocated_or_committed(queue: Queue) -> Totals:
    return total([queue.allocated, queue.committed])
