"""Admission: one step ahead of all actions, gated if `enqueue` is among them."""

from allotd.daemon.scheduling.actions import enqueue
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement.order import in_order
from allotd.events.decisions import JobAdmitted
from allotd.projections.fit.gate import Gate
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Tally, total


def admit(cycle: Cycle) -> None:
    backlog = cycle.backlog
    pending = backlog.flag("waiting") & ~backlog.facts["admitted"]
    if not pending.any():
        return
    keeper = enqueue.Gatekeeper(cycle) if "enqueue" in cycle.config.actions else None
    gate = keeper.gate if keeper else Gate(cycle.state, cycle.queues)
    savepoint = cycle.table.savepoint()
    for line in in_order(cycle, keeper.wanted if keeper else pending, _held_or_admitted):
        if keeper is None or keeper.lets_in(line):
            party = cycle.party(line)
            gate.admit(party.job, party.demand)
            cycle.decide(party.job.id, JobAdmitted())
            backlog.refresh(party.job, cycle.now, admitted=True)
        if not cycle.spend(2):
            break
    cycle.table.rollback(savepoint)


def _held_or_admitted(queue: Queue) -> Tally:
    return total([queue.allocated, queue.committed])
