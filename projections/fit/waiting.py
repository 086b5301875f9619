"""What a waiting job may ask for, and whose reservations it may use."""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from allotd.projections.fit.quotas import quota_key
from allotd.projections.fit.task_classes import task_class_of
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.priorities import Priorities

EVICTIONS_WITHOUT_BACKOFF = 1
VAIN_NOMINATIONS_WITHOUT_BACKOFF = 3
EVICTION_BACKOFF_SECONDS = 300


def is_broken_gang(job: Job) -> bool:
    return job.launched and job.is_gang and job.below_minimum and not job.is_spent


def requests_of(job: Job) -> list[str | None]:
    """The groups of which it could place one task, or `[None]` for its whole gang."""
    counts = job.counts
    if not job.waiting or job.held or job.blockers or job.failed_dependency:
        return []
    if job.has_unanswered_failure or job.has_fatal_loss or job.is_evicted_for_good:
        return []
    if job.disruptions.exhausted or not job.may_add:
        return []
    if job.total == 1:
        return [*job.groups]
    named, others = job.shortfall()
    if job.is_gang and (named or others):
        too_many = sum(named.values()) + others > job.may_add
        return [] if job.launched or counts["leaving"] or too_many else [None]
    return [name for name in named or job.groups if job.groups[name].waiting]


class RequestKey(NamedTuple):
    """Requests with equal keys fit in the same places, and have the same rights."""

    tasks: Hashable
    """Their task classes, which hold every constraint."""
    queue: str
    quotas: Hashable
    priorities: Priorities
    account: str
    time_limit: float
    grace: float
    may_evict_from: float
    only_for: Hashable
    """Set for a job that is like no other: it has reserved room, or tasks that it must join."""


def depends_on_peers(job: Job, group: str | None) -> bool:
    """Whether the job's other tasks change where this request can go."""
    if group is None:
        return bool(job.present(job.counts))
    return job.total > 1 and bool(task_class_of(job, job.groups[group]).gang_constraints)


def request_key(state: State, job: Job, group: str | None) -> RequestKey:
    if group is None:
        groups = job.groups.values()
        parts = tuple((task_class_of(job, g), g.task.count, g.task.min_available) for g in groups)
        asked: Hashable = parts, job.minimum
    else:
        asked = task_class_of(job, job.groups[group])
    is_unique = job.reserved or depends_on_peers(job, group)
    return RequestKey(
        asked,
        job.queue,
        quota_key(state.queues.get(job.queue), job),
        job.priorities,
        job.account,
        job.time_limit,
        job.grace,
        may_evict_from(job),
        (job.id, job.reserved and job.reserved.is_nomination) if is_unique else None,
    )


def outranked_by(job: Job, reservers: Iterable[Job]) -> list[Job]:
    """The jobs whose reservation this one may use: lower priorities in its own queue."""
    return [each for each in reservers if each.queue == job.queue and each.priority < job.priority]


def reservers_in(state: State) -> dict[str, Job]:
    """By queue, the admitted job that has a reservation. A queue has one at the most."""
    reserving = state.reserving.values()
    return {job.queue: job for job in reserving if job.reservation and job.status != "pending"}


def may_evict_from(job: Job) -> float:
    """The end of its preemption backoff, which doubles each time an evicted job evicts it.

    Without a backoff, guarantees on different resources can let jobs evict each other in a cycle.
    A job whose evictions keep coming to nothing backs off too.
    """
    if not job.spec.preempts:
        return math.inf
    if job.eviction is None or job.eviction_streak <= EVICTIONS_WITHOUT_BACKOFF:
        count, last = job.vain_nominations
        excess = min(count - VAIN_NOMINATIONS_WITHOUT_BACKOFF, 30)
        return last + min(2.0**excess, EVICTION_BACKOFF_SECONDS) if excess > 0 else 0
    doublings = min(job.eviction_streak - EVICTIONS_WITHOUT_BACKOFF - 1, 30)
    return job.eviction.time + EVICTION_BACKOFF_SECONDS * 2.0**doublings
