"""Which nodes' histories a record belongs to."""

from typing import Any

from msgspec.structs import replace

from allotd.events import decisions, facts
from allotd.events.data import Data
from allotd.events.record import Record
from allotd.events.vocabulary import TYPES as ALL_TYPES

TYPES: tuple[type[Data], ...] = (
    decisions.JobPlaced,
    *(
        kind
        for kind in ALL_TYPES.values()
        if kind.ABOUT in ("node", "allocation") and kind is not facts.AllocationStatus
    ),
)

Residents = dict[str, dict[str, float]]
"""The nodes that each allocation has not yet left, with when it was last reported there."""

_ONLY_USAGE = facts.NodeUpdated()


def nodes_of(record: Record[Any], residents: Residents) -> set[str]:
    """Records must come in the log's order, since each updates `residents`."""
    id, data = record.subject, record.data
    match data:
        case decisions.JobPlaced():
            for each in data.allocations:
                residents.setdefault(each.id, {}).setdefault(each.node, 0)
            return {each.node for each in data.allocations}
        case facts.AllocationReported():
            before = residents.get(id, {})
            newer = {node: time for node, time in before.items() if time > record.time}
            residents[id] = {data.node: record.time} | newer
            return {data.node, *before}
        case facts.AllocationEnded():
            return set(residents.pop(id, ()))
        case decisions.AllocationArchived():
            residents.pop(id, None)
            return set()
        case facts.NodeUpdated() if data.usage is not None:
            return set() if replace(data, usage=None) == _ONLY_USAGE else {id}
    if not isinstance(data, TYPES):
        return set()
    return {id} if data.ABOUT == "node" else set(residents.get(id, ()))


def as_seen_from(node: str, record: Record[Any]) -> Record[Any]:
    """A gang's placement is cut down to its members there."""
    if not isinstance(record.data, decisions.JobPlaced):
        return record
    ours = tuple(each for each in record.data.allocations if each.node == node)
    return replace(record, data=decisions.JobPlaced(ours))
