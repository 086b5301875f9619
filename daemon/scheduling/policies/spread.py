"""`spread`: use the emptiest node and device, so that tasks compete least."""

import numpy as np

from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.best_fit import pick_devices
from allotd.projections.fit.node_table import TASKS, Location, NodeTable
from allotd.projections.fit.task_classes import TaskClass


class Spread:
    def observe(self, task_class: TaskClass, count: int) -> None:
        """This policy does not use past submissions."""

    def choose(self, table: NodeTable, task_class: TaskClass, fitting: NodeMask) -> Location:
        rows = np.flatnonzero(fitting)
        left = sum(
            (table.free[column][rows] - units) / table.capacity[column][rows]
            for column, units in table.in_columns(task_class.resources) or [(TASKS, 1)]
        )
        row = int(rows[np.argmax(left)])
        return Location(row, pick_devices(task_class, table.devices[row].tolist(), emptiest=True))
