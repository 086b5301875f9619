"""The tree of queues, and what is charged to each."""

from collections.abc import Iterator

from msgspec import Struct

from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.config import Config, QueueConfig
from allotd.projections.tally import Tally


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
