"""What the waiting jobs are forecast to take of each pool."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from allotd.projections.fit.node_table import NodeTable
from allotd.projections.forecast.floor import Run
from allotd.projections.forecast.lengths import Lengths
from allotd.projections.forecast.outlook import MOST_EFFORT, playable, scratch_for
from allotd.projections.forecast.play import Play
from allotd.projections.state.cluster import State
from allotd.projections.state.nodes import Node

HORIZON_SECONDS = 48 * 3600
RESOURCES = "gpu", "cpu"
NO_POOL = ""
_NAMED_JOBS = 50


class Use(NamedTuple):
    """So many units of a resource are taken from `start` to `end`."""

    start: float
    end: float
    units: float


class PoolLoad(Struct):
    """Of one resource. `first` has the earliest use of the jobs that start soonest."""

    uses: list[Use] = []
    first: dict[str, Use] = {}


class Load(Struct):
    """It has every start before `until`, by pool and then by resource."""

    made: float
    seq: int
    until: float
    pools: dict[str, dict[str, PoolLoad]] = {}


def nodes_by_pool(state: State) -> dict[str, list[Node]]:
    members: dict[str, list[Node]] = {}
    for node in (node for node in state.nodes.values() if node.exists):
        for pool in state.pools.of_node(node.id, node.labels) or [NO_POOL]:
            members.setdefault(pool, []).append(node)
    return members


def forecast_load(table: NodeTable, now: float) -> Load:
    state = table.state
    load = Load(now, state.seq, now + HORIZON_SECONDS)
    if "allocate" not in state.config.actions:
        return load
    lengths = Lengths(state.run_times, cautious=False)
    play = Play(scratch_for(table, now), playable(state.jobs.values()), lengths)
    if not play.run_until(load.until, MOST_EFFORT):
        load.until = play.now
    for pool, nodes in nodes_by_pool(state).items():
        rows = [table.rows[node.id] for node in nodes]
        load.pools[pool] = {
            name: _pool_load(_taken(play, table, rows, table.columns[name])) for name in RESOURCES
        }
    return load


def _taken(play: Play, table: NodeTable, rows: list[int], column: int) -> Iterator[tuple[Run, Use]]:
    inside = np.zeros(table.free.shape[1])
    inside[rows] = 1
    for run, start, end in play.begun:
        if units := sum(float(room.amounts[column] @ inside[room.rows]) for room in run.rooms):
            yield run, Use(start, end, units)


def _pool_load(taken: Iterator[tuple[Run, Use]]) -> PoolLoad:
    merged, first = defaultdict[tuple[float, float], float](float), dict[str, Use]()
    for run, use in taken:
        merged[use.start, use.end] += use.units
        known = first.setdefault(run.job.id, use._replace(units=0))
        if known.start == use.start:
            first[run.job.id] = Use(use.start, max(known.end, use.end), known.units + use.units)
    soonest = heapq.nsmallest(_NAMED_JOBS, first.items(), key=lambda e: (e[1].start, -e[1].units))
    uses = [Use(*times, units) for times, units in merged.items()]
    return PoolLoad(uses, dict(soonest))
