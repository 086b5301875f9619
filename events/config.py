"""The scheduler's config, which lives in the log as `config.changed`."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from allotd.events import hostlists, limits, pins
from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.data import Command, Count, Name, Priority, Strict
from allotd.events.decisions import SharingRule
from allotd.events.errors import Invalid
from allotd.events.quantities import (
    FEW_BYTES,
    KUBERNETES_NAMES,
    NOTHING,
    Resources,
    describe,
    to_units,
)
from allotd.events.times import Duration
from allotd.events.users import GROUP

ActionName = Literal["enqueue", "allocate", "preempt", "reclaim", "backfill", "consolidate"]
PolicyName = Literal["lookahead", "binpack", "spread"]

CLUSTER = "cluster"
_POOL_NAME = re.compile(r"[\w.:-]{1,64}")
_QUEUE_NAME = re.compile(r"[\w:#/@-]{1,64}")
# Each level of queues is an object in an array, below the event, its data and a resource map.
_QUEUE_LEVELS = (limits.NESTING - 3) // 2


Hours = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Budget(Strict, frozen=True):
    """What a queue may use in each calendar period, by UTC, or else once and for all."""

    gpu_hours: Hours | None = None
    cpu_hours: Hours | None = None
    per: Literal["month", "quarter", "year"] | None = None

    @property
    def hours(self) -> dict[str, float]:
        named = {"gpu": self.gpu_hours, "cpu": self.cpu_hours}
        return {name: hours for name, hours in named.items() if hours is not None}


class DefaultMemory(Strict, frozen=True):
    """So much for each core, and so much more for each GPU."""

    cpu: str | int = 0
    gpu: str | int = 0

    def for_task(self, resources: Resources) -> int:
        each = {"cpu": to_units("memory", self.cpu), "gpu": to_units("memory", self.gpu)}
        return sum(size * resources.get(name, 0) for name, size in each.items()) // 1000


class PoolConfig(Strict, frozen=True):
    """Hardware with a name. It has these nodes, and any with the label `partition.NAME=true`.

    A job that names no pool is given the `default` one, if there is one.
    """

    name: Name
    selector: dict[Name, str | tuple[str, ...]] | None = None
    nodes: tuple[Name, ...] | None = None
    dedicated: bool = False
    queues: tuple[str, ...] | None = None
    max_time_limit: Duration | None = None
    default_time_limit: Duration | None = None
    default: bool = False

    def is_open_to(self, queue: str) -> bool:
        return self.queues is None or any(is_within(queue, each) for each in self.queues)


class Provider(Strict, frozen=True):
    """An OpenID provider, and the claims that give someone's Unix user and groups."""

    issuer: str
    client_id: Name
    user_claim: Name
    groups_claim: Name | None = None
    scopes: tuple[Name, ...] = ("openid", "profile")


class QueueConfig(Strict, frozen=True):
    """One queue. Its limits also bind the queues below it.

    `members` are as `submitters`, but for this queue alone. `default_for` lists those whose jobs go
    here if they name no queue. With `managed_by`, it and all below it are that cluster's objects.
    """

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
    budget: Budget | None = None
    default_memory: DefaultMemory | None = None
    user_max_waiting: Count | None = None
    idle_timeout: Duration | None = None
    members: tuple[Name, ...] | None = None
    default_for: tuple[Name, ...] = ()
    managed_by: Name | None = None

    @property
    def listed(self) -> tuple[str, ...] | None:
        return self.members if self.submitters is None else self.submitters

    def with_usual_names(self) -> "QueueConfig":
        """With allotd's name for each resource that Kubernetes calls otherwise."""

        def renamed(given: Resources) -> Resources:
            units = {KUBERNETES_NAMES.get(name, name): each for name, each in given.items()}
            if len(units) < len(given):
                twice = min(n for n in given if KUBERNETES_NAMES.get(n) in given)
                raise Invalid(f"queue {self.name[:80]}: {twice} is named twice, in two ways")
            return Resources(units)

        limited = "guarantee", "max", "user_max", "non_preemptible_max"
        return replace(
            self,
            **{field: renamed(getattr(self, field)) for field in limited},
            users=self.users and {user: renamed(most) for user, most in self.users.items()},
            queues=tuple(queue.with_usual_names() for queue in self.queues),
        )

    def promised(self) -> dict[str, int]:
        """The guarantee, where a resource left out is the sum of the children's."""
        return {**self.promised_below(), **self.guarantee}

    def promised_below(self) -> Counter[str]:
        return sum((Counter(child.promised()) for child in self.queues), Counter())


