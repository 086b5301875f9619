"""Checks that a task is on a node that its spec allows.

Each reads the job's spec and the node, and none calls the scheduler's `constraints/`, so that it
catches their bugs.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from allotd.events.affinity import Terms
from allotd.events.codec import to_plain
from allotd.events.commands import Task
from allotd.events.decisions import JobPlaced
from allotd.events.facts import AGENT_VERSION_LABEL, ENGINE_LABEL, ONLY_USER_LABEL
from allotd.events.record import Record
from allotd.events.selectors import allows, tolerating
from allotd.projections.audit.applying import applying, only_with
from allotd.projections.audit.pending import PendingState
from allotd.projections.editions import Bounds, Since
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node

_FIELDS_OF_PROTOCOL_2 = {
    *("error", "mounts", "environment", "script", "upload", "token", "interactive"),
    *("idle", "overwrite", "stop_signal", "grace", "warning"),
}


@dataclass(slots=True)
class Placed:
    """The tasks of one group that a decision puts on one node."""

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
        new = (
            self.counts.get(g, 0) + (use.tasks.get((job.id, g), 0) if use else 0) for g in groups
        )
        return live + sum(new)

    def other_nodes(self) -> Iterable[Node]:
        state, counts = self.pending.state, self.job.counts
        if self.first_node:
            return [state.nodes[self.first_node]]
        if not (counts["starting"] or counts["running"]):
            return []
        attempts = reversed(state.attempts[self.job.id].values())
        return (state.nodes[each.node] for each in attempts if each.live and each.node)


def of_placements(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    nodes, job = pending.state.nodes, pending.state.jobs[record.subject]
    audits = applying(_OF_PLACEMENTS, pending.edition, job.job_class.fields)
    first = pending.placed_on.get(job.id)
    counts: dict[tuple[str, str], int] = {}
    for each in record.data.allocations:
        if each.node in nodes:
            counts[each.node, each.task] = counts.get((each.node, each.task), 0) + 1
    by_node: dict[str, dict[str, int]] = {}
    for (id, group), count in counts.items():
        by_node.setdefault(id, {})[group] = count
        placed = Placed(pending, job, job.group(group).task, nodes[id], group, by_node[id], first)
        for audit in audits:
            yield from audit(placed)
        first = first or id


def of_slot(pending: PendingState, job: Job, group: str, node: Node) -> Iterator[str]:
    """The job's other tasks may move before the slot is used, so only the node is judged."""
    placed = Placed(pending, job, job.group(group).task, node, group, {group: 1}, None)
    for audit in applying(OF_NODES, pending.edition, job.job_class.fields):
        yield from audit(placed)


def meets(node: Node, terms: Terms) -> bool:
    return not terms or any(
        all(each.holds(node.labels.get(each.label) if each.label else node.id) for each in term)
        for term in terms
    )


def cluster(placed: Placed) -> Iterator[str]:
    if placed.node.cluster != placed.job.cluster:
        yield f"node {placed.node.id} and job {placed.job.id} are of different clusters"


@only_with("selector")
def selector(placed: Placed) -> Iterator[str]:
    for label, values in (placed.task.selector or {}).items():
        if not allows(label, values, placed.node.labels.get(label)):
            yield f"node {placed.node.id} does not match the selector of {placed.name}"


@only_with("affinity")
def affinity(placed: Placed) -> Iterator[str]:
    if not meets(placed.node, placed.task.affinity):
        yield f"node {placed.node.id} does not meet the affinity of {placed.name}"


@only_with("nodes", "exclude")
def node_names(placed: Placed) -> Iterator[str]:
    task, id = placed.task, placed.node.id
    if id in task.exclude or (task.nodes and id not in task.nodes):
        yield f"the `nodes` or `exclude` of {placed.name} rule out node {id}"


def pool(placed: Placed) -> Iterator[str]:
    pools, job, node = placed.pending.state.pools, placed.job, placed.node
    if not (pools.specs or job.spec.pool):
        return
    names, asked = pools.of_node(node.id, node.labels), job.spec.pools
    specs = [pools.specs[name] for name in names if name in pools.specs]
    closed = {spec.name for spec in specs if not spec.is_open_to(job.queue)}
    if dedicated := [spec.name for spec in specs if spec.dedicated]:
        is_allowed = any(name in asked and name not in closed for name in dedicated)
    else:
        is_allowed = any(n in asked and n not in closed for n in names) if asked else not closed
    if not is_allowed:
        yield f"the pools of node {node.id} are not open to job {job.id}"


def taints(placed: Placed) -> Iterator[str]:
    for taint in placed.node.taints:
        if tolerating(taint).isdisjoint(placed.task.tolerations):
            yield f"{placed.name} does not tolerate the taint {taint} of node {placed.node.id}"


@only_with("image")
def container_engine(placed: Placed) -> Iterator[str]:
    if placed.task.image and placed.node.labels.get(ENGINE_LABEL) == "none":
        yield f"node {placed.node.id} has no container engine"


def runs_as(placed: Placed) -> Iterator[str]:
    job, user = placed.job, placed.node.labels.get(ONLY_USER_LABEL)
    if user is not None and not job.by_admin and user != (job.user or job.host_user or ""):
        yield f"node {placed.node.id} runs only the jobs of {user}"


@only_with("within")
def within(placed: Placed) -> Iterator[str]:
    """A node's label can change under running tasks, so it is enough to join one of them."""
    if not (label := placed.job.spec.within):
        return
    value, joins = placed.node.labels.get(label), True
    for other in placed.other_nodes():
        if joins := other.labels.get(label) == value:
            break
    if value is None or not joins:
        yield f"job {placed.job.id} would not be within one {label}"


@only_with("max_per_node")
def max_per_node(placed: Placed) -> Iterator[str]:
    if (most := placed.task.max_per_node) and placed.tasks_on_node() > most:
        yield f"node {placed.node.id} would pass the max_per_node of {most} of {placed.name}"


@only_with("max_per_node")
def job_max_per_node(placed: Placed) -> Iterator[str]:
    if (most := placed.job.spec.max_per_node) and placed.tasks_on_node(any_group=True) > most:
        yield f"node {placed.node.id} would pass the max_per_node of job {placed.job.id}"


def agent_version(placed: Placed) -> Iterator[str]:
    task, node = placed.task, placed.node
    said = node.labels.get(AGENT_VERSION_LABEL, "")
    protocol = int(said) if said.isdecimal() and len(said) < 10 else None
    if placed.pending.edition >= Since.OLDER_AGENT_GETS_NO_TASKS:
        is_too_old = protocol is not None and protocol < Bounds.AGENT_PROTOCOL
    elif is_too_old := ENGINE_LABEL in node.labels and (protocol or 1) < 2:
        used = (to_plain(task) | to_plain(placed.job.spec)).keys()
        is_too_old = bool(used & _FIELDS_OF_PROTOCOL_2 or (task.image and "entrypoint" in used))
    if is_too_old:
        yield f"the agent of node {node.id} is too old for {placed.name}"


_Audits = tuple[Callable[[Placed], Iterator[str]], ...]
OF_NODES: _Audits = (
    cluster,
    selector,
    affinity,
    node_names,
    pool,
    taints,
    container_engine,
    agent_version,
    runs_as,
)
OF_GANGS: _Audits = (within, max_per_node, job_max_per_node)
_OF_PLACEMENTS = OF_NODES + OF_GANGS
