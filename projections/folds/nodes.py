"""Folds of events about nodes."""

from typing import Any, TypeVar

from msgspec.structs import replace

from allotd.events.commands import NodeCordoned, NodeDrained, NodeUncordoned
from allotd.events.cordons import CORDON_REASONS
from allotd.events.data import DAEMON
from allotd.events.decisions import NodeArchived, NodeLost, NodeReturned
from allotd.events.facts import AllocationReported, NodeRegistered, NodeRemoved, NodeUpdated
from allotd.events.record import Applied, Record, Removal
from allotd.projections.editions import Since
from allotd.projections.folds import allocations
from allotd.projections.state.cluster import State
from allotd.projections.state.nodes import FIELDS, Node

_Closing = TypeVar("_Closing", NodeCordoned, NodeDrained)


def registered(state: State, record: Record[NodeRegistered]) -> Applied:
    state.ledger.note_outage(record, state.jobs)
    node = state.nodes.get(record.subject)
    if node is None:
        node = state.nodes[record.subject] = Node(record.subject, record)
        state.count_node(node, 1)
    elif record.newer_than(node.registration):
        node.registration, node.silent = record, False
    else:
        return "superseded"
    _merge(state, node, record)
    for fact in state.parking.release(("node", node.id)):
        _UNPARK[type(fact.data)](state, fact)
    return "applied" if node.exists else "superseded"


def updated(state: State, record: Record[NodeUpdated]) -> Applied:
    node = state.nodes.get(record.subject)
    if node is None:
        return state.parking.park(("node", record.subject), record)
    if not _merge(state, node, record):
        return "superseded"
    if node.exists:
        return "applied"
    return "parked" if node.parks(record) else "superseded"


def removed(state: State, record: Record[NodeRemoved]) -> Applied:
    node = state.nodes.get(record.subject)
    if node is None:
        return state.parking.park(("node", record.subject), record)
    state.ledger.note_outage(record, state.jobs)
    if not record.newer_than(node.removal):
        return "superseded"
    node.removal = record
    recompute(state, node)
    if not node.exists:
        node.problem, node.failed_starts = None, 0
    lost = recompute_allocations(state, node)
    return "applied" if lost or not node.exists else "superseded"


def cordoned(state: State, record: Record[NodeCordoned]) -> Applied:
    if node := state.nodes.get(record.subject):
        if state.edition < Since.CORDON_AND_DRAIN_BOTH_STAND:
            node.cordon = node.drain = None
        node.cordon = _keeping_reason(node, node.cordon, record)
        recompute(state, node)
    return "applied"


def drained(state: State, record: Record[NodeDrained]) -> Applied:
    if node := state.nodes.get(record.subject):
        if state.edition < Since.CORDON_AND_DRAIN_BOTH_STAND:
            node.cordon = node.drain = None
        node.drain, node.drain_steps = _keeping_reason(node, node.drain, record), 0
        recompute(state, node)
    return "applied"


def _keeping_reason(
    node: Node, former: Record[_Closing] | None, record: Record[_Closing]
) -> Record[_Closing]:
    """A command that is repeated without a reason keeps the one that it had.

    A reason that only follows another scheduler is dropped, or that one could lift this cordon.
    """
    reason = former.data.reason if former and node.stands(former) else None
    if record.data.reason or not reason or reason.startswith(CORDON_REASONS):
        return record
    return replace(record, data=replace(record.data, reason=reason))


def uncordoned(state: State, record: Record[NodeUncordoned]) -> Applied:
    if node := state.nodes.get(record.subject):
        node.cordon, node.drain, node.problem, node.failed_starts = None, None, None, 0
        recompute(state, node)
    return "applied"


def lost(state: State, record: Record[NodeLost]) -> Applied:
    if node := state.nodes.get(record.subject):
        state.ledger.note_outage(record, state.jobs)
        node.silent, node.fell_silent = True, record.time
        for allocation in node.allocations.values():
            if state.edition >= Since.LOSS_IS_A_DISRUPTION and allocation.live:
                allocations.disrupt(state, allocation, "lost")
            allocation.lost_on = node.id
            # A report from a clock that runs ahead must not keep it alive.
            allocation.lost_at = max(
                record.time, allocation.report.time if allocation.report else 0
            )
        recompute(state, node)
        recompute_allocations(state, node)
    return "applied"


def returned(state: State, record: Record[NodeReturned]) -> Applied:
    if node := state.nodes.get(record.subject):
        node.silent = False
        recompute(state, node)
    return "applied"


def archived(state: State, record: Record[NodeArchived]) -> Applied:
    state.has_archive = True
    node = state.removed_nodes.get(record.subject)
    if node is None or node.allocations:
        return "superseded"
    state.drop_node(node)
    return "applied"


def restore_archived(state: State, id: str, last: Removal, fact: Record[Any]) -> None:
    """Restore an archived node as removed, so that a late fact merges as if it had never been
    archived.
    """
    node = state.nodes[id] = Node.placeholder(id)
    time = last.time.timestamp()
    node.removal = Record(
        fact.seq, last.id, last.source, id, time, fact.recorded, DAEMON, NodeRemoved()
    )
    state.ledger.note_outage(node.removal, state.jobs)
    state.count_node(node, 1)


def _merge(state: State, node: Node, record: Record[NodeRegistered | NodeUpdated]) -> bool:
    resets = isinstance(record.data, NodeRegistered)
    existed, won = node.exists, False
    state.count_node(node, -1)
    for field, default in FIELDS.items():
        value = getattr(record.data, field, None)
        if (resets or value is not None) and record.newer_than(node.sources.get(field)):
            node.sources[field] = record
            setattr(node, field, default if value is None else value)
            won = True
    node.status = node.derive_status()
    state.count_node(node, 1)
    if node.exists != existed:
        recompute_allocations(state, node)
    return won


def recompute(state: State, node: Node) -> None:
    state.count_node(node, -1)
    node.status = node.derive_status()
    state.count_node(node, 1)


def recompute_allocations(state: State, node: Node) -> bool:
    changed = [
        each
        for each in node.allocations.values()
        if (node.keeps(each), node.parks_whole(each)) != (each.active, each.parked)
    ]
    for allocation in changed:
        state.recompute_allocation(allocation)
    return bool(changed)


_UNPARK: dict[type, allocations.Fold] = {
    NodeUpdated: updated,
    NodeRemoved: removed,
    AllocationReported: allocations.reported,
}
