"""Constraints on where a job's tasks are in relation to each other."""

from collections.abc import Iterable
from typing import Self

from allotd.events.commands import Task
from allotd.projections.constraints.base import GangConstraint, Obstacle, Peers
from allotd.projections.constraints.labels import LabelIndex, NodeMask
from allotd.projections.constraints.nodes import describe_labels
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node


class Within(GangConstraint, frozen=True):
    """All of a job's tasks are on nodes with the same value of a label, such as one rack."""

    NAME = "within"

    label: str

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(job.spec.within),) if job.spec.within else ()

    def filter(self, labels: LabelIndex, peers: Peers, group: str) -> NodeMask:
        numbers, unlabelled = labels.domains(self.label)
        passing: NodeMask = numbers < unlabelled
        if peers.anchor is not None:
            passing &= numbers == numbers[peers.anchor]
        return passing

    def explain(self, nodes: list[Node], which: str) -> Obstacle | None:
        if any(self.label in node.labels for node in nodes):
            return None
        return Obstacle(
            f"it must stay `within` one {self.label}, and no {which} has that label; "
            f"{describe_labels(nodes)}",
            "nodes get that label, or the job is submitted with another `within`",
            {"filter": self.NAME, "label": self.label},
        )

    @property
    def phrase(self) -> str:
        return f"within one {self.label}"

    @property
    def domain_label(self) -> str:
        return self.label


class MaxPerNode(GangConstraint, frozen=True):
    NAME = "max_per_node"

    most: int

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(task.max_per_node),) if task.max_per_node else ()

    def filter(self, labels: LabelIndex, peers: Peers, group: str) -> NodeMask:
        return peers.by_node(self.counted(group)) < self.most

    def counted(self, group: str) -> str | None:
        """The group whose tasks count, or None for all groups."""
        return group

    def explain(self, nodes: list[Node], which: str) -> None:
        """Any node can take the first task."""

    @property
    def phrase(self) -> str:
        return "under its `max_per_node`"

    @property
    def most_per_node(self) -> int:
        return self.most


class JobMaxPerNode(MaxPerNode, frozen=True):
    """A limit on each node for the tasks of all groups together."""

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        return (cls(job.spec.max_per_node),) if job.spec.max_per_node else ()

    def counted(self, group: str) -> None:
        return None
