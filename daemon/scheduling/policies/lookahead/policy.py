"""Chooses by waste, and remembers a node's score for each size of task until the node changes."""

from typing import NamedTuple

import numpy as np

from allotd.daemon.scheduling.policies.lookahead.devices import Floats
from allotd.daemon.scheduling.policies.lookahead.mix import Submissions
from allotd.daemon.scheduling.policies.lookahead.waste import Effect, Waste
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.constraints.labels import Ints, NodeMask
from allotd.projections.fit.best_fit import best_fit, pick_devices
from allotd.projections.fit.node_table import Location, NodeTable
from allotd.projections.fit.task_classes import TaskClass

# Beyond this a choice scores an even sample of the nodes, and leaves the rest to later choices.
NODES_SCORED_AT_ONCE = 2048
REMEMBERED_SIZES = 512
REMEMBERED_SCORES = 2**22


class Scores(NamedTuple):
    step: Effect
    added: Floats
    versions: Ints
    """The version that each node had when it was scored."""


class Lookahead:
    """Serves one live table, and its scratch copies."""

    def __init__(self) -> None:
        self._submissions = Submissions()
        self._waste: Waste | None = None
        self._layout = -1
        self._scores: dict[Resources, Scores] = {}

    def observe(self, task_class: TaskClass, count: int) -> None:
        self._submissions.add(task_class, count)

    def choose(self, table: NodeTable, task_class: TaskClass, fitting: NodeMask) -> Location:
        waste = self._catch_up(table)
        if waste is None:
            return best_fit(table, task_class, fitting)
        step, added, versions = self._scores_for(waste, task_class.resources, len(table))
        stale = ((versions != table.versions) & fitting).nonzero()[0]
        if len(stale) > NODES_SCORED_AT_ONCE:
            added[stale] = np.inf
            stale = stale[:: len(stale) // NODES_SCORED_AT_ONCE + 1]
        if len(stale):
            added[stale], versions[stale] = waste.added(table, step, stale), table.versions[stale]
        row = int(np.where(fitting, added, np.inf).argmin())
        devices = table.devices[row].tolist()
        if 0 < task_class.per_device < WHOLE_GPU:
            return Location(row, (waste.device(step, devices),))
        return Location(row, pick_devices(task_class, devices))

    def _catch_up(self, table: NodeTable) -> Waste | None:
        """Update the scores for a new mix or table. None while no task has asked for a GPU."""
        mix = self._submissions.mix(table)
        if mix is None:
            return None
        if self._waste is None or self._waste.mix is not mix:
            self._waste, self._layout = Waste(mix), -1
        if self._layout != table.layout:
            self._layout = table.layout
            if self._waste.survey(table):
                self._scores.clear()
        return self._waste

    def _scores_for(self, waste: Waste, resources: Resources, rows: int) -> Scores:
        """A cache of scores by task size, which drops the least recently used."""
        scores = self._scores.pop(resources, None)
        if scores is None:
            if len(self._scores) > min(REMEMBERED_SIZES, REMEMBERED_SCORES // rows):
                del self._scores[next(iter(self._scores))]
            scores = Scores(waste.step(resources), np.zeros(rows), np.zeros(rows, np.int64))
        self._scores[resources] = scores
        return scores
