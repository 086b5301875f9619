"""The work likely to come, taken to be like that which was submitted lately."""

from collections import Counter, deque
from itertools import repeat
from typing import NamedTuple, TypeVar

from allotd.events.quantities import GPU, WHOLE_GPU
from allotd.projections.constraints.nodes import RunsAs
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.task_classes import NodeConstraints, TaskClass

WINDOW_TASKS = 8192
# One job counts for at most this many tasks, so that a large array does not displace the mix.
MOST_OF_ONE_GROUP = WINDOW_TASKS // 8
# A smaller change in the mix is noise, and not worth scoring every node again.
_TOLERANCE = 0.05
_MOST_CONSTRAINTS = 32

Kind = TypeVar("Kind")


class DemandPerGpu(NamedTuple):
    """How much of another resource goes with one GPU."""

    asking: float
    """The part of the demand for GPUs that asks for it at all."""
    mean: float
    variance: float
    """Of one GPU's worth of tasks, relative to the mean."""
    without_gpu: float
    """What tasks that use no GPU ask for besides."""

    def is_like(self, other: "DemandPerGpu") -> bool:
        change = abs(self.mean - other.mean) + abs(self.without_gpu - other.without_gpu)
        return change <= _TOLERANCE * (self.mean + self.without_gpu)


class Mix(NamedTuple):
    sizes: dict[int, float]
    """Each size of task in thousandths of a GPU, with its part of the demand for GPUs."""
    constraints: dict[NodeConstraints, float]
    """The commonest constraints, with their parts of the same."""
    per_gpu: dict[str, DemandPerGpu]

    @classmethod
    def of(cls, tasks: Counter[TaskClass]) -> "Mix | None":
        """None if no task uses a GPU."""
        sizes: Counter[int] = Counter()
        constraints: Counter[NodeConstraints] = Counter()
        for task_class, count in tasks.items():
            if gpu := task_class.resources.gpu:
                sizes[gpu] += gpu * count
                constraints[_for_any_user(task_class.node_constraints)] += gpu * count
        if not (demand := sizes.total()):
            return None
        return cls(
            {size: part / demand for size, part in sorted(sizes.items())},
            {each: part / demand for each, part in constraints.most_common(_MOST_CONSTRAINTS)},
            _demands_per_gpu(tasks, demand / WHOLE_GPU),
        )

    def is_like(self, other: "Mix") -> bool:
        return (
            _distance(self.sizes, other.sizes) <= _TOLERANCE
            and _distance(self.constraints, other.constraints) <= _TOLERANCE
            and self.per_gpu.keys() == other.per_gpu.keys()
            and all(each.is_like(other.per_gpu[name]) for name, each in self.per_gpu.items())
        )


class Submissions:
    """The latest tasks, and their mix."""

    def __init__(self) -> None:
        self._recent: deque[TaskClass] = deque(maxlen=WINDOW_TASKS)
        self._unexamined = 0
        self._largest_node: list[int] = []
        self._mix: Mix | None = None

    def add(self, task_class: TaskClass, count: int) -> None:
        count = min(count, MOST_OF_ONE_GROUP)
        self._recent.extend(repeat(task_class, count))
        self._unexamined += count

    def mix(self, table: NodeTable) -> Mix | None:
        """The same object until the mix has moved. None until a task has asked for a GPU."""
        largest = table.largest_capacity.tolist()
        if 3 * self._unexamined > len(self._recent) or largest != self._largest_node:
            self._unexamined, self._largest_node = 0, largest
            latest = Mix.of(_not_too_large(Counter(self._recent), table))
            if latest and not (self._mix and self._mix.is_like(latest)):
                self._mix = latest
        return self._mix


def _for_any_user(constraints: NodeConstraints) -> NodeConstraints:
    """Drop the constraint on the user, or each user's work would count as a separate class."""
    return NodeConstraints(tuple(each for each in constraints.all if not isinstance(each, RunsAs)))


def _not_too_large(tasks: Counter[TaskClass], table: NodeTable) -> Counter[TaskClass]:
    """One request for a petabyte, which will never run, must not make memory look scarce."""
    largest = table.largest_capacity.tolist()
    return Counter(
        {
            task_class: count
            for task_class, count in tasks.items()
            if all(units <= largest[column] for column, units in table.need(task_class.resources))
        }
    )


def _demands_per_gpu(tasks: Counter[TaskClass], gpus: float) -> dict[str, DemandPerGpu]:
    asking: Counter[str] = Counter()
    total: Counter[str] = Counter()
    without_gpu: Counter[str] = Counter()
    squares: Counter[str] = Counter()
    products: Counter[str] = Counter()
    for task_class, count in tasks.items():
        gpu = task_class.resources.gpu
        for name, units in task_class.resources.items():
            if gpu:
                asking[name] += count * gpu * bool(units)
                total[name] += count * units
                squares[name] += count * units**2
                products[name] += count * units * gpu
            else:
                without_gpu[name] += count * units
    per_gpu = {}
    for name in sorted((+total).keys() - {GPU}):
        mean, rate = total[name] / gpus, total[name] / total[GPU]
        deviations = squares[name] - 2 * rate * products[name] + rate**2 * squares[GPU]
        variance = max(deviations, 0) / gpus / mean**2
        per_gpu[name] = DemandPerGpu(
            asking[name] / total[GPU], mean, variance, without_gpu[name] / gpus
        )
    return per_gpu


def _distance(one: dict[Kind, float], other: dict[Kind, float]) -> float:
    """The part of the demand that differs."""
    return sum(abs(one.get(kind, 0) - other.get(kind, 0)) for kind in one | other) / 2
