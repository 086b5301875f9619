"""What every constraint provides."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple, Protocol, Self

from msgspec import Struct

from allotd.events.commands import Task
from allotd.projections.constraints.labels import Ints, LabelIndex, NodeMask
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node


class Obstacle(NamedTuple):
    """`change` is what would have to happen for the work to start."""

    problem: str
    change: str
    numbers: dict[str, float | str]


class Peers(Protocol):
    """Where a job's other tasks are, as the scheduler sees them."""

    @property
    def anchor(self) -> int | None:
        """The row of a node that the job is on."""

    def by_node(self, group: str | None) -> Ints:
        """How many tasks of the group, or of all groups, each node has."""


class Constraint(Struct, frozen=True, cache_hash=True, gc=False):
    """An immutable value. It is part of the task's class, and so of the key of every cache."""

    NAME: ClassVar[str]
    """What `why` counts the nodes that fail it under."""

    @classmethod
    def of(cls, job: Job, task: Task) -> Iterable[Self]:
        """Those that bind the task. Most tasks have none of most kinds."""
        raise NotImplementedError

    def explain(self, nodes: list[Node], which: str) -> Obstacle | None:
        """Why none of these nodes will ever do. `which` is the noun for one of them."""
        raise NotImplementedError


class NodeConstraint(Constraint, frozen=True):
    """Depends only on the node, so its result is cached until a node's description changes."""

    def filter(self, labels: LabelIndex) -> NodeMask:
        """The nodes that pass."""
        raise NotImplementedError


class GangConstraint(Constraint, frozen=True):
    """Depends on where the job's other tasks are."""

    def filter(self, labels: LabelIndex, peers: Peers, group: str) -> NodeMask:
        """The nodes that may take the group's next task."""
        raise NotImplementedError

    @property
    def phrase(self) -> str:
        """Words that follow "placed together"."""
        raise NotImplementedError

    @property
    def most_per_node(self) -> int | None:
        """How many of the group's tasks the search for a gang may put on one node."""
        return None

    @property
    def domain_label(self) -> str | None:
        """The label whose values that search tries one at a time."""
        return None
