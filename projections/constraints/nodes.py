"""Constraints that depend only on a node's labels and taints."""

from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import chain
from operator import and_
from typing import Self

from allotd.events.affinity import Terms
from allotd.events.commands import Requirement, Task
from allotd.events.facts import (
    AGENT_VERSION_LABEL,
    ENGINE_LABEL,
    ONLY_USER_LABEL,
    is_earlier_protocol,
)
from allotd.events.pods import CLUSTER_LABEL
from allotd.events.selectors import matching, tolerating
from allotd.projections.constraints.base import NodeConstraint, Obstacle
from allotd.projections.constraints.labels import LabelIndex, NodeMask
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node
from allotd.projections.state.pools import Pool
from allotd.projections.wording import some


class Cluster(NodeConstraint, frozen=True):
    """Pods go only to the nodes of their bridge, and no other task does."""

    NAME = "cluster"

    name: str | None

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(job.cluster),)

    def filter(self, labels: LabelIndex) -> NodeMask:
        rows = labels.rows_by_value(CLUSTER_LABEL)
        return labels.mask([rows.get(self.name, ())]) if self.name else ~labels.mask(rows.values())

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        if self.name:
            problem, change = f"the cluster {self.name} has no nodes", "a node joins it"
        else:
            problem, change = f"every {which} takes only Kubernetes' pods", "an agent joins"
        return Obstacle(problem, change, {"filter": self.NAME})


class Selector(NodeConstraint, frozen=True):
    """One label of a task's `selector`."""

    NAME = "selector"

    label: str
    values: tuple[str, ...]

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return cls.all_of(task.selector) if task.selector else ()

    @classmethod
    def all_of(cls, selector: Mapping[str, str | tuple[str, ...]]) -> tuple[Self, ...]:
        return tuple(
            cls(label, (values,) if isinstance(values, str) else tuple(sorted(set(values))))
            for label, values in sorted(selector.items())
        )

    def filter(self, labels: LabelIndex) -> NodeMask:
        rows = labels.rows_by_value(self.label)
        return labels.mask(rows[value] for value in matching(self.label, self.values, rows))

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        label, wanted = self.label, some(self.values, " or ")
        problem = f"its selector asks for {label}={wanted}, and no {which} has that"
        numbers: dict[str, float | str] = {"filter": self.NAME, "label": label}
        if values := {node.labels[label] for node in nodes if label in node.labels}:
            problem += f"; the values of {label} are {some(values)}"
            numbers["values"] = some(values)
        else:
            problem += f" label; {describe_labels(nodes)}"
        change = "such a node joins, or the job is submitted with another selector"
        return Obstacle(problem, change, numbers)


class Affinity(NodeConstraint, frozen=True):
    """A node must meet all the requirements of any one term."""

    NAME = "affinity"

    terms: Terms

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(task.affinity),) if task.affinity else ()

    def filter(self, labels: LabelIndex) -> NodeMask:
        passing = labels.mask(())
        for term in self.terms:
            meeting = ~labels.mask(())
            for requirement in term:
                meeting &= _meeting(requirement, labels)
            passing |= meeting
        return passing

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        terms = some(
            [" and ".join(map(describe_requirement, term)) for term in self.terms], ", or "
        )
        change = "such a node joins, or the job is submitted with another `affinity`"
        problem = f"its affinity asks for {terms}, and no {which} has that"
        return Obstacle(problem, change, {"filter": self.NAME})


class NodeNames(NodeConstraint, frozen=True):
    """A task's `nodes` and `exclude`."""

    NAME = "node_name"

    only: frozenset[str] | None
    excluded: frozenset[str]

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        if not (task.nodes or task.exclude):
            return ()
        return (cls(frozenset(task.nodes) if task.nodes else None, frozenset(task.exclude)),)

    def filter(self, labels: LabelIndex) -> NodeMask:
        def named(names: frozenset[str]) -> NodeMask:
            rows = labels.rows_by_name
            return labels.mask([[rows[name] for name in names if name in rows]])

        return named(self.only - self.excluded) if self.only else ~named(self.excluded)

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        if self.only and (left := self.only - self.excluded):
            problem = f"it asks for the nodes {some(left)}, and no {which} has such a name"
        else:
            problem = f"it excludes every {which} that it could use"
        change = "such a node joins, or the job is submitted with other `nodes` or `exclude`"
        return Obstacle(problem, change, {"filter": self.NAME})


