"""Checks of the decisions about nodes, tokens, the archive and the rules."""

import math
from collections.abc import Iterator

from allotd.events import decisions
from allotd.events.commands import NodeCordoned
from allotd.events.record import Record
from allotd.projections.audit.pending import PendingState
from allotd.projections.editions import Bounds
from allotd.projections.state.posters import is_admins

_ROUNDING_SECONDS = 0.001


def allocation_is_over(
    pending: PendingState, record: Record[decisions.AllocationArchived]
) -> Iterator[str]:
    allocation = pending.state.allocations.get(record.subject)
    if allocation is None or allocation.active:
        yield f"{record.subject} is unknown, or has not ended"
    elif record.data.status != (allocation.status if allocation.end else "lost"):
        yield f"{allocation.id} is {allocation.status}, and is archived as {record.data.status}"
    elif (job := pending.state.jobs.get(allocation.job or "")) and not job.outcome:
        yield f"job {job.id} has not finished"


def node_promised_heartbeats(
    pending: PendingState, record: Record[decisions.NodeLost]
) -> Iterator[str]:
    """Heartbeats are not logged, so the silence itself can't be checked."""
    node = pending.state.nodes.get(record.subject)
    if node is None or node.heartbeat == math.inf or node.status in ("lost", "removed"):
        yield f"no heartbeat is expected from node {record.subject}"


def node_is_lost(pending: PendingState, record: Record[decisions.NodeReturned]) -> Iterator[str]:
    node = pending.state.nodes.get(record.subject)
    if node is None or node.status != "lost":
        yield f"node {record.subject} is not lost"


def node_is_gone(pending: PendingState, record: Record[decisions.NodeArchived]) -> Iterator[str]:
    node = pending.state.removed_nodes.get(record.subject)
    if node is None or node.removal is None or node.allocations:
        yield f"node {record.subject} is not removed, or has allocations that have not ended"
    elif abs(record.data.removed.timestamp() - node.removal.time) > _ROUNDING_SECONDS:
        yield f"node {node.id} was removed at another time"


def node_is_faulty(pending: PendingState, record: Record[NodeCordoned]) -> Iterator[str]:
    node = pending.state.nodes.get(record.subject)
    if node is None or not (node.problem or node.failed_starts >= Bounds.FAILED_STARTS):
        yield f"fewer than {Bounds.FAILED_STARTS} starts in a row failed on node {record.subject}"


def token_may_change(
    pending: PendingState, record: Record[decisions.TokenIssued | decisions.TokenRevoked]
) -> Iterator[str]:
    tokens = pending.state.tokens
    if (record.session or record.principal in tokens) and not is_admins(pending.state, record):
        yield f"{record.principal} is not an admin"
    if isinstance(record.data, decisions.TokenRevoked):
        if record.subject not in tokens:
            yield f"token {record.subject} is unknown"
    elif record.subject in tokens:
        yield f"the token name {record.subject} is in use"


def edition_rises(pending: PendingState, record: Record[decisions.RulesAdopted]) -> Iterator[str]:
    if record.data.edition <= pending.edition:
        yield f"the log is already under edition {pending.edition}"


def step_is_in_the_log(
    pending: PendingState, record: Record[decisions.ClockStepped]
) -> Iterator[str]:
    """A larger one would give running tasks time beyond their limits."""
    if record.recorded - record.data.seconds < pending.state.recorded - _ROUNDING_SECONDS:
        yield f"less than {record.data.seconds} s lie between this record and the last"


def numbers_rise(pending: PendingState, record: Record[decisions.LogRestored]) -> Iterator[str]:
    if record.data.number < pending.state.numbering.of(record.seq):
        yield f"the number {record.data.number} has been given out"