class Config(Command, frozen=True):
    """The whole config. A key left out takes its default, except that `queues_from` and the queues
    of those clusters stay.
    """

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
    evict_for: tuple[SharingRule, ...] = ("guarantee",)
    half_life: Duration = Duration(7 * 86_400)
    pools: Annotated[tuple[PoolConfig, ...], msgspec.Meta(max_length=limits.POOLS)] = ()
    groups: dict[Name, tuple[Name, ...]] | None = None
    admins: tuple[Name, ...] = ()
    oidc: Provider | None = None
    queues_from: tuple[Name, ...] | None = None

    def with_usual_names(self) -> "Config":
        renamed = replace(self, queues=tuple(queue.with_usual_names() for queue in self.queues))
        return self if renamed == self else renamed

    @property
    def unmanaged(self) -> "Config":
        """What is left without all that clusters' objects bring."""
        own = tuple(queue for queue in self.queues if not queue.managed_by)
        return replace(self, queues=own, queues_from=None)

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
        if not 1 <= self.half_life < math.inf:
            raise Invalid("`half_life` must be at least 1s, and not never")
        _check_queues(self.queues, [])
        _check_pools(self.pools, {DEFAULT_QUEUE, *(path for path, _ in self.walk())})
        for name, members in (self.groups or {}).items():
            if name.startswith(GROUP) or any(each.startswith(GROUP) for each in members):
                raise Invalid(f"the group {name}: under `groups`, names have no {GROUP}")
        if "*" in self.admins:
            raise Invalid("`admins` takes users and @groups, and not *")
        if self.oidc:
            _check_provider(self.oidc)


def is_within(queue: str, ancestor: str) -> bool:
    """Whether a queue is the ancestor or lies below it, by their paths."""
    return f"{queue}.".startswith(f"{ancestor}.")


def _check_pools(pools: tuple[PoolConfig, ...], queues: set[str]) -> None:
    names, listed = Counter(pool.name for pool in pools), 0
    if sum(pool.default for pool in pools) > 1:
        raise Invalid("only one pool can be the `default`")
    for pool in pools:
        what = f"pool {pool.name[:80]}"
        if not _POOL_NAME.fullmatch(pool.name):
            raise Invalid(f"{what!r}: a `name` is 1 to 64 letters, digits and _ - . :")
        if names[pool.name] > 1:
            raise Invalid(f"{what} is defined twice")
        if pool.selector is not None and pool.nodes is not None:
            raise Invalid(f"{what} takes a `selector` or `nodes`, and not both")
        if 0.0 in (pool.max_time_limit, pool.default_time_limit):
            raise Invalid(f"{what}: a time limit must be longer than 0")
        if unknown := set(pool.queues or ()) - queues:
            raise Invalid(f"{what}: `queues` names the unknown queue {min(unknown)[:80]!r}")
        for hosts in pool.nodes or ():
            if (listed := listed + len(hostlists.expand(hosts))) > limits.POOL_NODES:
                raise Invalid(f"the `nodes` of all pools name over {limits.POOL_NODES} nodes")


def _check_provider(provider: Provider) -> None:
    """Whoever could answer for the provider could be anyone."""
    if not pins.is_private(provider.issuer):
        raise Invalid(f"`oidc.issuer` must be an https URL, not {provider.issuer[:200]!r}")
    if "openid" not in provider.scopes:
        raise Invalid("`oidc.scopes` must have openid")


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
        if above and queue.managed_by:
            raise Invalid(f"queue {path}: only a queue at the top can be `managed_by` a cluster")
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
    if queue.submitters is not None and queue.members is not None:
        yield "it takes `submitters` or `members`, and not both"
    if queue.idle_timeout == 0.0:
        yield "its `idle_timeout` must be longer than 0"
    if queue.budget and not queue.budget.hours:
        yield "its `budget` needs `gpu_hours` or `cpu_hours`"
    for size in msgspec.structs.astuple(queue.default_memory or DefaultMemory()):
        if 0 < to_units("memory", size) < FEW_BYTES:
            yield f"its `default_memory` of {size} is in bytes; write a unit, as in 2Gi"
    for member in lineage:
        whose = "its" if member is queue else f"{member.name}'s"
        yield from over("its guarantee", queue.promised(), f"{whose} max", member.max)
        yield from over("its max", queue.max.units, f"{whose} max", member.max)
        longest = member.max_time_limit
        if longest and (queue.default_time_limit or 0) > longest:
            yield f"its default_time_limit is over {whose} max_time_limit"
