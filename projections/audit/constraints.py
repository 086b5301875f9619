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
    by_node: dict[str, dict[str, int]] = {}
    for (id, group), count in counts.items():
        by_node.setdefault(id, {})[group] = count
        placed = _Placed(pending, job, job.group(group).task, nodes[id], group, by_node[id], first)
        for kind in kinds:
            yield from kind.audit(placed)
        first = first or id


def of_slot(pending: PendingState, job: Job, group: str, node: Node) -> Iterator[str]:
    """The job's other tasks may move before the slot is used, so only the node is judged."""
    placed = _Placed(pending, job, job.group(group).task, node, group, {group: 1}, None)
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
    counts: dict[str, int]
    """What the decision puts on the node, by group."""
    first_node: str | None
    """Where this commit placed an earlier task of the job. That one has been audited already."""

    @property
    def name(self) -> str:
        return f"group {self.group}"

    def tasks_on_node(self, *, any_group: bool = False) -> int:
        job, node, use = self.job, self.node, self.pending.nodes.get(self.node.id)
        groups = job.groups if any_group else [self.group]
        among = min(node.allocations, self.pending.state.attempts.get(job.id, {}), key=len).values()
        live = sum(
            a.live and (a.node, a.job) == (node.id, job.id) and a.task in groups for a in among
        )
        new = (self.counts.get(g, 0) + (use.tasks[job.id, g] if use else 0) for g in groups)
        return live + sum(new)

    def other_nodes(self) -> Iterable[Node]:
        state, counts = self.pending.state, self.job.counts
        if self.first_node:
            return [state.nodes[self.first_node]]
        if not (counts["starting"] or counts["running"]):
            return []
        attempts = reversed(state.attempts[self.job.id].values())
        return (state.nodes[each.node] for each in attempts if each.live and each.node)
