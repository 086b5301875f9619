"""Placement policies: among the nodes where a task fits, which one, and which of its GPUs."""

from collections.abc import Callable
from typing import Protocol

from allotd.daemon.scheduling.policies.binpack import Binpack
from allotd.daemon.scheduling.policies.lookahead import Lookahead
from allotd.daemon.scheduling.policies.spread import Spread
from allotd.events.config import PolicyName
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import NodeTable, Spot
from allotd.projections.fit.task_classes import Shape


class Policy(Protocol):
    def observe(self, shape: Shape, count: int) -> None:
        """Learn that this many such tasks were submitted."""

    def choose(self, table: NodeTable, shape: Shape, fitting: Mask) -> Spot:
        """Pick among the `fitting` nodes, of which there is at least one. Change nothing."""


POLICIES: dict[PolicyName, Callable[[], Policy]] = {
    "lookahead": Lookahead,
    "binpack": Binpack,
    "spread": Spread,
}
