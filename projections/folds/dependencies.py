"""Jobs that wait for other jobs."""

from allotd.events.commands import Dependency
from allotd.events.decisions import JobOutcome
from allotd.projections.editions import Since
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job

_KINDS: tuple[Dependency, ...] = ("after", "after_any", "after_failed", "after_started")


def depend(state: State, job: Job, kind: Dependency, id: str) -> bool:
    """Returns whether the job must wait for the other."""
    archive = job.submission.archived
    if other := state.jobs.get(id):
        outcome, started = other.outcome, other.has_started
        # Earlier editions let a job succeed without its cancelled tasks.
        is_partial = outcome == "succeeded" and other.lacks_tasks
        if is_partial and state.edition >= Since.SUCCESS_NEEDS_EVERY_TASK:
            outcome = "cancelled"
    else:
        outcome = archive.jobs.get(id) if archive else None
        started = bool(archive and outcome and id not in archive.unstarted)
    if outcome:
        if not _is_met(kind, outcome, started):
            job.failed_dependency = kind, id
    elif not (started and kind == "after_started"):
        job.blockers[kind, id] = None
    return (kind, id) in job.blockers


def release_dependants(state: State, job: Job, outcome: JobOutcome) -> None:
    for id in state.dependants.pop(job.id, ()):
        if dependant := state.jobs.get(id):
            for key in [(kind, job.id) for kind in _KINDS if (kind, job.id) in dependant.blockers]:
                del dependant.blockers[key]
                if not _is_met(key[0], outcome, job.has_started):
                    dependant.failed_dependency = dependant.failed_dependency or key
            state.recompute_job(dependant)


def _is_met(kind: Dependency, outcome: JobOutcome, started: bool) -> bool:
    return {
        "after": outcome == "succeeded",
        "after_any": True,
        "after_failed": outcome == "failed",
        "after_started": started,
    }[kind]
