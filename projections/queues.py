"""The tree of queues, and what is charged to each."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.config import Config, QueueConfig
from allotd.projections.jobs import Job
from allotd.projections.tally import Tally, add


class Queue(Struct, eq=False):
    """Totals include the queues below, unless they say otherwise."""

    path: str
    spec: QueueConfig
    guarantee: dict[str, int]
    parent: "Queue | None" = None
    children: list["Queue"] = []

    allocated: Tally = {}
    leaving: Tally = {}
    """The part of `allocated` that is stopping."""
    pending: Tally = {}
    committed: Tally = {}
    """The minimums of jobs that are admitted and not yet placed."""
    held: Tally = {}
    claimed: Tally = {}
    """The part of `held` that evictions are freeing."""
    by_account: dict[str, Tally] = {}
    """Kept only under a `user_max`."""
    non_preemptible: Tally = {}
    by_priority: dict[int, Tally] = {}
    """Allocated and committed, of this queue's own jobs."""
    open_jobs: int = 0
    """This queue's own jobs that have not finished."""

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
            if queue.spec.user_max.units:
                _add_under(queue.by_account, job.account, units, sign)
            queue = queue.parent

    def commit(self, job: Job, units: Tally, sign: int) -> None:
        _add_under(self.by_priority, job.priority, units, sign)
        queue: Queue | None = self
        while queue:
            add(queue.committed, units, sign)
            queue = queue.parent

    def hold(self, units: Tally, sign: int, claim: bool) -> None:
        for queue in self.lineage():
            add(queue.held, units, sign)
            if claim:
                add(queue.claimed, units, sign)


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
            allocated=queue.allocated.copy(),
            leaving=queue.leaving.copy(),
            committed=queue.committed.copy(),
            held=queue.held.copy(),
            claimed=queue.claimed.copy(),
            by_account={key: tally.copy() for key, tally in queue.by_account.items()},
            non_preemptible=queue.non_preemptible.copy(),
            by_priority={key: tally.copy() for key, tally in queue.by_priority.items()},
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
        queues[path] = Queue(path, spec, spec.promised(), parent)
        if parent:
            parent.children.append(queues[path])
    return queues


def default_time_limit(queue: Queue) -> float:
    """The nearest default, cut to the strictest longest limit."""
    specs = [member.spec for member in queue.lineage()]
    nearest = next((spec.default_time_limit for spec in specs if spec.default_time_limit), None)
    return min(nearest or float("inf"), longest_time_limit(queue))


def longest_time_limit(queue: Queue) -> float:
    return min(member.spec.max_time_limit or float("inf") for member in queue.lineage())


def _add_under(tallies: dict[Any, Tally], key: object, amounts: Tally, sign: int) -> None:
    tally = tallies.setdefault(key, {})
    add(tally, amounts, sign)
    if not tally:
        del tallies[key]