class InPools(NodeConstraint, frozen=True):
    """A job's `pool`, and the pools that are kept for others."""

    NAME = "pool"

    named: tuple[Pool, ...]
    barred: tuple[Pool, ...]

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(*job.pools),) if any(job.pools) else ()

    def filter(self, labels: LabelIndex) -> NodeMask:
        passing = ~nodes_in(self.barred, labels)
        if self.named:
            own = (pool for pool in self.named if pool.dedicated and pool not in self.barred)
            passing = passing & nodes_in(self.named, labels) | nodes_in(own, labels)
        return passing

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        wanted, kept = (some([pool.name for pool in each]) for each in (self.named, self.barred))
        if self.named:
            problem = f"it asks for the pool {wanted}, and no {which} is open to it there"
            change = "such a node joins, or the job is submitted with another `pool`"
        else:
            problem = f"every {which} is in a pool that is kept for other work: {kept}"
            change = "another node joins, or the job is submitted with a `pool`"
        return Obstacle(problem, change, {"filter": self.NAME})


class Tolerations(NodeConstraint, frozen=True):
    """Every task has this one, since a taint keeps out all that do not tolerate it."""

    NAME = "taint"

    tolerated: tuple[str, ...]

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(task.tolerations),)

    def filter(self, labels: LabelIndex) -> NodeMask:
        rows = labels.rows_by_taint
        return ~labels.mask(rows[taint] for taint in self._untolerated(rows))

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        taints = some(self._untolerated({taint for node in nodes for taint in node.taints}))
        return Obstacle(
            f"every {which} has a taint that it does not tolerate: {taints}",
            "a taint is removed, or the job is submitted with it among its `tolerations`",
            {"filter": self.NAME, "values": taints},
        )

    def _untolerated(self, taints: Iterable[str]) -> list[str]:
        tolerated = set(self.tolerated)
        return [taint for taint in taints if tolerated.isdisjoint(tolerating(taint))]


class ContainerEngine(NodeConstraint, frozen=True):
    """A node that no agent runs says nothing of engines, and passes."""

    NAME = "no_container_engine"

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(),) if task.image else ()

    def filter(self, labels: LabelIndex) -> NodeMask:
        return ~labels.mask([labels.rows_by_value(ENGINE_LABEL).get("none", ())])

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        return Obstacle(
            f"it names an `image`, and no {which} has a container engine",
            "a node has podman or docker, or the job is submitted without an `image`",
            {"filter": self.NAME},
        )


class AgentVersion(NodeConstraint, frozen=True):
    """Every task has this one, since an agent of an earlier protocol might run it wrongly."""

    NAME = "old_agent"

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(),)

    def filter(self, labels: LabelIndex) -> NodeMask:
        versions = labels.rows_by_value(AGENT_VERSION_LABEL).items()
        return ~labels.mask(rows for said, rows in versions if is_earlier_protocol(said))

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        problem = f"the agent of every {which} is older than the daemon, and gets no new tasks"
        return Obstacle(problem, "an agent is upgraded", {"filter": self.NAME})


class RunsAs(NodeConstraint, frozen=True):
    """An agent that is not root runs only its own user's jobs, and admins'."""

    NAME = "other_user"

    user: str
    """Empty if the job's token names none."""

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return () if job.by_admin else (cls(job.user or job.host_user or ""),)

    def filter(self, labels: LabelIndex) -> NodeMask:
        private = labels.rows_by_value(ONLY_USER_LABEL).items()
        return ~labels.mask(rows for user, rows in private if user != self.user)

    def explain(self, nodes: list[Node], which: str) -> Obstacle:
        users = some({node.labels[ONLY_USER_LABEL] for node in nodes})
        own = f"it runs as {self.user}" if self.user else "its token names no user"
        return Obstacle(
            f"{own}, and every {which} is kept for another user: {users}",
            "an agent runs as root, with `--shared`, or as the job's user",
            {"filter": self.NAME, "label": ONLY_USER_LABEL, "values": users},
        )


def nodes_in(pools: Iterable[Pool], labels: LabelIndex) -> NodeMask:
    members = labels.mask(())
    for pool in pools:
        members |= labels.mask([labels.rows_by_value(pool.label).get("true", ())])
        members |= NodeNames(pool.nodes, frozenset()).filter(labels) if pool.nodes else False
        if pool.selector is not None:
            terms = (each.filter(labels) for each in Selector.all_of(dict(pool.selector)))
            members |= reduce(and_, terms, ~labels.mask(()))
    return members


def describe_labels(nodes: Iterable[Node]) -> str:
    labels = {label for node in nodes for label in node.labels}
    return f"the labels are {some(labels)}" if labels else "they have no labels"


def _meeting(requirement: Requirement, labels: LabelIndex) -> NodeMask:
    """It lists the nodes that differ from one without the label."""
    without, label = requirement.holds(None), requirement.label
    by_value: Mapping[str, Iterable[int]] = (
        labels.rows_by_value(label) if label else {n: [r] for n, r in labels.rows_by_name.items()}
    )
    differing = (rows for value, rows in by_value.items() if requirement.holds(value) != without)
    return labels.mask([chain.from_iterable(differing)]) ^ without


def describe_requirement(requirement: Requirement) -> str:
    words = requirement.label or "id", requirement.operator.replace("_", " ")
    return " ".join([*words, some(requirement.values, "/")]).rstrip()
