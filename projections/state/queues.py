"""The tree of queues, and what is charged to each."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

from msgspec import Struct, field

from allotd.events import limits
from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.config import Config, QueueConfig
from allotd.projections.state.budgets import Purse
from allotd.projections.state.jobs import Job
from allotd.projections.state.quotas import (
    SCOPED_QUOTAS,
    Amounts,
    QueueMax,
    Quota,
    ScopeUsage,
    UnguaranteedRoom,
    Usage,
)
from allotd.projections.state.totals import Totals, add, add_under, minus, total

_ABOVE_EVERY_PRIORITY = 2**31 - 1


class TopLevel(NamedTuple):
    """What guarantees are kept from: the cluster, which the queues at the top share."""

    queues: list["Queue"]
    capacity: Totals


class Queue(Usage, Struct, eq=False):
    """Totals include the queues below, except `by_priority`, `non_preemptible` and `open_jobs`."""

    path: str
    spec: QueueConfig
    guarantee: dict[str, int]
    parent: "Queue | None" = None
    children: list["Queue"] = []
    scoped_quotas: tuple[type[Quota], ...] = ()
    """The kinds that its own config sets, besides `max`."""
    under_quota: bool = False
    """Whether its config, or that of a queue above it, sets a quota."""
    purses: tuple[Purse, ...] = ()
    """Those of its own budget, and of the budgets above it."""
    counts_waiting: bool = False
    """Whether it, or a queue above it, sets a `user_max_waiting`."""
    longest_time_limit: float = math.inf
    """The least `max_time_limit` of it and of those above it."""
    idle_timeout: float = math.inf
    """Its own, or else that of the nearest queue above it."""
    top_level: TopLevel | None = None
    """Set if there are guarantees, which non-preemptible work must leave room for."""

    pending: Totals = {}
    committed: Totals = {}
    """The minimums of jobs that are admitted and not yet placed."""
    by_scope: dict[tuple[str, str], ScopeUsage] = {}
    """What counts against each scoped quota, by the quota's key and scope."""
    non_preemptible: ScopeUsage = field(default_factory=ScopeUsage)
    waiting_by_user: Totals = {}
    """Tasks, counted only where a `user_max_waiting` is set."""
    open_jobs: int = 0
    """Jobs that have not finished."""

    @property
    def has_quota(self) -> bool:
        keeps_guarantees = self.top_level and not self.non_preemptible.is_empty
        return bool(self.scoped_quotas or self.spec.max.units or keeps_guarantees)

    @property
    def is_limited(self) -> bool:
        """Whether it, or a queue above it, sets any quota."""
        return any(queue.has_quota for queue in self.lineage())

    def binds(self, job: Job) -> bool:
        """Whether any quota could bear on this job of its own."""
        return self.under_quota or not (self.top_level is None or job.spec.preemptible)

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
        for queue in self.lineage() if self.under_quota else ():
            if queue.spec.max.units:
                yield queue.max
            for kind in queue.scoped_quotas:
                if (scope := kind.scope_of(job)) is not None:
                    usage = queue.by_scope.get((kind.KEY, scope)) or kind.USAGE()
                    yield kind(queue.path, scope, kind.limit_of(queue.spec, scope), usage)
        if (
            self.top_level
            and not job.spec.preemptible
            and (room := self._unguaranteed(self.top_level))
        ):
            yield room

    def charge(self, job: Job, units: Amounts, sign: int) -> None:
        if not job.spec.preemptible:
            self.non_preemptible.charge(job, units, sign)
        add_under(self.by_priority, job.priority, units, sign)
        queue: Queue | None = self
        while queue:
            add(queue.allocated, units, sign)
            for usage in queue._scopes_of(job) if queue.scoped_quotas else ():
                usage.charge(job, units, sign)
            queue = queue.parent

    def commit(self, job: Job, units: Amounts, sign: int) -> None:
        if not job.spec.preemptible:
            self.non_preemptible.commit(job, units, sign)
        add_under(self.by_priority, job.priority, units, sign)
        queue: Queue | None = self
        while queue:
            add(queue.committed, units, sign)
            for usage in queue._scopes_of(job) if queue.scoped_quotas else ():
                usage.commit(job, units, sign)
            queue = queue.parent

    def mark_leaving(self, job: Job, units: Amounts, sign: int = 1) -> None:
        if not job.spec.preemptible:
            self.non_preemptible.mark_leaving(job, units, sign)
        for queue in self.lineage():
            add(queue.leaving, units, sign)
            for usage in queue._scopes_of(job):
                usage.mark_leaving(job, units, sign)

    def reserve(self, job: Job, units: Amounts, sign: int, nominated: bool) -> None:
        if nominated and not job.spec.preemptible:
            self.non_preemptible.nominate(job, units, sign)
        for queue in self.lineage():
            add(queue.reserved, units, sign)
            if nominated:
                add(queue.nominated, units, sign)
                for usage in queue._scopes_of(job):
                    usage.nominate(job, units, sign)

    @property
    def longest_grace(self) -> float:
        bounds = (each.spec.max_grace for each in self.lineage())
        most = min((each for each in bounds if each is not None), default=limits.GRACE_SECONDS)
        return float(min(most, limits.DURATION_SECONDS))

    def count_waiting(self, job: Job, tasks: int) -> None:
        for queue in self.lineage():
            if queue.spec.user_max_waiting is not None:
                add(queue.waiting_by_user, {job.account: tasks})

    def copy(self) -> Self:
        """It has no place in a tree. `copy_queues` gives it one."""
        twin = super().copy()
        twin.parent, twin.children, twin.committed = None, [], self.committed.copy()
        twin.by_scope = {key: usage.copy() for key, usage in self.by_scope.items()}
        # Most queues have no such work, and an empty one is quicker to make than to copy.
        usage = self.non_preemptible
        twin.non_preemptible = ScopeUsage() if usage.is_empty else usage.copy()
        return twin

    def _unguaranteed(self, top_level: TopLevel) -> UnguaranteedRoom | None:
        """It limits what others are guaranteed, unless a `non_preemptible_max` names that."""
        lineage = list(self.lineage())
        rivals = (each for q in lineage for each in q._siblings(top_level) if each is not q)
        names = {name for queue in (*rivals, *self.children) for name in queue.guarantee}
        names.difference_update(*(queue.spec.non_preemptible_max for queue in lineage))
        if not names:
            return None

        def room(held: Callable[[ScopeUsage, str], int]) -> Totals:
            return {name: self._room(top_level, name, held) for name in sorted(names)}

        idle = room(lambda usage, name: 0)
        now = room(lambda usage, name: usage.allocated.get(name, 0))
        soon = room(lambda usage, name: usage.allocated.get(name, 0) + usage.nominated.get(name, 0))
        usage, borrowed = self.non_preemptible.copy(), minus(idle, now)
        usage.allocated = total([usage.allocated, borrowed])
        usage.reserved = usage.nominated = total([usage.nominated, minus(now, soon)])
        add_under(usage.by_priority, _ABOVE_EVERY_PRIORITY, borrowed, 1)
        return UnguaranteedRoom(self.path, "", idle, usage)

    def _room(self, top_level: TopLevel, name: str, held: Callable[[ScopeUsage, str], int]) -> int:
        """How much of a resource its own jobs can keep, with every other guarantee still to be had.

        `held` gives what a queue's own non-preemptible work holds.
        """

        def claim(queue: Queue) -> int:
            inside = held(queue.non_preemptible, name) + sum(map(claim, queue.children))
            return max(inside, queue.guarantee.get(name, 0))

        room = top_level.capacity.get(name, 0)
        for queue in reversed(list(self.lineage())):
            room -= sum(claim(each) for each in queue._siblings(top_level) if each is not queue)
            room -= held(queue.parent.non_preemptible, name) if queue.parent else 0
            room = max(room, queue.guarantee.get(name, 0))
            room = min(room, queue.spec.max.get(name, room))
        return max(room - sum(map(claim, self.children)), 0)

    def _siblings(self, top_level: TopLevel) -> list["Queue"]:
        return self.parent.children if self.parent else top_level.queues

    def _scopes_of(self, job: Job) -> Iterator[ScopeUsage]:
        """For the caller to change. One that it leaves empty is dropped, to bound the memory."""
        for kind in self.scoped_quotas:
            if (scope := kind.scope_of(job)) is not None:
                usage = self.by_scope.pop((kind.KEY, scope), None) or kind.USAGE()
                yield usage
                if not usage.is_empty:
                    self.by_scope[kind.KEY, scope] = usage


