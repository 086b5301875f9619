"""The tree of queues, and what is charged to each."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.config import Config, QueueConfig
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import Tally, add


class Queue(Struct, eq=False):
    """Totals include the queues below, unless they say otherwise."""

    path: str
    spec: QueueConfig
    guarantee: dict[str, int]
    parent: "Queue | None" = None
    children: list["Queue"] = []
    has_caps: bool = False
    """Whether it sets `user_max` or `non_preemptible_max`."""

    allocated: Tally = {}
    leaving: Tally = {}
    """The part of `allocated` that is stopping."""
    pending: Tally = {}
    committed: Tally = {}
    """The minimums of jobs that are admitted and not yet placed."""
    held: Tally = {}
    claimed: Tally = {}
    """The part of `held` that evictions are freeing."""
    claimed_under_caps: dict[str | None, Tally] = {}
    """`claimed`, by the keys of `under_caps`."""
    by_account: dict[str, Tally] = {}
    """Kept only under a `user_max`."""
    non_preemptible: Tally = {}
    by_priority: dict[int, Tally] = {}
    """Allocated and committed, of this queue's own jobs."""
    under_caps: dict[str | None, dict[int, Tally]] = {}
    """Allocated and committed, by priority: of each account, and (None) what is non-preemptible.
    Kept only under the matching cap."""
    open_jobs: int = 0
    """This queue's own jobs that have not finished."""

    @property
    def is_limited(self) -> bool:
        """Whether it, or a queue above it, sets any maximum."""
        return any(queue.has_caps or queue.spec.max.units for queue in self.lineage())

    def lineage(self) -> Iterator["Queue"]:
        """This queue, then each one above it."""
        queue: Queue | None = self
        while queue:
            yield queue
            queue = queue.parent

    def charge(self, job: Job, units: Tally, sign: int, leaving: bool = False) -> None:
        _add_under(self.by_priority, job.priority, units, sign)
        queue: Queue | None = self
        while queue:
            add(queue.allocated, units, sign)
            if leaving:
                add(queue.leaving, units, sign)
            if not job.spec.preemptible:
                add(queue.non_preemptible, units, sign)
            if queue.has_caps:
                queue._count_under_caps(job, units, sign)
                if queue.spec.user_max.units:
                    _add_under(queue.by_account, job.account, units, sign)
            queue = queue.parent

    def commit(self, job: Job, units: Tally, sign: int) -> None:
        _add_under(self.by_priority, job.priority, units, sign)
        queue: Queue | None = self
        while queue:
            add(queue.committed, units, sign)
            if queue.has_caps:
                queue._count_under_caps(job, units, sign)
            queue = queue.parent

    def hold(self, job: Job, units: Tally, sign: int, claim: bool) -> None:
        for queue in self.lineage():
            add(queue.held, units, sign)
            if claim:
                add(queue.claimed, units, sign)
                for key in queue.caps_on(job):
                    _add_under(queue.claimed_under_caps, key, units, sign)

    def caps_on(self, job: Job) -> Iterator[str | None]:
        """The keys of `under_caps` that the job counts under."""
        if self.spec.user_max.units:
            yield job.account
        if self.spec.non_preemptible_max.units and not job.spec.preemptible:
            yield None

    def _count_under_caps(self, job: Job, units: Tally, sign: int) -> None:
        for key in self.caps_on(job):
            levels = self.under_caps.setdefault(key, {})
            _add_under(levels, job.priority, units, sign)
            if not levels:
                del self.under_caps[key]


def copy_queues(queues: dict[str, Queue]) -> dict[str, Queue]:
    """A tree that can be charged without touching the books."""
    copies: dict[str, Queue] = {}
    for path, queue in queues.items():
        parent = copies[queue.parent.path] if queue.parent else None
        copies[path] = Queue(
            path,
            queue.spec,
            queue.guarantee,
            parent,
            has_caps=queue.has_caps,
            allocated=queue.allocated.copy(),
            leaving=queue.leaving.copy(),
            committed=queue.committed.copy(),
            held=queue.held.copy(),
            claimed=queue.claimed.copy(),
            claimed_under_caps=_copy(queue.claimed_under_caps),
            by_account=_copy(queue.by_account),
            non_preemptible=queue.non_preemptible.copy(),
            by_priority=_copy(queue.by_priority),
            under_caps={key: _copy(levels) for key, levels in queue.under_caps.items()},
        )
        if parent:
            parent.children.append(copies[path])
    return copies


def build_queues(config: Config) -> dict[str, Queue]:
    """Empty queues by path, parents first."""
    specs = dict(config.walk())
    specs.setdefault(DEFAULT_QUEUE, QueueConfig(DEFAULT_QUEUE))
    queues: dict[str, Queue] = {}
    for path, spec in specs.items():
        parent = queues.get(path.rpartition(".")[0])
        has_caps = bool(spec.user_max or spec.non_preemptible_max)
        queues[path] = Queue(path, spec, spec.promised(), parent, has_caps=has_caps)
        if parent:
            parent.children.append(queues[path])
    return queues


def keeps_totals(before: dict[str, Queue], after: dict[str, Queue], dropped: set[str]) -> bool:
    """Whether a new tree counts its work as the old one did, so that none need be counted anew."""

    def counted(queue: Queue) -> tuple[bool, bool]:
        return bool(queue.spec.user_max), bool(queue.spec.non_preemptible_max)

    return (
        all(counted(before[path]) == counted(after[path]) for path in before.keys() & after.keys())
        and not any(
            before[p].allocated or before[p].open_jobs for p in before.keys() - after.keys()
        )
        and dropped.isdisjoint(after.keys() - before.keys())
    )


def carry_totals(before: dict[str, Queue], after: dict[str, Queue]) -> None:
    fields = Queue.__struct_fields__
    for path in before.keys() & after.keys():
        for name in fields[fields.index("allocated") :]:
            setattr(after[path], name, getattr(before[path], name))


def default_time_limit(queue: Queue) -> float:
    """The nearest default, cut to the strictest longest limit."""
    specs = [member.spec for member in queue.lineage()]
    nearest = next((spec.default_time_limit for spec in specs if spec.default_time_limit), None)
    return min(nearest or float("inf"), longest_time_limit(queue))


def longest_time_limit(queue: Queue) -> float:
    return min(member.spec.max_time_limit or float("inf") for member in queue.lineage())


def _copy(tallies: dict[Any, Tally]) -> dict[Any, Tally]:
    return {key: tally.copy() for key, tally in tallies.items()} if tallies else {}


def _add_under(tallies: dict[Any, Tally], key: object, amounts: Tally, sign: int) -> None:
    tally = tallies.setdefault(key, {})
    add(tally, amounts, sign)
    if not tally:
        del tallies[key]
