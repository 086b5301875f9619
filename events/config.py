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
    """Hardware with a name. It has these nodes, and any with the label `partition.NAME=true`."""

    name: Name
    """What a job gives as its `pool`."""
    selector: dict[Name, str | tuple[str, ...]] | None = None
    """The labels of its nodes."""
    nodes: tuple[Name, ...] | None = None
    """Or their names, such as `g[12-13]`."""
    dedicated: bool = False
    """It takes no other job, so a debug pool needs no eviction."""
    queues: tuple[str, ...] | None = None
    """The only queues that may use it."""
    max_time_limit: Duration | None = None
    """The longest limit of a job that names it."""
    default_time_limit: Duration | None = None
    """The limit of one that gives none."""
    default: bool = False
    """It is named for the jobs that name no pool."""

    def is_open_to(self, queue: str) -> bool:
        return self.queues is None or any(is_within(queue, each) for each in self.queues)


class Provider(Strict, frozen=True):
    """An OpenID provider, and the claims that give someone's Unix user and groups."""

    issuer: str
    """Who must have signed an ID token."""
    client_id: Name
    """The token's audience."""
    user_claim: Name
    """The claim that gives the Unix user. Choose one that people can't set. The first subject to
    sign in under a name keeps it.
    """
    groups_claim: Name | None = None
    """The claim that lists their groups."""
    scopes: tuple[Name, ...] = ("openid", "profile")
    """What to ask for."""


class QueueConfig(Strict, frozen=True):
    """One queue. Its limits also bind the queues below it."""

    name: str
    """The last part of its dotted path."""
    weight: Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)] = 1
    """Its part of what its siblings compete for. It is never a cap, as idle room is always lent."""
    guarantee: Resources = NOTHING
    """What it can take back from borrowers. For a resource left out, the sum of its children's."""
    max: Resources = NOTHING
    """The most that it uses."""
    user_max: Resources = NOTHING
    """The most that one user uses in it."""
    non_preemptible_max: Resources = NOTHING
    """The most for jobs with `preemptible: false`. By default, what is not guaranteed to other
    queues.
    """
    submitters: tuple[Name, ...] | None = None
    """The users, `@groups` and names of tokens that may submit to it."""
    max_priority: Priority | None = None
    """The highest priority that a submitter may ask for, which then counts against other users too.
    """
    default_time_limit: Duration | None = None
    """The limit of a job that gives none."""
    max_time_limit: Duration | None = None
    """The longest that one may give."""
    queues: tuple["QueueConfig", ...] = ()
    """The queues below it."""
    users: dict[Name, Resources] | None = None
    """A `user_max` for each named user, which overrides only the resources that it names."""
    user_max_jobs: Count | None = None
    """The most jobs that one user runs at once. Nothing is evicted to get under it."""
    max_grace: Duration | None = None
    """The longest `grace`, by default 1h, so that evictions end."""
    namespaces: tuple[Name, ...] | None = None
    """The Kubernetes namespaces whose pods may use it."""
    budget: Budget | None = None
    """`{gpu_hours?, cpu_hours?, per?}` is what it may use."""
    default_memory: DefaultMemory | None = None
    """For a task that names none, so much for each core and GPU: `{cpu: 2Gi, gpu: 32Gi}`."""
    user_max_waiting: Count | None = None
    """The most tasks that one user has waiting. More are refused."""
    idle_timeout: Duration | None = None
    """When idle GPUs are taken back."""
    members: tuple[Name, ...] | None = None
    """As `submitters`, but for this queue alone."""
    default_for: tuple[Name, ...] = ()
    """Those whose jobs go here if they name no queue."""
    managed_by: Name | None = None
    """The cluster whose `Queue` objects it and all below it are."""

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
    """Replaces the whole config. Its subject is `cluster`."""

    TYPE = "config.changed"
    ABOUT = CLUSTER

    actions: tuple[ActionName, ...] = ("enqueue", "allocate", "preempt", "reclaim", "backfill")
    """The scheduler's steps: any subset, in any order. `consolidate` is the other."""
    placement: PolicyName = "lookahead"
    """Or `binpack`, or `spread`."""
    preemption_delay: Duration = Duration(30)
    """How long a job waits before it may evict."""
    reserve_after: Duration = Duration(300)
    """The least that a job waits before nodes are reserved for it."""
    node_timeout: Duration = Duration(60)
    """How long a node may be silent."""
    retry_backoff: Duration = Duration(1)
    """The pause after a failure. It doubles each time, up to 5m."""
    retention: Duration = Duration(86_400)
    """How long finished work and removed nodes stay in memory."""
    queues: tuple[QueueConfig, ...] = ()
    """The queues at the top. `default` always exists."""
    topology: Annotated[tuple[Name, ...], msgspec.Meta(max_length=limits.TOPOLOGY_LEVELS)] = ()
    """Node labels, widest first, which keep gangs close."""
    evict_for: tuple[SharingRule, ...] = ("guarantee",)
    """Any of `guarantee`, `priority` and `fair_share`."""
    half_life: Duration = Duration(7 * 86_400)
    """How fast past use fades."""
    pools: Annotated[tuple[PoolConfig, ...], msgspec.Meta(max_length=limits.POOLS)] = ()
    """Hardware with a name."""
    groups: dict[Name, tuple[Name, ...]] | None = None
    """Maps a group's name to its users."""
    admins: tuple[Name, ...] = ()
    """The users and `@groups` who have an admin's rights."""
    oidc: Provider | None = None
    """The OpenID provider."""
    queues_from: tuple[Name, ...] | None = None
    """The Kubernetes clusters whose `Queue` objects count. If it is left out, it and their queues
    stay.
    """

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
