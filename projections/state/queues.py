"""The tree of queues, and what is charged to each."""

from collections.abc import Iterator
from typing import Self

from msgspec import Struct

from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.config import Config, QueueConfig
from allotd.projections.state.jobs import Job
from allotd.projections.state.quotas import (
    SCOPED_QUOTAS,
    Amounts,
    QueueMax,
    Quota,
    ScopeUsage,
    Usage,
)
from allotd.projections.state.totals import Totals, add, add_under


class Queue(Usage, Struct, eq=False):
    """Totals include the queues below, except `by_priority` and `open_jobs`."""

    path: str
    spec: QueueConfig
    guarantee: dict[str, int]
    parent: "Queue | None" = None
    children: list["Queue"] = []
    scoped_quotas: tuple[type[Quota], ...] = ()
    """The kinds that its own config sets, besides `max`."""

    pending: Totals = {}
    committed: Totals = {}
    """The minimums of jobs that are admitted and not yet placed."""
    by_scope: dict[tuple[str, str], ScopeUsage] = {}
    """By a scoped quota's key and scope."""
    open_jobs: int = 0
    """Jobs that have not finished."""

    @property
    def has_quota(self) -> bool:
        return bool(self.scoped_quotas or self.spec.max.units)

    @property
    def is_limited(self) -> bool:
        """Whether it, or a queue above it, sets any quota."""
        return any(queue.has_quota for queue in self.lineage())

    def lineage(self) -> Iterator["Queue"]:
        """This queue, then each one above it."""
        queue: Queue | None = self
        while queue:
            yield queue
            queue = queue.parent

    @property
    def max(self) -> QueueMax:
        return QueueMax(self.path, "", self.spec.max.units, self)

    def quotas_on(self, job: Job) -> Iterator[Quota]:
        """Each quota that binds a job of this queue, the nearest first."""
        for queue in self.lineage():
            if queue.spec.max.units:
                yield queue.max
            for kind in queue.scoped_quotas:
                if (scope := kind.scope_of(job)) is not None:
                    usage = queue.by_scope.get((kind.KEY, scope)) or kind.USAGE()
                    yield kind(queue.path, scope, kind.limit_of(queue.spec, scope), usage)

    def charge(self, job: Job, units: Amounts, sign: int) -> None:
        add_under(self.by_priority, job.priority, units, sign)
        queue: Queue | None = self
        while queue:
            add(queue.allocated, units, sign)
            for usage in queue._scopes_of(job) if queue.scoped_quotas else ():
                usage.charge(job, units, sign)
            queue = queue.parent

    def commit(self, job: Job, units: Amounts, sign: int) -> None:
        add_under(self.by_priority, job.priority, units, sign)
        queue: Queue | None = self
        while queue:
            add(queue.committed, units, sign)
            for usage in queue._scopes_of(job) if queue.scoped_quotas else ():
                usage.commit(job, units, sign)
            queue = queue.parent

    def mark_leaving(self, job: Job, units: Amounts, sign: int = 1) -> None:
        for queue in self.lineage():
            add(queue.leaving, units, sign)
            for usage in queue._scopes_of(job):
                usage.mark_leaving(job, units, sign)

    def reserve(self, job: Job, units: Amounts, sign: int, nominated: bool) -> None:
        for queue in self.lineage():
            add(queue.reserved, units, sign)
            if nominated:
                add(queue.nominated, units, sign)
                for usage in queue._scopes_of(job):
                    usage.nominate(job, units, sign)

    def copy(self) -> Self:
        """It has no place in a tree. `copy_queues` gives it one."""
        twin = super().copy()
        twin.parent, twin.children, twin.committed = None, [], self.committed.copy()
        twin.by_scope = {key: usage.copy() for key, usage in self.by_scope.items()}
        return twin

    def _scopes_of(self, job: Job) -> Iterator[ScopeUsage]:
        """For the caller to change. One that it leaves empty is dropped, to bound the memory."""
        for kind in self.scoped_quotas:
            if (scope := kind.scope_of(job)) is not None:
                usage = self.by_scope.pop((kind.KEY, scope), None) or kind.USAGE()
                yield usage
                if not usage.is_empty:
                    self.by_scope[kind.KEY, scope] = usage


_TOTALS = (*Usage.__struct_fields__, "pending", "committed", "by_scope", "open_jobs")


def copy_queues(queues: dict[str, Queue]) -> dict[str, Queue]:
    """A tree that can be charged without changing the state."""
    copies = {path: queue.copy() for path, queue in queues.items()}
    for path, queue in queues.items():
        if queue.parent:
            parent = copies[path].parent = copies[queue.parent.path]
            parent.children.append(copies[path])
    return copies


def build_queues(config: Config) -> dict[str, Queue]:
    """Empty queues by path, parents first."""
    specs = dict(config.walk())
    specs.setdefault(DEFAULT_QUEUE, QueueConfig(DEFAULT_QUEUE))
    queues: dict[str, Queue] = {}
    for path, spec in specs.items():
        parent = queues.get(path.rpartition(".")[0])
        kinds = tuple(kind for kind in SCOPED_QUOTAS if kind.is_set(spec))
        queues[path] = Queue(path, spec, spec.promised(), parent, scoped_quotas=kinds)
        if parent:
            parent.children.append(queues[path])
    return queues


def keeps_totals(before: dict[str, Queue], after: dict[str, Queue], dropped: set[str]) -> bool:
    """Whether the old tree's totals hold for the new one, so that no job need be counted again."""
    kept, removed = before.keys() & after.keys(), before.keys() - after.keys()
    return (
        all(before[path].scoped_quotas == after[path].scoped_quotas for path in kept)
        and not any(before[path].allocated or before[path].open_jobs for path in removed)
        and dropped.isdisjoint(after.keys() - before.keys())
    )


def carry_totals(before: dict[str, Queue], after: dict[str, Queue]) -> None:
    for path in before.keys() & after.keys():
        for name in _TOTALS:
            setattr(after[path], name, getattr(before[path], name))


def default_time_limit(queue: Queue) -> float:
    """The nearest queue's default, but no more than any `max_time_limit` allows."""
    specs = [ancestor.spec for ancestor in queue.lineage()]
    nearest = next((spec.default_time_limit for spec in specs if spec.default_time_limit), None)
    return min(nearest or float("inf"), longest_time_limit(queue))


def longest_time_limit(queue: Queue) -> float:
    return min(ancestor.spec.max_time_limit or float("inf") for ancestor in queue.lineage())
