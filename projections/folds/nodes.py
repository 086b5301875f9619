"""Folds of events about nodes."""

from typing import Any

from allotd.events.commands import NodeCordoned, NodeDrained, NodeUncordoned
from allotd.events.data import DAEMON
from allotd.events.decisions import NodeArchived, NodeLost, NodeReturned
from allotd.events.facts import AllocationReported, NodeRegistered, NodeRemoved, NodeUpdated
from allotd.events.record import Outcome, Record, Removal
from allotd.projections.folds import allocations
from allotd.projections.state.cluster import Books
from allotd.projections.state.nodes import FIELDS, Node


def registered(books: Books, record: Record[NodeRegistered]) -> Outcome:
    node = books.nodes.get(record.subject)
    if node is None:
        node = books.nodes[record.subject] = Node(record.subject, record)
        books.count_node(node, 1)
    elif record.newer_than(node.registration):
        node.registration, node.silent = record, False
    else:
        return "superseded"
    _merge(books, node, record)
    for fact in books.parking.release(("node", node.id)):
        _UNPARK[type(fact.data)](books, fact)
    return "applied" if node.exists else "superseded"


def updated(books: Books, record: Record[NodeUpdated]) -> Outcome:
    node = books.nodes.get(record.subject)
    if node is None:
        return books.parking.park(("node", record.subject), record)
    if not _merge(books, node, record):
        return "superseded"
    if node.exists:
        return "applied"
    return "parked" if node.parks(record) else "superseded"


def removed(books: Books, record: Record[NodeRemoved]) -> Outcome:
    node = books.nodes.get(record.subject)
    if node is None:
        return books.parking.park(("node", record.subject), record)
    if not record.newer_than(node.removal):
        return "superseded"
    node.removal = record
    settle(books, node)
    if not node.exists:
        node.failed_starts = 0
    lost = settle_allocations(books, node)
    return "applied" if lost or not node.exists else "superseded"


def cordoned(books: Books, record: Record[NodeCordoned | NodeDrained]) -> Outcome:
    if node := books.nodes.get(record.subject):
        node.cordon, node.cordon_steps = record, 0
        settle(books, node)
    return "applied"


def uncordoned(books: Books, record: Record[NodeUncordoned]) -> Outcome:
    if node := books.nodes.get(record.subject):
        node.cordon, node.failed_starts = None, 0
        settle(books, node)
    return "applied"


def lost(books: Books, record: Record[NodeLost]) -> Outcome:
    if node := books.nodes.get(record.subject):
        node.silent = True
        for allocation in node.allocations.values():
            if books.rules >= 2 and allocation.live:
                allocations.disrupt(books, allocation, "lost")
            allocation.lost_on = node.id
            # A report from a clock that runs ahead must not keep it alive.
            allocation.lost_at = max(
                record.time, allocation.report.time if allocation.report else 0
            )
        settle(books, node)
        settle_allocations(books, node)
    return "applied"


def returned(books: Books, record: Record[NodeReturned]) -> Outcome:
    if node := books.nodes.get(record.subject):
        node.silent = False
        settle(books, node)
    return "applied"


def archived(books: Books, record: Record[NodeArchived]) -> Outcome:
    books.has_archive = True
    node = books.removed_nodes.get(record.subject)
    if node is None or node.allocations:
        return "superseded"
    books.drop_node(node)
    return "applied"


def recall(books: Books, id: str, last: Removal, fact: Record[Any]) -> None:
    """Put an archived node back, as removed, for a fact about it to merge as it would have."""
    node = books.nodes[id] = Node.placeholder(id)
    time = last.time.timestamp()
    node.removal = Record(
        fact.seq, last.id, last.source, id, time, fact.recorded, DAEMON, NodeRemoved()
    )
    books.count_node(node, 1)


def _merge(books: Books, node: Node, record: Record[NodeRegistered | NodeUpdated]) -> bool:
    resets = isinstance(record.data, NodeRegistered)
    existed, won = node.exists, False
    books.count_node(node, -1)
    for field, default in FIELDS.items():
        value = getattr(record.data, field, None)
        if (resets or value is not None) and record.newer_than(node.sources.get(field)):
            node.sources[field] = record
            setattr(node, field, default if value is None else value)
            won = True
    node.status = node.derive_status()
    books.count_node(node, 1)
    if node.exists != existed:
        settle_allocations(books, node)
    return won


def settle(books: Books, node: Node) -> None:
    books.count_node(node, -1)
    node.status = node.derive_status()
    books.count_node(node, 1)


def settle_allocations(books: Books, node: Node) -> bool:
    changed = [
        each
        for each in node.allocations.values()
        if (node.keeps(each), node.parks_whole(each)) != (each.active, each.parked)
    ]
    for allocation in changed:
        books.settle_allocation(allocation)
    return bool(changed)


_UNPARK: dict[type, allocations.Fold] = {
    NodeUpdated: updated,
    NodeRemoved: removed,
    AllocationReported: allocations.reported,
}