_TOTALS = (
    *Usage.__struct_fields__,
    "pending",
    "committed",
    "by_scope",
    "non_preemptible",
    "open_jobs",
    "waiting_by_user",
)


def copy_queues(queues: dict[str, Queue]) -> dict[str, Queue]:
    """A tree that can be charged without changing the state."""
    copies = {path: queue.copy() for path, queue in queues.items()}
    for path, queue in queues.items():
        if queue.parent:
            parent = copies[path].parent = copies[queue.parent.path]
            parent.children.append(copies[path])
    if top_level := next(iter(queues.values())).top_level:
        keep_guarantees(copies, top_level.capacity)
    return copies


def keep_guarantees(queues: dict[str, Queue], capacity: Totals) -> None:
    """Make non-preemptible work leave room for any guarantees. `capacity` is followed in place."""
    top = [queue for queue in queues.values() if queue.parent is None]
    top_level = TopLevel(top, capacity) if any(queue.guarantee for queue in top) else None
    for queue in queues.values():
        queue.top_level = top_level


def build_queues(config: Config) -> dict[str, Queue]:
    """Empty queues by path, parents first."""
    specs = dict(config.walk())
    specs.setdefault(DEFAULT_QUEUE, QueueConfig(DEFAULT_QUEUE))
    queues: dict[str, Queue] = {}
    for path, spec in specs.items():
        parent = queues.get(path.rpartition(".")[0])
        kinds = tuple(kind for kind in SCOPED_QUOTAS if kind.is_set(spec))
        queue = queues[path] = Queue(path, spec, spec.promised(), parent, scoped_quotas=kinds)
        queue.under_quota = bool(kinds or spec.max)
        queue.counts_waiting = spec.user_max_waiting is not None
        queue.longest_time_limit = spec.max_time_limit or math.inf
        queue.idle_timeout = spec.idle_timeout or (parent.idle_timeout if parent else math.inf)
        if parent:
            parent.children.append(queue)
            queue.under_quota |= parent.under_quota
            queue.counts_waiting |= parent.counts_waiting
            queue.longest_time_limit = min(queue.longest_time_limit, parent.longest_time_limit)
    return queues


def keeps_totals(before: dict[str, Queue], after: dict[str, Queue], dropped: set[str]) -> bool:
    """Whether the old tree's totals hold for the new one, so that no job need be counted again."""
    kept, removed = before.keys() & after.keys(), before.keys() - after.keys()
    return (
        all(_counted(before[path]) == _counted(after[path]) for path in kept)
        and not any(before[path].allocated or before[path].open_jobs for path in removed)
        and dropped.isdisjoint(after.keys() - before.keys())
    )


def _counted(queue: Queue) -> object:
    return queue.scoped_quotas, queue.spec.user_max_waiting is None


def carry_totals(before: dict[str, Queue], after: dict[str, Queue]) -> None:
    for path in before.keys() & after.keys():
        for name in _TOTALS:
            setattr(after[path], name, getattr(before[path], name))


def default_time_limit(queue: Queue) -> float:
    """The nearest queue's default, but no more than any `max_time_limit` allows."""
    for ancestor in queue.lineage():
        if ancestor.spec.default_time_limit:
            return min(ancestor.spec.default_time_limit, queue.longest_time_limit)
    return queue.longest_time_limit
