"""Which waiting lines fit under the gate's limits, judged for all of them at once.

This only spares the gate its work: `Gate.judge` has the last word on each job.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.backlog import Floats
from allotd.daemon.scheduling.cycle import Cycle
from allotd.projections.fit.gate import Gate
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.priority_sums import ByPriority
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import minus

Indexes = NDArray[np.intp]
_Whole = TypeVar("_Whole", int, Indexes)


def under_caps(cycle: Cycle, lines: Mask) -> Mask:
    """Those of the lines that no `user_max` or `non_preemptible_max` stops."""
    if not any(queue.has_caps for queue in cycle.queues.values()):
        return lines
    capped = cycle.by_queue(lambda queue: any(each.has_caps for each in queue.lineage()))
    alike: dict[tuple[str, str, bool], list[int]] = {}
    for index in np.flatnonzero(lines & (capped > 0)).tolist():
        line = cycle.backlog.lines[index]
        spec = line.head()[0].spec
        alike.setdefault((spec.queue, line.account, spec.preemptible), []).append(index)
    caps: dict[tuple[Queue, str | None], list[int]] = {}
    for members in alike.values():
        job = cycle.backlog.lines[members[0]].head()[0]
        for queue in cycle.queues[job.queue].lineage():
            for key in queue.caps_on(job):
                caps.setdefault((queue, key), []).extend(members)
    if not caps:
        return lines
    indexes = np.array([index for members in caps.values() for index in members])
    groups = np.repeat(np.arange(len(caps)), [len(members) for members in caps.values()])
    load = _loads(cycle, indexes, groups, [queue.under_caps.get(key, {}) for queue, key in caps])
    bounds = [q.spec.non_preemptible_max if key is None else q.spec.user_max for q, key in caps]
    room = np.array([cycle.column_of(bound.units, math.inf) for bound in bounds])
    passing = lines.copy()
    passing[indexes[~_fit(cycle, indexes, room[groups] - load)]] = False
    return passing


def under_maxima(cycle: Cycle, gate: Gate, lines: Mask) -> tuple[Mask, Mask]:
    """Those of the lines that fit under every `max`, and those under the cluster's limit."""
    under_max, under_cluster = np.zeros_like(lines), np.zeros_like(lines)
    indexes, paths = np.flatnonzero(lines), list(cycle.backlog.queue_numbers)
    if len(indexes):
        numbers, groups = np.unique(cycle.backlog.facts["queue"][indexes], return_inverse=True)
        queues = [cycle.queues[paths[number]] for number in numbers.tolist()]
        load = _loads(cycle, indexes, groups, [gate.own_load(queue) for queue in queues])
        rooms = np.array([_room(cycle, gate, queue) for queue in queues])
        under_max[indexes] = _fit(cycle, indexes, rooms[groups, 0] - load)
        under_cluster[indexes] = _fit(cycle, indexes, rooms[groups, 1] - load)
    return under_max, under_cluster


def _room(cycle: Cycle, gate: Gate, queue: Queue) -> tuple[list[float], list[float]]:
    """What the other queues leave for this one's own jobs: under its maxima, and in the cluster."""
    room: dict[str, float] = {}
    for member, load in gate.loads(queue, {}):
        for name, most in member.spec.max.items() if member else ():
            room[name] = min(room.get(name, math.inf), most - load.get(name, 0))
    return cycle.column_of(room, math.inf), cycle.column_of(minus(gate.cluster, load), 0)


def _fit(cycle: Cycle, indexes: Indexes, room: Floats) -> Mask:
    return np.asarray((room.clip(min=0) >= cycle.backlog.demand[:, indexes].T).all(axis=1))


def _loads(cycle: Cycle, indexes: Indexes, groups: Indexes, held: Sequence[ByPriority]) -> Floats:
    """For each line, by table column: what its group holds at the line's priority or above."""
    columns, keys, sums = cycle.table.columns, [], []
    for group, by_priority in enumerate(held):
        running = [0] * len(cycle.table.free)
        keys.append(_key(group, 2**31))
        sums.append(running)
        for priority in sorted(by_priority, reverse=True):
            running = running.copy()
            for name, units in by_priority[priority].items():
                if name in columns:
                    running[columns[name]] += units
            keys.append(_key(group, priority))
            sums.append(running)
    asked = _key(groups, cycle.backlog.facts["priority"][indexes])
    loads: Floats = np.array(sums, np.float64)[np.searchsorted(keys, asked, side="right") - 1]
    return loads


def _key(group: _Whole, priority: _Whole) -> _Whole:
    """Sorts by group, and then from the highest priority down."""
    return group * 2**34 - priority
