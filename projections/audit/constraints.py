"""Runs every constraint's audit on a placement."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from allotd.events.commands import Task
from allotd.events.decisions import JobPlaced
from allotd.events.record import Record
from allotd.projections.audit.pending import PendingState
from allotd.projections.constraints import CONSTRAINTS
from allotd.projections.constraints.base import NodeConstraint
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node


def of_placements(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    nodes, job = pending.state.nodes, pending.state.jobs[record.subject]
    counts = Counter((e.node, e.task) for e in record.data.allocations if e.node in nodes)
    kinds = [kind for kind in CONSTRAINTS if pending.rules >= kind.AUDITED_SINCE]
    first = pending.placed_on.get(job.id)
    for (id, group), count in counts.items():
        placed = _Placed(pending, job, job.group(group).task, nodes[id], group, count, first)
        for kind in kinds:
            yield from kind.audit(placed)
        first = first or id


def of_slot(pending: PendingState, job: Job, group: str, node: Node) -> Iterator[str]:
    """The job's other tasks may move before the slot is used, so only the node is judged."""
    placed = _Placed(pending, job, job.group(group).task, node, group, 1, None)
    for kind in CONSTRAINTS:
        if issubclass(kind, NodeConstraint):
            yield from kind.audit(placed)


@dataclass(slots=True)
class _Placed:
    pending: PendingState
    job: Job
    task: Task
    node: Node
    group: str
    count: int
    first_node: str | None
    """Where this commit placed an earlier task of the job. That one has been audited already."""

    @property
    def name(self) -> str:
        return f"group {self.group}"

    def tasks_on_node(self) -> int:
        job, node, use = self.job, self.node, self.pending.nodes.get(self.node.id)
        among = min(node.allocations, self.pending.state.attempts.get(job.id, {}), key=len).values()
        live = sum(
            a.live and (a.node, a.job, a.task) == (node.id, job.id, self.group) for a in among
        )
        return self.count + live + (use.tasks[job.id, self.group] if use else 0)

    def other_nodes(self) -> Iterable[Node]:
        state, counts = self.pending.state, self.job.counts
        if self.first_node:
            return [state.nodes[self.first_node]]
        if not (counts["starting"] or counts["running"]):
            return []
        attempts = reversed(state.attempts[self.job.id].values())
        return (state.nodes[each.node] for each in attempts if each.live and each.node)
