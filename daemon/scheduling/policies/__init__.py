"""Placement policies: among the nodes where a task fits, which one, and which of its GPUs."""

from collections.abc import Callable
from typing import Protocol

from allotd.daemon.scheduling.policies.binpack import Binpack
from allotd.daemon.scheduling.policies.lookahead import Lookahead
from allotd.daemon.scheduling.policies.spread import Spread
from allotd.events.config import PolicyName
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.node_table import Location, NodeTable
from allotd.projections.fit.task_classes import TaskClass


class Policy(Protocol):
    def observe(self, task_class: TaskClass, count: int) -> None:
        """Learn that this many such tasks were submitted."""

    def choose(self, table: NodeTable, task_class: TaskClass, fitting: NodeMask) -> Location:
        """Pick among the `fitting` nodes, of which there is at least one. Change nothing."""


POLICIES: dict[PolicyName, Callable[[], Policy]] = {
    "lookahead": Lookahead,
    "binpack": Binpack,
    "spread": Spread,
}
