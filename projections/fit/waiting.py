"""Which of a job's tasks may be placed, and whose holds they may use."""

from collections.abc import Iterable

from allotd.projections.state.jobs import Job

FREE_REMATCHES = 1
REMATCH_PAUSE_SECONDS = 300


def is_broken_gang(job: Job) -> bool:
    return job.launched and job.is_gang and job.below_minimum


def asks(job: Job) -> list[str | None]:
    """The groups of which it could place one task, or `[None]` for its whole gang."""
    counts = job.counts
    if not job.waiting or job.held or job.blockers or job.failed_dependency:
        return []
    if counts["failed"] > job.failures_answered or (counts["lost"] and job.spec.on_lost == "fail"):
        return []
    if job.disruptions.exhausted:
        return []
    if job.total == 1:
        return [*job.groups]
    named, others = job.shortfall()
    if job.is_gang and (named or others):
        return [] if job.launched or counts["leaving"] else [None]
    return [name for name in named or job.groups if job.groups[name].waiting]


def yielding_to(job: Job, reservers: Iterable[Job]) -> list[Job]:
    """The jobs whose reservation this one may use: lower priorities in its own queue."""
    return [each for each in reservers if each.queue == job.queue and each.priority < job.priority]


def has_reservation(job: Job) -> bool:
    return job.hold is not None and not job.hold.claim and job.status != "pending"


def may_evict_from(job: Job) -> float:
    """Guarantees on different resources can let jobs evict each other in a ring.

    So a job that keeps losing its room to evicted jobs waits ever longer before it evicts again.
    """
    if job.eviction is None or job.rematches <= FREE_REMATCHES:
        return 0
    doublings = min(job.rematches - FREE_REMATCHES - 1, 30)
    return job.eviction.time + REMATCH_PAUSE_SECONDS * 2.0**doublings
