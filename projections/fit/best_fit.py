"""The simplest choice of a node and its GPUs. Searches fall back on it, and `why` uses it."""

import numpy as np
from numpy.typing import NDArray

from allotd.events.quantities import WHOLE_GPU
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.node_table import CPU, GPU, MEMORY, Location, NodeTable
from allotd.projections.fit.task_classes import TaskClass


def best_fit(table: NodeTable, task_class: TaskClass, fitting: NodeMask) -> Location:
    """The node with the least left over, and its fullest devices that fit."""
    rows = np.flatnonzero(fitting)
    row = int(rows[np.argmin(left_over(table, rows))])
    return Location(row, pick_devices(task_class, table.devices[row].tolist()))


def left_over(table: NodeTable, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    free, largest = table.free, table.largest_capacity
    return np.asarray(sum(free[column][rows] / largest[column] for column in (GPU, CPU, MEMORY)))


def pick_devices(
    task_class: TaskClass, free: list[int], *, emptiest: bool = False
) -> tuple[int, ...]:
    """Devices for a task that is known to fit on them."""
    if not task_class.per_device:
        return ()
    fitting = [device for device, left in enumerate(free) if left >= task_class.per_device]
    if task_class.per_device == WHOLE_GPU:
        return tuple(fitting[: task_class.whole_gpus])
    return ((max if emptiest else min)(fitting, key=free.__getitem__),)
