"""The GPU that a node is expected to waste, and what placing a task there adds to it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.policies.lookahead.devices import Floats, dead_shares, remainders
from allotd.daemon.scheduling.policies.lookahead.mix import DemandPerGpu, Mix
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.fit.node_table import GPU, MEMORY, WHOLE, NodeTable

# The scheduler steers tasks to the nodes that suit them, so what one node gets varies less than
# the mix does, and it can send only some of the work without GPUs elsewhere.
_UNSTEERED_VARIANCE = 0.3
_UNSTEERED_WORK_WITHOUT_GPU = 0.5
# This is capped, or with every node short of a resource, fragmenting a GPU would seem to cost
# nothing.
_MOST_OF_SUPPLY = 0.85
_WEIGHT_OF_SCARCITY = 0.1
_TIE_BREAK = 1e-6


class Effect(NamedTuple):
    """What one task does to any node, in GPUs."""

    gpu: float
    on_share: Floats
    """The dead share that it adds, by the free thousandths of a device that is partly used."""
    on_whole: Floats
    """The same for devices that are not, by how many of them the node has."""
    uses: Floats
    """How much the task uses of each other resource, in GPUs' worth."""


class Waste:
    """Holds for one mix. Call `survey` first, and again whenever the table's layout changes."""

    def __init__(self, mix: Mix) -> None:
        self.mix = mix
        self._dead, self._remainders = dead_shares(mix.sizes), remainders(mix.sizes)
        self._alive = np.arange(WHOLE_GPU + 1) / WHOLE_GPU - self._dead
        self._names: list[str] = []
        self._per_gpu = self._scarcity = np.zeros(0)

    def survey(self, table: NodeTable) -> bool:
        """Read the cluster's layout, and return whether that changed any score."""
        former_names, former_per_gpu, former_scarcity = self._names, self._per_gpu, self._scarcity
        self._names = [name for name in self.mix.per_gpu if name in table.columns]
        self._columns = np.array([table.columns[name] for name in self._names], np.intp)
        per_gpu = [self.mix.per_gpu[name] for name in self._names]
        supplies = _supplies_per_gpu(table, self._columns)
        self._per_gpu = _column(list(map(_needed_per_gpu, per_gpu, supplies)))
        self._asking = _column([each.asking for each in per_gpu])
        self._variance = _UNSTEERED_VARIANCE * _column([each.variance for each in per_gpu])
        self._scarcity = _WEIGHT_OF_SCARCITY * scarcity(table, self.mix)
        return not (
            former_names == self._names
            and np.array_equal(former_per_gpu, self._per_gpu)
            and np.array_equal(former_scarcity, self._scarcity)
        )

    def step(self, resources: Resources) -> Effect:
        gpu, dead, left = resources.gpu, self._dead, self._remainders
        on_share, on_whole = np.full(len(dead), np.inf), np.full(len(left), np.inf)
        if gpu:
            share, devices = min(gpu, WHOLE_GPU), max(gpu // WHOLE_GPU, 1)
            on_share[share:-1] = dead[: WHOLE_GPU - share] - dead[share:-1]
            opening = devices * (dead[WHOLE_GPU - share] - dead[WHOLE_GPU])
            on_whole[devices:] = opening + left[:-devices] - left[devices:]
        else:
            on_whole[:] = 0
        uses = _column([resources.get(name, 0) for name in self._names]) / self._per_gpu
        return Effect(gpu / WHOLE_GPU, on_share, on_whole, uses)

    def added(self, table: NodeTable, step: Effect, rows: NDArray[np.intp]) -> Floats:
        """For each of these nodes, on all of which the task fits."""
        free, devices = table.free.take(rows, axis=1), table.devices.take(rows, axis=0).T
        whole = free[WHOLE]
        dead = step.on_whole.take(whole)
        if 0 < step.gpu < 1:
            dead = np.minimum(dead, step.on_share.take(devices, mode="clip").min(axis=0))
        usable = self._alive.take(devices, mode="clip").sum(axis=0) - self._remainders.take(whole)
        fed = free.take(self._columns, axis=0) / self._per_gpu
        before = stranded(usable, fed, self._variance)
        after = stranded(usable - dead - step.gpu, fed - step.uses, self._variance)
        added: Floats = dead + (self._asking * (after - before)).sum(axis=0)
        if step.gpu:
            return added + step.gpu * self._scarcity.take(rows)
        left = free[GPU : MEMORY + 1] / table.largest_capacity[GPU : MEMORY + 1, None]
        added += _TIE_BREAK * left.sum(axis=0)
        return added

    def device(self, step: Effect, free: list[int]) -> int:
        """The one of a node's devices on which a share adds least, and then the fullest."""
        opening = step.on_whole[free.count(WHOLE_GPU)]
        best = min(
            (opening if left == WHOLE_GPU else step.on_share[left], left)
            for left in set(free)
            if left > 0
        )
        return free.index(best[1])


def stranded(usable: Floats, fed: Floats, variance: Floats) -> Floats:
    """The usable GPUs that will lack a resource, of which there is enough for `fed` on average.

    This is Scarf's bound on an expected shortfall, which needs only a mean and a variance.
    """
    short = usable - fed
    bound: Floats = (short + np.sqrt(short * short + variance * np.abs(usable))) / 2
    return bound


def scarcity(table: NodeTable, mix: Mix) -> Floats:
    """The demand for each node's GPUs, where 1 is the mean, if each task spread over its nodes."""
    gpus = table.capacity[GPU] * table.exists
    demand = np.zeros(len(table))
    for constraint, part in mix.constraints.items():
        allowed = table.allowed(constraint, ever=True)
        if supply := gpus[allowed].sum():
            demand[allowed] += part * (gpus.sum() / supply)
    return demand


def _supplies_per_gpu(table: NodeTable, columns: NDArray[np.intp]) -> list[float]:
    capacity = table.capacity[:, table.exists & (table.capacity[GPU] > 0)]
    totals = capacity.sum(axis=1, dtype=np.float64)
    return list(totals[columns] / max(totals[WHOLE], 1))


def _needed_per_gpu(per_gpu_demand: DemandPerGpu, supply: float) -> float:
    """What a GPU's own tasks use, and what tasks without GPUs will take from beside it."""
    with_others = per_gpu_demand.mean + _UNSTEERED_WORK_WITHOUT_GPU * per_gpu_demand.without_gpu
    return max(per_gpu_demand.mean, min(with_others, _MOST_OF_SUPPLY * supply))


def _column(values: list[float]) -> Floats:
    return np.array(values, np.float64).reshape(-1, 1)
