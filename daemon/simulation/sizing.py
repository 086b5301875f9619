"""A plausible cluster for a workload that comes without one."""

import heapq
import math
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from allotd.daemon.simulation.workload import BEFORE_ALL, TimedRecord, Workload, step
from allotd.events import limits
from allotd.events.commands import JobSubmitted, Task
from allotd.events.facts import NodeRegistered
from allotd.events.quantities import GPU, WHOLE_GPU, Resources, describe, scale
from allotd.projections.state.totals import Totals, add

HEADROOM = 1.1
"""The cluster's size, over what its tasks would need at their peak if none waited."""
NODE_GPUS = 8
TASKS_PER_NODE = 8
"""A node without GPUs holds about this many average tasks."""

_Stay = tuple[float, float, Task]


def invent_cluster(workload: Workload) -> None:
    """Give the workload one kind of node for its tasks with GPUs, and one for the others."""
    stays: dict[str, list[_Stay]] = {GPU: [], "cpu": []}
    for at, record in workload.work:
        if isinstance(record.data, JobSubmitted):
            end = at + workload.scripts[record.subject].usual.seconds
            for task in record.data.tasks:
                stays[GPU if task.resources.gpu else "cpu"].append((at, end, task))
    kinds = []
    for kind, own in stays.items():
        if own:
            capacity = _node_size(own)
            count = math.ceil(round(_nodes_needed(own, capacity) * HEADROOM, 6))
            node = NodeRegistered(capacity, taints=(GPU,) if kind == GPU else ())
            workload.cluster += [step(BEFORE_ALL, f"{kind}-{n + 1}", node) for n in range(count)]
            kinds.append(f"{count:,} of {', '.join(describe(*each) for each in capacity.items())}")
    workload.notes.append(
        f"No nodes were given, so these were made up, {HEADROOM - 1:.0%} more than the peak needs: "
        f"{'; '.join(kinds)}."
    )
    jobs = [record.data for _, record in workload.work if isinstance(record.data, JobSubmitted)]
    if any(job.within or any(task.selector for task in job.tasks) for job in jobs):
        workload.notes.append(
            "The made-up nodes have no labels, so jobs' demands for any are dropped."
        )
    workload.work = list(map(_adapted, workload.work))


def _node_size(stays: list[_Stay]) -> Resources:
    """An equal part of the peak demand, that also fits the largest task."""
    peak = _peak((start, end, _demand(task)) for start, end, task in stays)
    largest: Totals = {}
    for _, _, task in stays:
        _raise_to(largest, task.resources.units)
    if peak.get(GPU):
        gpus = max(NODE_GPUS * WHOLE_GPU, largest[GPU])
        count = math.ceil(peak[GPU] / gpus)
    else:
        tasks = _peak((start, end, {"": task.count}) for start, end, task in stays)[""]
        count, gpus = math.ceil(tasks / TASKS_PER_NODE), 0
    capacity = {
        name: _round_up(name, max(units / count, largest[name])) for name, units in peak.items()
    }
    return Resources({**capacity, GPU: gpus} if gpus else capacity)


def _nodes_needed(stays: list[_Stay], capacity: Resources) -> int:
    """By first fit. Tasks don't fill nodes evenly, so the sum of their demands says too little."""
    whole = np.array([[*capacity.units.values(), limits.NODE_TASKS]]).T
    free = whole.copy()
    taken: list[tuple[float, int, NDArray[np.intp], NDArray[np.int64]]] = []
    for order, (start, end, task) in enumerate(sorted(stays, key=lambda stay: stay[0])):
        while taken and taken[0][0] < start:
            _, _, nodes, use = heapq.heappop(taken)
            free[:, nodes] += use
        need = np.array([[*(task.resources.get(name, 0) for name in capacity.units), 1]]).T
        asked = need[:, 0] > 0
        room = (free[asked] // need[asked]).min(axis=0)
        if (lacking := task.count - room.sum()) > 0:
            each = (whole[asked] // need[asked]).min()
            more = math.ceil(lacking / each)
            free, room = np.hstack([free, whole.repeat(more, 1)]), np.append(room, [each] * more)
        counts = (task.count - (room.cumsum() - room)).clip(0, room)
        nodes = np.flatnonzero(counts)
        use = need * counts[nodes]
        free[:, nodes] -= use
        heapq.heappush(taken, (end, order, nodes, use))
    return int(free.shape[1])


def _demand(task: Task) -> Totals:
    return {name: units * task.count for name, units in task.resources.items() if units}


def _peak(stays: Iterable[tuple[float, float, Totals]]) -> Totals:
    """Each resource's own peak. What ends just as another starts counts as overlapping it."""
    moves = [move for start, end, use in stays for move in ((start, 1, use), (end, -1, use))]
    peak: Totals = {}
    held: Totals = {}
    for _, sign, use in sorted(moves, key=lambda move: (move[0], -move[1])):
        add(held, use, sign)
        _raise_to(peak, held)
    return peak


def _raise_to(most: Totals, amounts: Totals) -> None:
    for name, units in amounts.items():
        most[name] = max(most.get(name, 0), units)


def _round_up(resource: str, units: float) -> int:
    """To whole cores, GiB and so on."""
    whole = 2**30 if scale(resource) == 1 else scale(resource)
    return math.ceil(round(units / whole, 6)) * whole


def _adapted(each: TimedRecord) -> TimedRecord:
    """Each kind of node is sized for its own tasks, so only those with GPUs may use GPU nodes."""
    job = each.record.data
    if not isinstance(job, JobSubmitted):
        return each
    tasks = tuple(
        replace(task, selector=None, tolerations=(GPU,) if task.resources.gpu else ())
        for task in job.tasks
    )
    return TimedRecord(each.at, replace(each.record, data=replace(job, tasks=tasks, within=None)))
