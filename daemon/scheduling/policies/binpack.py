"""`binpack`: fill nodes and devices, to keep others whole."""

from allotd.projections.fit.labels import Mask
from allotd.projections.fit.seating import best_fit
from allotd.projections.fit.shapes import Shape
from allotd.projections.fit.table import NodeTable, Spot


class Binpack:
    def observe(self, shape: Shape, count: int) -> None:
        """What is to come makes no difference."""

    def choose(self, table: NodeTable, shape: Shape, fitting: Mask) -> Spot:
        return best_fit(table, shape, fitting)
