"""A plausible cluster for a workload that comes without one."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from allotd.daemon.simulation.workload import BEFORE_ALL, Step, Workload, step
from allotd.events.commands import JobSubmitted, Task
from allotd.events.facts import NodeRegistered
from allotd.events.quantities import GPU, WHOLE_GPU, Resources, describe, scale
from allotd.projections.tally import Tally, add

HEADROOM = 1.1
"""The cluster's size, over the most that its tasks would ever use at once if none waited."""
NODE_GPUS = 8
NODE_TASKS = 8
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
            count, capacity = _size(own)
            node = NodeRegistered(capacity)
            workload.cluster += [step(BEFORE_ALL, f"{kind}-{n + 1}", node) for n in range(count)]
            kinds.append(f"{count:,} of {', '.join(describe(*each) for each in capacity.items())}")
    workload.notes.append(
        f"No nodes were given, so these were made up to hold {HEADROOM:.0%} of the peak demand: "
        f"{'; '.join(kinds)}."
    )
    unbound = list(map(_unbound, workload.work))
    if unbound != workload.work:
        workload.work = unbound
        workload.notes.append(
            "The made-up nodes have no labels, so jobs' demands for any are dropped."
        )


def _size(stays: list[_Stay]) -> tuple[int, Resources]:
    peak = _peak((start, end, _demand(task)) for start, end, task in stays)
    largest: Tally = {}
    for _, _, task in stays:
        _raise_to(largest, task.resources.units)
    if peak.get(GPU):
        gpus = max(NODE_GPUS * WHOLE_GPU, largest[GPU])
        count = math.ceil(peak[GPU] * HEADROOM / gpus)
    else:
        tasks = _peak((start, end, {"": task.count}) for start, end, task in stays)[""]
        count, gpus = math.ceil(tasks / NODE_TASKS), 0
    capacity = {
        name: _round_up(name, max(units * HEADROOM / count, largest[name]))
        for name, units in peak.items()
    }
    return count, Resources({**capacity, GPU: gpus} if gpus else capacity)


def _demand(task: Task) -> Tally:
    return {name: units * task.count for name, units in task.resources.items() if units}


def _peak(stays: Iterable[tuple[float, float, Tally]]) -> Tally:
    """Each resource's own peak. What ends just as another starts counts as overlapping it."""
    moves = [move for start, end, use in stays for move in ((start, 1, use), (end, -1, use))]
    peak: Tally = {}
    held: Tally = {}
    for _, sign, use in sorted(moves, key=lambda move: (move[0], -move[1])):
        add(held, use, sign)
        _raise_to(peak, held)
    return peak


def _raise_to(most: Tally, amounts: Tally) -> None:
    for name, units in amounts.items():
        most[name] = max(most.get(name, 0), units)


def _round_up(resource: str, units: float) -> int:
    """To whole cores, GiB and so on."""
    whole = 2**30 if scale(resource) == 1 else scale(resource)
    return math.ceil(round(units / whole, 6)) * whole


def _unbound(each: Step) -> Step:
    job = each.record.data
    if not isinstance(job, JobSubmitted) or not (job.within or any(t.selector for t in job.tasks)):
        return each
    tasks = tuple(replace(task, selector=None) for task in job.tasks)
    return Step(each.at, replace(each.record, data=replace(job, tasks=tasks, within=None)))
