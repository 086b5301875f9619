"""The scheduler's config, which lives in the log as `config.changed`."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from allotd.events import limits
from allotd.events.data import Command, Count, Name, Priority, Strict
from allotd.events.decisions import EvictionRule
from allotd.events.errors import Invalid
from allotd.events.quantities import NOTHING, Resources, describe
from allotd.events.times import Duration

ActionName = Literal["enqueue", "allocate", "preempt", "reclaim", "backfill", "consolidate"]
PolicyName = Literal["lookahead", "binpack", "spread"]

CLUSTER = "cluster"
_QUEUE_NAME = re.compile(r"[\w:#/@-]{1,64}")
# Each level of queues is an object in an array, below the event, its data and a resource map.
_QUEUE_LEVELS = (limits.NESTING - 3) // 2


class QueueConfig(Strict, frozen=True):
    """One queue. Its limits also bind the queues below it."""

    name: str
    weight: Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)] = 1
    guarantee: Resources = NOTHING
    max: Resources = NOTHING
    user_max: Resources = NOTHING
    non_preemptible_max: Resources = NOTHING
    submitters: tuple[Name, ...] | None = None
    max_priority: Priority | None = None
    default_time_limit: Duration | None = None
    max_time_limit: Duration | None = None
    queues: tuple["QueueConfig", ...] = ()
    users: dict[Name, Resources] | None = None
    user_max_jobs: Count | None = None
    max_grace: Duration | None = None
    namespaces: tuple[Name, ...] | None = None

    def promised(self) -> dict[str, int]:
        """The guarantee, where a resource left out is the sum of the children's."""
        return {**self.promised_below(), **self.guarantee}

    def promised_below(self) -> Counter[str]:
        return sum((Counter(child.promised()) for child in self.queues), Counter())


class Config(Command, frozen=True):
    """The whole config. A key left out takes its default."""

    TYPE = "config.changed"
    ABOUT = CLUSTER

    actions: tuple[ActionName, ...] = ("enqueue", "allocate", "preempt", "reclaim", "backfill")
    placement: PolicyName = "lookahead"
    preemption_delay: Duration = Duration(30)
    reserve_after: Duration = Duration(300)
    node_timeout: Duration = Duration(60)
    retry_backoff: Duration = Duration(1)
    retention: Duration = Duration(86_400)
    queues: tuple[QueueConfig, ...] = ()
    topology: Annotated[tuple[Name, ...], msgspec.Meta(max_length=limits.TOPOLOGY_LEVELS)] = ()
    evict_for: tuple[EvictionRule, ...] = ("guarantee",)

    def walk(self) -> Iterator[tuple[str, QueueConfig]]:
        """Every configured queue with its dotted path, parents first."""
        return _walk(self.queues, "")

    def check(self) -> None:
        if len(set(self.actions)) < len(self.actions):
            raise Invalid("`actions` names an action twice")
        if len(set(self.evict_for)) < len(self.evict_for):
            raise Invalid("`evict_for` names a rule twice")
        if len(set(self.topology)) < len(self.topology):
            raise Invalid("`topology` names a label twice")
        if self.node_timeout == 0.0:
            raise Invalid("`node_timeout` must be longer than 0")
        _check_queues(self.queues, [])


def _walk(queues: tuple[QueueConfig, ...], prefix: str) -> Iterator[tuple[str, QueueConfig]]:
    for queue in queues:
        yield prefix + queue.name, queue
        yield from _walk(queue.queues, f"{prefix}{queue.name}.")


def _check_queues(queues: tuple[QueueConfig, ...], above: list[QueueConfig]) -> None:
    seen = set()
    for queue in queues:
        lineage = [*above, queue]
        path = ".".join(member.name[:80] for member in lineage)
        if len(lineage) > _QUEUE_LEVELS:
            raise Invalid(f"queue {path}: nesting is deeper than the limit of {limits.NESTING}")
        if not _QUEUE_NAME.fullmatch(queue.name):
            raise Invalid(f"queue {path!r}: a `name` is 1 to 64 letters, digits and _ - : # / @")
        if queue.name in seen:
            raise Invalid(f"queue {path} is defined twice")
        seen.add(queue.name)
        _check_queues(queue.queues, lineage)
        for contradiction in _contradictions(queue, lineage):
            raise Invalid(f"queue {path}: {contradiction}")


def _contradictions(queue: QueueConfig, lineage: list[QueueConfig]) -> Iterator[str]:
    def over(what: str, amounts: dict[str, int], limit: str, bound: Resources) -> Iterator[str]:
        for name, most in bound.items():
            if (amount := amounts.get(name, 0)) > most:
                yield f"{what} ({describe(name, amount)}) is over {limit} ({describe(name, most)})"

    below = queue.promised_below()
    yield from over("the sum of its children's guarantees", below, "its guarantee", queue.guarantee)
    if 0.0 in (queue.default_time_limit, queue.max_time_limit):
        yield "a time limit must be longer than 0"
    for member in lineage:
        whose = "its" if member is queue else f"{member.name}'s"
        yield from over("its guarantee", queue.promised(), f"{whose} max", member.max)
        yield from over("its max", queue.max.units, f"{whose} max", member.max)
        longest = member.max_time_limit
        if longest and (queue.default_time_limit or 0) > longest:
            yield f"its default_time_limit is over {whose} max_time_limit"
