"""Logs with late facts, written straight to a store, and a plain way to know their states."""

import random

from allotd.events import codec
from allotd.events.decisions import AllocationArchived
from allotd.events.facts import (
    AllocationEnded,
    AllocationReported,
    NodeRegistered,
    NodeRemoved,
    NodeUpdated,
)
from allotd.events.log import Entry
from allotd.events.quantities import Resources
from allotd.events.record import Record, encode_record
from allotd.projections.projection import Projection
from allotd.projections.views import entities

START = 1_700_000_000.0


def cpu(cores):
    return Resources.of({"cpu": cores})


def record(seq, subject, data, *, late=0, archived=None):
    """One is recorded each second."""
    source = "allotd" if isinstance(data, AllocationArchived) else "agent"
    recorded = START + seq
    return Record(seq, str(seq), source, subject, recorded - late, recorded, source, data, archived)


def late_facts(count, seed=0):
    chance = random.Random(seed)
    records = []
    for seq in range(1, count + 1):
        node, allocation = f"n{chance.randrange(3)}", f"a{seq // 8 + chance.randrange(4)}"
        size = cpu(chance.randrange(1, 9))
        subject, data = chance.choices(
            [
                (node, NodeRegistered(size)),
                (node, NodeUpdated(capacity=size)),
                (node, NodeRemoved()),
                (allocation, AllocationReported(node, size)),
                (allocation, AllocationEnded("succeeded")),
            ],
            weights=[3, 2, 1, 10, 2],
        )[0]
        late = chance.choice([90, 15, -20]) if chance.random() < 0.08 else 0
        records.append(record(seq, subject, data, late=late))
    return records


def entries_of(records):
    return [Entry.of(encode_record(each)) for each in records]


def fold(records):
    state = Projection()
    for each in records:
        state.apply(each)
    return state


def views_of(state):
    """All that a reader sees of nodes and allocations."""
    return codec.to_plain(
        {
            "nodes": {name: entities.node_view(node) for name, node in state.nodes.items()},
            "allocations": {
                name: entities.allocation_view(state, each)
                for name, each in state.allocations.items()
            },
            "parked": [entities.parked_view(*pair) for pair in entities.parked_facts(state)],
        }
    )
