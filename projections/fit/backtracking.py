"""A search that takes its choices back, for the requests that one greedy pass can miss.

Those are gangs of unlike tasks, where one may take the only node that suits another, and tasks
whose cost under a quota depends on where they go.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.best_fit import left_over, pick_devices
from allotd.projections.fit.device_groups import regrouped
from allotd.projections.fit.node_table import Location
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.task_classes import TaskClass
from allotd.projections.state.totals import Totals

_NO_NODE = -1


class Backtracker:
    """A finder for `try_binding`. Each attempt repeats the last, up to its last open choice.

    It keeps what the tasks are granted within `headroom`.
    """

    def __init__(self, request: PlacementRequest, headroom: Totals) -> None:
        self._request, self._table = request, request.table
        columns = self._table.columns
        self._headroom = {columns[n]: left for n, left in headroom.items() if n in columns}
        classes = dict.fromkeys(part.task_class for part in request.parts)
        self._orders = {task_class: self._order(task_class) for task_class in classes}
        self._choices: list[int] = []
        """For each task so far, its node's place in the order of its class."""
        self._last_class: TaskClass | None = None
        self._begin()

    def __call__(self, task_class: TaskClass, allowed: NodeMask) -> Location | None:
        table, order, depth = self._table, self._orders[task_class], self._depth
        self._depth += 1
        if depth == len(self._choices):
            # Like tasks take nodes in order, as swapping two of them changes nothing.
            is_like = task_class == self._last_class and not task_class.max_per_node
            self._choices.append(max(self._choices[-1], 0) if is_like else 0)
        self._last_class, first = task_class, self._choices[depth]
        fitting = table.fitting(task_class, allowed)
        costs = self._costs(task_class)
        for column, cost in costs.items():
            fitting &= cost <= max(self._left[column], 0)
        options = np.flatnonzero(fitting[order[first:]])
        if first == _NO_NODE or not len(options):
            self._choices[depth] = _NO_NODE
            return None
        self._choices[depth] = first + int(options[0])
        row = int(order[self._choices[depth]])
        for column, cost in costs.items():
            self._left[column] -= int(cost[row])
        free = table.devices[row].tolist()
        location = Location(row, pick_devices(task_class, free))
        location = regrouped(table, location, task_class.whole_gpus, free)
        table.take(task_class.resources, location)
        return location

    def take_back(self) -> bool:
        """Prepare the next attempt. False means that every choice has been tried."""
        while self._choices and self._choices[-1] == _NO_NODE:
            self._choices.pop()
        if self._choices:
            self._choices[-1] += 1
        self._begin()
        return bool(self._choices)

    def _begin(self) -> None:
        self._depth, self._left = 0, self._headroom.copy()
        self._last_class = None

    def _costs(self, task_class: TaskClass) -> dict[int, NDArray[np.int64]]:
        """By limited column, what a task would count for on each node."""
        table = self._table
        if task_class.resources.exclusive:
            return {column: table.whole[column] for column in self._headroom}
        asked = dict(table.in_columns(task_class.resources))
        return {column: np.full(len(table), asked.get(column, 0)) for column in self._headroom}

    def _order(self, task_class: TaskClass) -> NDArray[np.intp]:
        """First the nodes that cost least quota, and that the gang's other tasks need least."""
        rows = np.flatnonzero(self._table.room_for(task_class))
        others = sum(self._claims.values()) - self._claims[task_class]
        share = np.zeros(len(self._table))
        for column, cost in self._costs(task_class).items():
            share = np.maximum(share, cost / max(self._headroom[column], 1))
        return rows[np.lexsort((left_over(self._table, rows), others[rows].round(9), share[rows]))]

    @cached_property
    def _claims(self) -> dict[TaskClass, NDArray[np.float64]]:
        """By class, how many of its tasks each node would get if they were spread by room."""
        claims: dict[TaskClass, NDArray[np.float64]] = {}
        for _, task_class, required, spare in self._request.parts:
            room = self._table.room_for(task_class).astype(np.float64)
            count = required + min(spare, self._request.others)
            claims[task_class] = claims.get(task_class, 0) + room * count / (room.sum() or math.inf)
        return claims
