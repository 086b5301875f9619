"""Chooses by waste, and remembers a node's score for each size of task until the node changes."""

from typing import NamedTuple

import numpy as np

from allotd.daemon.scheduling.policies.lookahead.devices import Floats
from allotd.daemon.scheduling.policies.lookahead.mix import Submissions
from allotd.daemon.scheduling.policies.lookahead.waste import Step, Waste
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.fit.gangs import best_fit, pick_devices
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import Ints, NodeTable, Spot
from allotd.projections.fit.task_classes import Shape

# Beyond this a choice scores an even sample of the nodes, and leaves the rest to later choices.
NODES_SCORED_AT_ONCE = 2048
REMEMBERED_SIZES = 512
REMEMBERED_SCORES = 2**22


class Scores(NamedTuple):
    step: Step
    added: Floats
    versions: Ints
    """Of each node, when it was scored."""


class Lookahead:
    """Serves one table, whose `rewritten` it consumes."""

    def __init__(self) -> None:
        self._submissions = Submissions()
        self._waste: Waste | None = None
        self._layout = -1
        self._versions: Ints = np.zeros(0, np.int64)
        self._scores: dict[Resources, Scores] = {}

    def observe(self, shape: Shape, count: int) -> None:
        self._submissions.add(shape, count)

    def choose(self, table: NodeTable, shape: Shape, fitting: Mask) -> Spot:
        waste = self._catch_up(table)
        if waste is None:
            return best_fit(table, shape, fitting)
        step, added, versions = self._scores_for(waste, shape.resources)
        stale = ((versions != self._versions) & fitting).nonzero()[0]
        if len(stale) > NODES_SCORED_AT_ONCE:
            added[stale] = np.inf
            stale = stale[:: len(stale) // NODES_SCORED_AT_ONCE + 1]
        if len(stale):
            added[stale], versions[stale] = waste.added(table, step, stale), self._versions[stale]
        row = int(np.where(fitting, added, np.inf).argmin())
        devices = table.devices[row].tolist()
        if 0 < shape.per_device < WHOLE_GPU:
            return Spot(row, (waste.device(step, devices),))
        return Spot(row, pick_devices(shape, devices))

    def _catch_up(self, table: NodeTable) -> Waste | None:
        """Follow the mix and the table. None while there is no GPU work to look ahead to."""
        mix = self._submissions.mix(table)
        if mix is None:
            return None
        if self._waste is None or self._waste.mix is not mix:
            self._waste, self._layout = Waste(mix), -1
        if self._layout != table.layout:
            self._layout = table.layout
            if self._waste.survey(table):
                self._scores.clear()
                self._versions = np.ones(len(table), np.int64)
                table.rewritten.clear()
        while table.rewritten:
            self._versions[table.rewritten.pop()] += 1
        return self._waste

    def _scores_for(self, waste: Waste, resources: Resources) -> Scores:
        """Those used longest ago are forgotten first."""
        scores = self._scores.pop(resources, None)
        if scores is None:
            rows = len(self._versions)
            if len(self._scores) > min(REMEMBERED_SIZES, REMEMBERED_SCORES // rows):
                del self._scores[next(iter(self._scores))]
            scores = Scores(waste.step(resources), np.zeros(rows), np.zeros(rows, np.int64))
        self._scores[resources] = scores
        return scores
