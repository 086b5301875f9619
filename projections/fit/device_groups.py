"""Keeps a task's GPUs within one of its node's groups, which share NVLink or a NUMA node."""

import numpy as np

from allotd.events.quantities import WHOLE_GPU
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.node_table import Location, NodeTable


def regrouped(table: NodeTable, location: Location, whole: int, free: list[int]) -> Location:
    """The fullest group that holds them all, or else as few groups as can."""
    if not whole or (groups := table.device_groups.get(location.row)) is None:
        return location
    idle = [[each for each in group if free[each] == WHOLE_GPU] for group in groups]
    idle += (
        [d] for d, left in enumerate(free) if left == WHOLE_GPU and not any(d in g for g in idle)
    )
    devices: list[int] = []
    while lacking := whole - len(devices):
        enough = [group for group in idle if len(group) >= lacking]
        idle.remove(chosen := min(enough, key=len) if enough else max(idle, key=len))
        devices += chosen[:lacking]
    return Location(location.row, tuple(sorted(devices)))


def is_split(table: NodeTable, location: Location) -> bool:
    groups = table.device_groups.get(location.row)
    return bool(groups and not any(set(location.devices) <= set(group) for group in groups))


def unsplit(table: NodeTable, whole: int, fitting: NodeMask) -> NodeMask:
    """Those of the nodes that could give so many GPUs from one group."""
    by_layout: dict[tuple[tuple[int, ...], ...], list[int]] = {}
    for row in np.flatnonzero(fitting).tolist():
        if groups := table.device_groups.get(row):
            by_layout.setdefault(groups, []).append(row)
    passing = fitting.copy()
    for groups, rows in by_layout.items():
        idle = table.devices[rows] == WHOLE_GPU
        passing[rows] = np.max([idle[:, [*group]].sum(axis=1) for group in groups], axis=0) >= whole
    return passing
