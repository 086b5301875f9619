"""What like jobs have in common. It is made at submission, and shared between them."""

from collections.abc import Hashable
from functools import lru_cache
from hashlib import blake2b
from itertools import compress
from operator import ne
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from allotd.events import codec
from allotd.events.commands import JobSubmitted, Task
from allotd.events.quantities import NOTHING

# These fields of a task or a job have no bearing on where it may go. Any other tells classes apart.
_INERT = frozenset(
    {
        *("resources", "name", "count", "indices", "command", "entrypoint", "env", "env_file"),
        *("workdir", "output", "error", "environment", "script", "upload", "tasks", "queue"),
        *("annotations", "time_limit", "priority", "nice", "not_before", "held", "after"),
        *("after_any", "after_failed", "after_started", "pods", "pool", "notify", "user"),
        *("after_each", "slurm"),
    }
)
_DEFAULTS = {Task: astuple(Task(NOTHING)), JobSubmitted: astuple(JobSubmitted(()))}
# A job with more groups than this is like no other, and is not worth remembering.
_GROUPS_SHARED = 16
_CLASSES_KEPT = 4096


class JobClass(Struct, eq=False):
    fields: frozenset[str]
    """The names of the fields that its jobs, or their tasks, set. Checks of others are skipped."""
    cached_task_classes: dict[str, Any] = {}
    """By group, for `fit/task_classes.py` alone."""

    def __eq__(self, other: object) -> bool:
        """What is cached does not count."""
        return isinstance(other, JobClass) and self.fields == other.fields


class JobClasses:
    """The classes of the latest jobs."""

    def __init__(self) -> None:
        self._known: dict[Hashable, JobClass] = {}

    def of(self, spec: JobSubmitted, owner: Hashable) -> JobClass:
        """`owner` is all that decides whose nodes and whose tasks the job may be with."""
        fields, bearing = _fields_set(spec)
        traits: list[Hashable] = [owner, spec.pods and spec.pods.cluster, _values(spec, bearing)]
        for task in spec.tasks:
            own, bearing = _fields_set(task)
            fields |= own
            traits += task.name, task.resources, _values(task, bearing)
        if len(spec.tasks) > _GROUPS_SHARED:
            return JobClass(fields)
        if len(self._known) > _CLASSES_KEPT:
            self._known.clear()
        key = fields, *traits
        return self._known.get(key) or self._known.setdefault(key, JobClass(fields))


def _fields_set(part: Task | JobSubmitted) -> tuple[frozenset[str], tuple[str, ...]]:
    return _named(type(part), *map(ne, astuple(part), _DEFAULTS[type(part)]))


@lru_cache(maxsize=1024)
def _named(kind: type[Struct], *is_set: bool) -> tuple[frozenset[str], tuple[str, ...]]:
    names = frozenset(compress(kind.__struct_fields__, is_set))
    return names, tuple(sorted(names - _INERT))


def _values(part: Task | JobSubmitted, names: tuple[str, ...]) -> bytes | None:
    """It is a digest, so that the classes that are remembered keep no large field alive."""
    if not names:
        return None
    return blake2b(codec.encode({name: getattr(part, name) for name in names})).digest()
