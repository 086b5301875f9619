"""`spread`: use the emptiest node and device, so that tasks compete least."""

import numpy as np

from allotd.projections.fit.gangs import pick_devices
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import TASKS, NodeTable, Spot
from allotd.projections.fit.task_classes import Shape


class Spread:
    def observe(self, shape: Shape, count: int) -> None:
        """What is to come makes no difference."""

    def choose(self, table: NodeTable, shape: Shape, fitting: Mask) -> Spot:
        rows = np.flatnonzero(fitting)
        left = sum(
            (table.free[column][rows] - units) / table.capacity[column][rows]
            for column, units in table.in_columns(shape.resources) or [(TASKS, 1)]
        )
        row = int(rows[np.argmax(left)])
        return Spot(row, pick_devices(shape, table.devices[row].tolist(), emptiest=True))
