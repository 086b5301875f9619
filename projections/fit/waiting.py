"""Which of a job's tasks may be placed, and whose holds they may use."""

from collections.abc import Iterable

from allotd.projections.jobs import Job


def is_broken_gang(job: Job) -> bool:
    return job.launched and job.is_gang and job.below_minimum


def asks(job: Job) -> list[str | None]:
    """The groups of which it could place one task, or `[None]` for its whole gang."""
    counts = job.counts
    if not job.waiting or job.held or job.blockers or job.failed_dependency:
        return []
    if counts["failed"] > job.failures_answered or (counts["lost"] and job.spec.on_lost == "fail"):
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
