"""`binpack`: fill nodes and devices, to keep others whole."""

from allotd.projections.fit.gangs import best_fit
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import NodeTable, Spot
from allotd.projections.fit.task_classes import Shape


class Binpack:
    def observe(self, shape: Shape, count: int) -> None:
        """What is to come makes no difference."""

    def choose(self, table: NodeTable, shape: Shape, fitting: Mask) -> Spot:
        return best_fit(table, shape, fitting)
