"""How many nodes a script's options ask for, and what on each."""

import math
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.facts import GPU_MODEL_LABEL
from allotd.events.parser.dialects.slurm import values
from allotd.events.parser.dialects.slurm.directives import Directives
from allotd.events.quantities import GPU, Resources


class Shape(NamedTuple):
    """One of allotd's tasks stands for all of Slurm's on one node."""

    nodes: int
    shares: list[tuple[Resources, int]]
    selector: dict[str, str]
    env: dict[str, str]


def shape_of(options: Directives) -> Shape:
    options.only_one_of("mem", "mem-per-cpu", "mem-per-gpu")
    options.only_one_of("cpus-per-task", "cpus-per-gpu")
    tasks, per_node = options.get("ntasks", _positive), options.get("ntasks-per-node", _positive)
    nodes = options.get("nodes", lambda text: _positive(text.split("-")[0]))
    nodes = nodes or (math.ceil(tasks / per_node) if tasks and per_node else 1)
    tasks = tasks or nodes * (per_node or 1)
    nodes = min(nodes, tasks)
    if per_node and tasks > nodes * per_node:
        raise options.error(f"{tasks} tasks do not fit {nodes} nodes of {per_node}", "ntasks")
    if nodes > 1:
        options.warn("the script runs once on each node, and there is no srun", "nodes")
    if options.get("mem", values.memory) == 0:
        raise options.error("--mem=0, all of a node's memory, has no counterpart", "mem")

    on_each, in_all, per_task = (
        options.get("gres", values.gres) or [],
        options.get("gpus", _gpus) or [],
        options.get("gpus-per-task", _gpus) or [],
    )
    if listed := options.get("gpus-per-node", _gpus):
        on_each = [*(each for each in on_each if each.name != GPU), *listed]
    models = {g.type for g in (*on_each, *in_all, *per_task) if g.name == GPU and g.type}
    if len(models) > 1:
        raise options.error(f"a task has one model of GPU, not {', '.join(sorted(models))}", "gres")
    cpus = options.get("cpus-per-task", _positive)

    def on_node(tasks_there: int, share_of_gpus: int) -> Resources:
        size: Counter[str] = Counter()
        for each in on_each:
            size[each.name] += each.amount
        size[GPU] = max(size[GPU], share_of_gpus, tasks_there * _sum(per_task))
        by_gpu = size[GPU] * (options.get("cpus-per-gpu", _positive) or 0)
        size["cpu"] = max(tasks_there * (cpus or 1), by_gpu)
        size["disk"] = options.get("tmp", values.memory) or 0
        size["memory"] = (
            options.get("mem", values.memory)
            or size["cpu"] * (options.get("mem-per-cpu", values.memory) or 0)
            or size[GPU] * (options.get("mem-per-gpu", values.memory) or 0)
        )
        try:
            return values.resources(size)
        except Invalid as error:
            raise options.error(error.detail, error.detail.partition(":")[0][:3]) from None

    splits = zip(_split(tasks, nodes), _split(_sum(in_all), nodes), strict=True)
    shares = [(on_node(*split), len(list(like))) for split, like in groupby(splits)]
    env = {"SLURM_JOB_NUM_NODES": str(nodes), "SLURM_NTASKS": str(tasks)}
    env |= {"SLURM_CPUS_PER_TASK": str(cpus)} if cpus else {}
    return Shape(nodes, shares, {GPU_MODEL_LABEL: models.pop()} if models else {}, env)


def _split(total: int, nodes: int) -> list[int]:
    each, extra = divmod(total, nodes)
    return [each + 1] * extra + [each] * (nodes - extra)


def _sum(gpus: list[values.Gres]) -> int:
    return sum(each.amount for each in gpus)


def _gpus(text: str) -> list[values.Gres]:
    found = values.gres(",".join(f"{GPU}:{item}" for item in text.split(",")))
    if not text[-1].isdecimal():
        raise Invalid("expected a number of GPUs, as in 2 or a100:2")
    return found


def _positive(text: str) -> int:
    if not 0 < (number := values.count(text)) <= limits.JOB_TASKS:
        raise Invalid(f"{text} is not from 1 to {limits.JOB_TASKS:,}")
    return number
