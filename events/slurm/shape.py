"""How many nodes a job's options ask for, and what on each."""

import math
from collections import Counter
from typing import NamedTuple

from allotd.events import hostlists
from allotd.events.slurm import values
from allotd.events.slurm.options import Options


class Share(NamedTuple):
    """Slurm's tasks on one node, which are one task of allotd's."""

    tasks: int
    amounts: dict[str, int]


class Shape:
    """`nodes` is the least and the most. It, and `tasks`, is None where no option sets it."""

    def __init__(self, options: Options) -> None:
        options.only_one_of("mem", "mem-per-cpu", "mem-per-gpu")
        options.only_one_of("cpus-per-task", "cpus-per-gpu")
        self._options = options
        self._each_node = options.get("gres", values.gres) or []
        if listed := options.get("gpus-per-node", values.gpus):
            self._each_node = [*(each for each in self._each_node if each.name != "gpu"), *listed]
        in_all, per_task = (options.get(n, values.gpus) or [] for n in ("gpus", "gpus-per-task"))
        every = [each for each in (*self._each_node, *in_all, *per_task) if each.name == "gpu"]
        models = sorted({each.type for each in every if each.type})
        if len(models) > 1:
            raise options.error(f"a task has one model of GPU, not {', '.join(models)}", "gres")
        self.gpu_model = models[0] if models else None
        self.gpus, self.gpus_per_task = values.gpus_in(in_all), values.gpus_in(per_task)
        self.gpus_per_node = values.gpus_in(self._each_node)
        self.cpus_per_task = self._number("cpus-per-task")
        self.tasks_per_node = self._number("ntasks-per-node")
        memories = (options.get(name, values.memory) for name in ("mem", "mem-per-cpu"))
        self.all_memory = 0 in memories
        self.nodes, self.tasks = self._counts()
        self.fixes_nodes = "nodes" in options
        """Otherwise `nodes` only follows from other options, and more may be taken."""
        span = options.get("nodes", values.span)
        is_per_node = not {"ntasks", "gpus", "ntasks-per-gpu"} & options.values.keys()
        self.is_moldable = bool(span and span[0] < span[1] and is_per_node)
        """It has a range of nodes, and asks for the same on each however many it gets."""
        if span and self.is_moldable:
            self.nodes = span

    def spread(self, nodes: int) -> list[Share]:
        """Evenly, with the larger shares first."""
        tasks = self.tasks or nodes
        splits = list(zip(split(tasks, nodes), split(self.gpus, nodes), strict=True))
        shares = {each: self.share(*each) for each in set(splits)}
        return [shares[each] for each in splits]

    def share(self, tasks: int, gpus: int = 0) -> Share:
        options, size = self._options, Counter[str]()
        for each in self._each_node:
            size[each.name] += each.amount
        size["gpu"] = max(size["gpu"], tasks * self.gpus_per_task or gpus)
        for_tasks = (1 if "overcommit" in options else tasks) * (self.cpus_per_task or 1)
        for_gpus = size["gpu"] * self._number("cpus-per-gpu")
        size["cpu"] = max(for_tasks, for_gpus, self._number("mincpus"))
        size["disk"] = options.get("tmp", values.memory) or 0
        size["memory"] = (
            options.get("mem", values.memory)
            or size["cpu"] * (options.get("mem-per-cpu", values.memory) or 0)
            or size["gpu"] * (options.get("mem-per-gpu", values.memory) or 0)
        )
        return Share(tasks, dict(+size))

    def _number(self, option: str) -> int:
        return self._options.get(option, values.positive) or 0

    def _counts(self) -> tuple[tuple[int, int] | None, int | None]:
        options, per_node, per_gpu = (
            self._options,
            self.tasks_per_node,
            self._number("ntasks-per-gpu"),
        )
        least, most = options.get("nodes", values.span) or (0, 0)
        least = least or len(set(options.get("nodelist", hostlists.expand) or ()))
        if not least and self.gpus and self.gpus_per_node:
            least = math.ceil(self.gpus / self.gpus_per_node)
        tasks = self._number("ntasks")
        if tasks and per_gpu and not (self.gpus or self.gpus_per_node):
            self.gpus = math.ceil(tasks / per_gpu)
        if not tasks and self.gpus and self.gpus_per_task:
            tasks = max(self.gpus // self.gpus_per_task, 1)
        tasks = tasks or per_gpu * (self.gpus or self.gpus_per_node * (least or 1))
        tasks = tasks or per_node * (least or 1)
        if per_node:
            if most and tasks > most * per_node:
                raise options.error(
                    f"{tasks} tasks do not fit {most} nodes of {per_node}", "ntasks"
                )
            least = max(least, math.ceil(tasks / per_node))
        if not least:
            return None, tasks or None
        most = max(least, most)
        return (min(least, tasks or least), min(most, tasks or most)), tasks or None


def split(total: int, nodes: int) -> list[int]:
    each, extra = divmod(total, nodes)
    return [each + 1] * extra + [each] * (nodes - extra)
