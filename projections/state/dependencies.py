"""Jobs that wait for other jobs, or for single tasks of arrays."""

import re
from collections.abc import Iterable
from typing import Protocol

from allotd.events.commands import Dependency
from allotd.events.decisions import JobOutcome
from allotd.events.indices import Indices, Subset
from allotd.events.record import Archived
from allotd.projections.editions import Since
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Group, Job


class Jobs(Protocol):
    """What dependencies need of the state, which in turn calls them."""

    edition: int
    jobs: dict[str, Job]
    allocations: dict[str, Allocation]
    dependants: dict[str, list[str]]

    def recompute_job(self, job: Job) -> None: ...

    def recompute_group(self, job: Job, group: Group) -> None: ...


_KINDS: tuple[Dependency, ...] = ("after", "after_any", "after_failed", "after_started")
_TASK = re.compile(r"(.+)\[(0|[1-9][0-9]{0,9})\]")
_OUTCOMES: dict[str, JobOutcome] = {"succeeded": "succeeded", "given_up": "failed"}


def task_named(id: str) -> tuple[str, int] | None:
    """The array and the index, from such as `sweep[3]`."""
    return (match[1], int(match[2])) if (match := _TASK.fullmatch(id)) else None


def wait_for_all(state: Jobs, job: Job) -> None:
    """Make the job wait for what its spec names. The caller must recompute it."""
    for kind, id in job.spec.dependencies():
        wait_for(state, job, kind, id, job.submission.archived)
    if job.spec.after_each:
        wait_for_each(state, job, ~job.group(None).cancelled)


def wait_for(state: Jobs, job: Job, kind: Dependency, id: str, archive: Archived | None) -> None:
    if depend(state, job, kind, id, archive):
        state.dependants.setdefault(id, []).append(job.id)
        if id not in state.jobs and (task := task_named(id)) and task[0] in state.jobs:
            state.jobs[task[0]].awaited[task[1]] = None


def depend(state: Jobs, job: Job, kind: Dependency, id: str, archive: Archived | None) -> bool:
    """Returns whether the job must wait for the other."""
    if other := state.jobs.get(id):
        outcome, started = other.outcome, other.has_started
        # Earlier editions let a job succeed without its cancelled tasks.
        is_partial = outcome == "succeeded" and other.lacks_tasks
        if is_partial and state.edition >= Since.SUCCESS_NEEDS_EVERY_TASK:
            outcome = "cancelled"
    elif (
        not (archive and id in archive.jobs) and (task := task_named(id)) and task[0] in state.jobs
    ):
        outcome, started = _task_outcome(state, state.jobs[task[0]], task[1])
    else:
        outcome = archive.jobs.get(id) if archive else None
        started = bool(archive and outcome and id not in archive.unstarted)
    if outcome:
        if not _is_met(kind, outcome, started):
            job.failed_dependency = kind, id
    elif not (started and kind == "after_started"):
        job.blockers[kind, id] = None
    return (kind, id) in job.blockers


def wait_for_each(state: Jobs, job: Job, tasks: Subset) -> None:
    """Block these tasks until their counterparts under `after_each` have succeeded."""
    group = job.group(None)
    for id in job.spec.after_each:
        if other := state.jobs.get(id):
            other.followers[job.id] = None
            group.block(id, tasks | group.blocks.get(id, tasks))
            _follow(state, other, job, other.group(None).latest)
        else:
            group.cancel(tasks)
    tasks_changed(state, job, ())


def job_ended(state: Jobs, job: Job) -> None:
    _release(state, job.id, job.outcome, job.has_started)
    if job.awaited or job.followers:
        tasks_changed(state, job, ())


def job_started(state: Jobs, job: Job) -> None:
    _release(state, job.id, None, started=True)


def tasks_changed(state: Jobs, job: Job, indices: Iterable[int]) -> None:
    """Pass on the ends of these tasks or, without any, what is cancelled.

    A cancellation travels down a chain of any length, so this does not recurse.
    """
    work = [(job, list(indices))]
    while work:
        array, changed = work.pop()
        for index in [each for each in changed or array.awaited if each in array.awaited]:
            outcome, started = _task_outcome(state, array, index)
            _release(state, f"{array.id}[{index}]", outcome, started)
            if outcome:
                del array.awaited[index]
        for follower in filter(None, map(state.jobs.get, array.followers)):
            if _follow(state, array, follower, changed, whole=not changed):
                work.append((follower, []))


def _follow(
    state: Jobs, array: Job, follower: Job, indices: Iterable[int], *, whole: bool = True
) -> bool:
    """Returns whether any of the follower's tasks was cancelled.

    A task that has no counterpart waits for the whole array.
    """
    group = follower.group(None)
    if follower.outcome or not (unmet := group.blocks.get(array.id)):
        return False
    outcomes = {index: _task_outcome(state, array, index)[0] for index in indices}
    met = group.indices.subset(Indices.of(i for i in outcomes if outcomes[i] == "succeeded"))
    over = group.indices.subset(Indices.of(filter(outcomes.get, outcomes)))
    if whole and array.outcome:
        met, over = unmet if array.outcome == "succeeded" else met, unmet
    elif whole:
        over |= group.indices.subset(array.group(None).cancelled.indices)
    if not unmet & over:
        return False
    group.block(array.id, unmet - over)
    group.cancel(doomed := (unmet & over) - met)
    state.recompute_group(follower, group)
    state.recompute_job(follower)
    return bool(doomed)


def _task_outcome(state: Jobs, array: Job, index: int) -> tuple[JobOutcome | None, bool]:
    """Its outcome, if it has one, and whether it has started."""
    group = array.group(None)
    attempt = state.allocations.get(group.latest.get(index, ""))
    outcome = _OUTCOMES.get(attempt.attempt_state) if attempt else None
    if outcome is None and (array.outcome or index in group.cancelled):
        outcome = "cancelled"
    return outcome, bool(attempt and attempt.attempt_state != "starting")


def _release(state: Jobs, id: str, outcome: JobOutcome | None, started: bool) -> None:
    """Without an `outcome`, only the jobs that wait for its start go on."""
    kinds = _KINDS if outcome else _KINDS[-1:] if started else ()
    for waiting in state.dependants.pop(id, ()) if outcome else state.dependants.get(id, ()):
        if dependant := state.jobs.get(waiting):
            keys = [(kind, id) for kind in kinds if (kind, id) in dependant.blockers]
            for key in keys:
                del dependant.blockers[key]
                if outcome and not _is_met(key[0], outcome, started):
                    dependant.failed_dependency = dependant.failed_dependency or key
            if keys:
                state.recompute_job(dependant)


def _is_met(kind: Dependency, outcome: JobOutcome, started: bool) -> bool:
    return {
        "after": outcome == "succeeded",
        "after_any": True,
        "after_failed": outcome == "failed",
        "after_started": started,
    }[kind]
