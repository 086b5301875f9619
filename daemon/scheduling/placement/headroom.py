"""Which equivalence classes fit under the admission limits, worked out for all of them at once.

This is only a quick filter. `Gate.judge` still decides on each job.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.columns import Floats
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.projections.fit.gate import Gate
from allotd.projections.fit.priority_sums import ByPriority
from allotd.projections.fit.quotas import has_fixed_cost
from allotd.projections.state.queues import Queue
from allotd.projections.state.quotas import QueueMax, Quota, ScopeUsage
from allotd.projections.state.totals import minus

Indexes = NDArray[np.intp]
_Whole = TypeVar("_Whole", int, Indexes)


def under_scoped_quotas(cycle: Cycle, gate: Gate, classes: ClassMask) -> ClassMask:
    """Those of the classes that no quota but a queue's `max` can stop."""
    if not any(queue.scoped_quotas for queue in cycle.queues.values()):
        return classes
    passing, scopes = classes.copy(), dict[Hashable, tuple[Quota, list[int]]]()
    for members in _by_quota_key(cycle, classes):
        job = cycle.backlog.classes[members[0]].head()[0]
        queue = cycle.queues[job.queue]
        for quota in queue.quotas_on(job):
            if quota.USAGE is ScopeUsage and not isinstance(quota, QueueMax):
                scopes.setdefault(quota.id, (quota, []))[1].extend(members)
        # The arrays have columns only for resources, so a quota on anything else is left to the
        # gate.
        for index in members if has_fixed_cost(queue, job) else ():
            passing[index] = not gate.scoped_breach(cycle.backlog.classes[index].head()[0], {})
    if scopes:
        quotas, members_of = zip(*scopes.values(), strict=True)
        indexes = np.concatenate(members_of)
        groups = np.repeat(np.arange(len(quotas)), [len(members) for members in members_of])
        load = _loads(cycle, indexes, groups, [quota.usage.by_priority for quota in quotas])
        room = np.array([cycle.table.column_of(quota.headroom({}), math.inf) for quota in quotas])
        passing[indexes[~_fit(cycle, indexes, room[groups] - load)]] = False
    return passing


def _by_quota_key(cycle: Cycle, classes: ClassMask) -> Iterable[list[int]]:
    """Those that a scoped quota may bind, in groups that the same quotas bind."""
    scoped = cycle.backlog.by_queue(
        lambda path: any(queue.scoped_quotas for queue in cycle.queues[path].lineage())
    )
    alike: dict[Hashable, list[int]] = {}
    for index in np.flatnonzero(classes & (scoped > 0)).tolist():
        key = cycle.backlog.classes[index].key.request
        alike.setdefault((key.queue, key.quotas), []).append(index)
    return alike.values()


def under_maxima(cycle: Cycle, gate: Gate, classes: ClassMask) -> tuple[ClassMask, ClassMask]:
    """The classes that fit under every `max`, and those that fit under the cluster's limit."""
    under_max, under_cluster = np.zeros_like(classes), np.zeros_like(classes)
    indexes, paths = np.flatnonzero(classes), list(cycle.backlog.queue_numbers)
    if len(indexes):
        numbers, groups = np.unique(cycle.backlog.facts.queue[indexes], return_inverse=True)
        queues = [cycle.queues[paths[number]] for number in numbers.tolist()]
        load = _loads(cycle, indexes, groups, [gate.own_load(queue) for queue in queues])
        rooms = np.array([_room(cycle, gate, queue) for queue in queues])
        under_max[indexes] = _fit(cycle, indexes, rooms[groups, 0] - load)
        under_cluster[indexes] = _fit(cycle, indexes, rooms[groups, 1] - load)
    return under_max, under_cluster


def _room(cycle: Cycle, gate: Gate, queue: Queue) -> tuple[list[float], list[float]]:
    """What the other queues leave for this one's own jobs: under its maxima, and in the cluster."""
    room: dict[str, float] = {}
    for ancestor, load in gate.loads(queue, {}):
        for name, left in ancestor.max.headroom(load).items() if ancestor else ():
            room[name] = min(room.get(name, math.inf), left)
    return cycle.table.column_of(room, math.inf), cycle.table.column_of(
        minus(gate.cluster, load), 0
    )


def _fit(cycle: Cycle, indexes: Indexes, room: Floats) -> ClassMask:
    return np.asarray((room.clip(min=0) >= cycle.backlog.demand[:, indexes].T).all(axis=1))


def _loads(
    cycle: Cycle, indexes: Indexes, groups: Indexes, loads_by_priority: Sequence[ByPriority]
) -> Floats:
    """For each class, by table column: what its group uses at the class's priority or above."""
    columns, keys, sums = cycle.table.columns, [], []
    for group, by_priority in enumerate(loads_by_priority):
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
    asked = _key(groups, cycle.backlog.facts.priority[indexes])
    loads: Floats = np.array(sums, np.float64)[np.searchsorted(keys, asked, side="right") - 1]
    return loads


def _key(group: _Whole, priority: _Whole) -> _Whole:
    """Sorts by group, and then from the highest priority down."""
    return group * 2**34 - priority
