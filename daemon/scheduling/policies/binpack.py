"""`binpack`: fill nodes and devices, to keep others whole."""

from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.best_fit import best_fit
from allotd.projections.fit.node_table import Location, NodeTable
from allotd.projections.fit.task_classes import TaskClass


class Binpack:
    def observe(self, task_class: TaskClass, count: int) -> None:
        """This policy does not use past submissions."""

    def choose(self, table: NodeTable, task_class: TaskClass, fitting: NodeMask) -> Location:
        return best_fit(table, task_class, fitting)
