"""A task as placement sees it. Tasks of one class fit in the same places."""

from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.constraints import CONSTRAINTS
from allotd.projections.constraints.base import Constraint, GangConstraint, NodeConstraint
from allotd.projections.constraints.gangs import MaxPerNode
from allotd.projections.constraints.neighbours import NeighbourRules
from allotd.projections.constraints.nodes import Affinity
from allotd.projections.state.jobs import Group, Job


class NodeConstraints(Struct, frozen=True, cache_hash=True, gc=False):
    """A struct, and not a tuple, so that its hash is computed once."""

    all: tuple[NodeConstraint, ...]


class TaskClass(Struct, frozen=True, cache_hash=True, gc=False):
    resources: Resources
    node_constraints: NodeConstraints
    gang_constraints: tuple[GangConstraint, ...] = ()
    max_per_node: int | None = None
    """The least `most_per_node` of its gang constraints."""
    neighbours: NeighbourRules | None = None
    preferences: tuple[tuple[int, NodeConstraints], ...] = ()
    """Each has its weight, and the nodes that meet it."""

    def bounds(self, group: str) -> dict[str | None, int]:
        """The most tasks on a node, by the group whose tasks count. None stands for all groups."""
        found = (each for each in self.gang_constraints if isinstance(each, MaxPerNode))
        return {each.counted(group): each.most for each in found}

    @property
    def whole_gpus(self) -> int:
        return self.resources.gpu // WHOLE_GPU

    @property
    def per_device(self) -> int:
        """The thousandths that it takes of each of its devices."""
        return min(self.resources.gpu, WHOLE_GPU)


def task_class_of(job: Job, group: Group) -> TaskClass:
    known: dict[str, TaskClass] = job.job_class.cached_task_classes
    task_class = known.get(group.name)
    if task_class is None:
        constraints = [each for kind in CONSTRAINTS for each in kind.of(job, group.task)]
        task_class = _interned(group.footprint, *constraints)
        if neighbours := NeighbourRules.of(job, group.task):
            task_class = replace(task_class, neighbours=neighbours)
        if prefer := group.task.prefer:
            weighed = ((p.weight, NodeConstraints((Affinity(p.affinity),))) for p in prefer)
            task_class = replace(task_class, preferences=tuple(weighed))
        known[group.name] = task_class
    return task_class


@lru_cache(maxsize=16_384)
def _interned(resources: Resources, *constraints: Constraint) -> TaskClass:
    on_nodes = tuple(each for each in constraints if isinstance(each, NodeConstraint))
    on_gang = tuple(each for each in constraints if isinstance(each, GangConstraint))
    most = min(filter(None, (each.most_per_node for each in on_gang)), default=None)
    return TaskClass(resources, NodeConstraints(on_nodes), on_gang, most)
