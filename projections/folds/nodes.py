"""Folds of events about nodes."""

from allotd.events.commands import NodeCordoned, NodeDrained, NodeUncordoned
from allotd.events.decisions import NodeLost, NodeReturned
from allotd.events.facts import AllocationReported, NodeRegistered, NodeRemoved, NodeUpdated
from allotd.events.record import Outcome, Record
from allotd.projections.books import Books
from allotd.projections.folds import allocations
from allotd.projections.nodes import FIELDS, Node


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
    _settle(books, node)
    if not node.exists:
        node.failed_starts = 0
    lost = _settle_allocations(books, node)
    return "applied" if lost or not node.exists else "superseded"


def cordoned(books: Books, record: Record[NodeCordoned | NodeDrained]) -> Outcome:
    if node := books.nodes.get(record.subject):
        node.cordon = record
        _settle(books, node)
    return "applied"


def uncordoned(books: Books, record: Record[NodeUncordoned]) -> Outcome:
    if node := books.nodes.get(record.subject):
        node.cordon, node.failed_starts = None, 0
        _settle(books, node)
    return "applied"


def lost(books: Books, record: Record[NodeLost]) -> Outcome:
    if node := books.nodes.get(record.subject):
        node.silent = True
        for allocation in node.allocations.values():
            allocation.lost_on = node.id
            # A report from a clock that runs ahead must not keep it alive.
            allocation.lost_at = max(
                record.time, allocation.report.time if allocation.report else 0
            )
        _settle(books, node)
        _settle_allocations(books, node)
    return "applied"


def returned(books: Books, record: Record[NodeReturned]) -> Outcome:
    if node := books.nodes.get(record.subject):
        node.silent = False
        _settle(books, node)
    return "applied"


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
        _settle_allocations(books, node)
    return won


def _settle(books: Books, node: Node) -> None:
    books.count_node(node, -1)
    node.status = node.derive_status()
    books.count_node(node, 1)


def _settle_allocations(books: Books, node: Node) -> bool:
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
