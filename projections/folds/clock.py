"""The fold of a step of the daemon's clock. Timers keep the time that they had left."""

from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from allotd.events.data import Fact
from allotd.events.decisions import ClockStepped
from allotd.events.record import Applied, Record
from allotd.projections.folds import nodes
from allotd.projections.state.cluster import State


def stepped(state: State, record: Record[ClockStepped]) -> Applied:
    seconds = record.data.seconds
    for job in state.jobs.values():
        start = job.spec.not_before
        # A date stays what it is, whatever the clock does.
        if not (start and isinstance(start.given, datetime) and start.instant(0) == job.not_before):
            job.queued_at += seconds
            job.not_before += seconds if job.not_before else 0
        job.eviction_streak, job.vain_nominations = 0, (0, 0)
        job.spared_until += seconds if job.spared_until else 0
        job.borrowed = {lender: time + seconds for lender, time in job.borrowed.items()}
    for allocation in state.allocations.values():
        allocation.clock_steps += seconds if allocation.node else 0
        allocation.idle_since += seconds
        allocation.marked_idle += seconds
    for node in state.nodes.values():
        node.drain_steps += seconds
    state.ledger.step_clock(seconds)
    state.open_purses()
    if seconds < 0:
        _redate_facts(state, record.recorded, seconds)
    return "applied"


def _redate_facts(state: State, now: float, seconds: float) -> None:
    """A fact dated in what is now the future would outrank every new one."""

    def redated(fact: Record[Any]) -> Record[Any]:
        if fact.time <= now:
            return fact
        return replace(fact, time=min(fact.time + seconds, now), recorded=now)

    def redate_fields(entity: Struct) -> None:
        for name in entity.__struct_fields__:
            value = getattr(entity, name)
            if isinstance(value, Record) and isinstance(value.data, Fact):
                setattr(entity, name, redated(value))

    for node in state.nodes.values():
        redate_fields(node)
        node.sources = {field: redated(fact) for field, fact in node.sources.items()}
        nodes.recompute(state, node)
    for allocation in state.allocations.values():
        redate_fields(allocation)
        if allocation.lost_at > now:
            allocation.lost_at = min(allocation.lost_at + seconds, now)
        if allocation.node:
            state.recompute_allocation(allocation)
