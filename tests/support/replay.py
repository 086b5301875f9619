"""Folding a log again from nothing, with every check that holds for any log."""

from allotd.events import codec
from allotd.events.record import decode_record
from allotd.projections.projection import Projection
from allotd.projections.state.lifecycles import ALLOCATION_MOVES, JOB_MOVES, NODE_MOVES
from allotd.projections.state.validate import validate
from allotd.projections.verification import violations
from allotd.projections.views import entities
from allotd.projections.views.queues import queue_views

MOVES = {"nodes": NODE_MOVES, "allocations": ALLOCATION_MOVES, "jobs": JOB_MOVES}


def apply_checked(state, record):
    """A decision must be legal, each status must move by its table, and the totals must add up."""
    assert violations(state, record) == [], record
    before = {kind: _statuses(state, kind) for kind in MOVES}
    outcome = state.apply(record)
    for kind, moves in MOVES.items():
        for id, status in _statuses(state, kind).items():
            former = before[kind].get(id, status)
            assert status == former or status in moves[former], (id, former, status, record)
    validate(state)
    return outcome


def readable(state):
    """All that a reader sees, as plain data."""
    allocations = state.allocations.items()
    return codec.to_plain(
        {
            "cluster": entities.cluster_view(state, settled=True),
            "nodes": {id: entities.node_view(node) for id, node in state.nodes.items()},
            "allocations": {id: entities.allocation_view(state, each) for id, each in allocations},
            "jobs": {id: entities.job_view(state, job) for id, job in state.jobs.items()},
            "queues": {view.name: view for view in queue_views(state)},
            "parked": [entities.parked_view(*pair) for pair in entities.parked_facts(state)],
        }
    )


async def check_replay(writer):
    """The writer's log, checked record by record, gives the writer's state."""
    live, replayed = readable(writer.state), Projection()
    for line in await writer.store.read(0, live["cluster"]["seq"]):
        apply_checked(replayed, decode_record(line))
    assert readable(replayed) == live


def _statuses(state, kind):
    return {id: each.status for id, each in getattr(state, kind).items()}
