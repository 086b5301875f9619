"""A task as placement sees it. Tasks of one shape fit in the same places."""

from functools import lru_cache

from msgspec import Struct

from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.state.jobs import Group, Job


class Constraint(Struct, frozen=True, cache_hash=True, gc=False):
    """Which nodes a task may use, whatever their room."""

    selector: tuple[tuple[str, tuple[str, ...]], ...]
    tolerations: tuple[str, ...]
    needs_engine: bool
    user: str | None
    """The job's Unix user, or empty if it has none. None is an admin, who may run anywhere."""
    agent_version: int = 1
    """The oldest edition of the API in which an agent can be told how to run it."""


class Shape(Struct, frozen=True, cache_hash=True, gc=False):
    resources: Resources
    constraint: Constraint
    max_per_node: int | None

    @property
    def whole_gpus(self) -> int:
        return self.resources.gpu // WHOLE_GPU

    @property
    def per_device(self) -> int:
        """The thousandths that it takes of each of its devices."""
        return min(self.resources.gpu, WHOLE_GPU)


def shape_of(job: Job, group: Group) -> Shape:
    if group.cached_shape is None:
        task = group.task
        selector = tuple(task.selector.items()) if task.selector else ()
        user = None if job.by_admin else job.user or ""
        group.cached_shape = _shared(
            task.resources,
            selector,
            task.tolerations,
            bool(task.image),
            user,
            task.max_per_node,
            2 if task.image and task.entrypoint is not None else 1,
        )
    return group.cached_shape


@lru_cache(maxsize=16_384)
def _shared(
    resources: Resources,
    selector: tuple[tuple[str, str | tuple[str, ...]], ...],
    tolerations: tuple[str, ...],
    needs_engine: bool,
    user: str | None,
    max_per_node: int | None,
    agent_version: int,
) -> Shape:
    allowed = sorted(
        (label, (values,) if isinstance(values, str) else tuple(sorted(set(values))))
        for label, values in selector
    )
    constraint = Constraint(tuple(allowed), tolerations, needs_engine, user, agent_version)
    return Shape(resources, constraint, max_per_node)
