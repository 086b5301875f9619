"""Which of its fields a job can still change, given how far it has come."""

from collections.abc import Callable

from allotd.events.commands import JobSubmitted, JobUpdated
from allotd.events.errors import Unprocessable
from allotd.projections.folds.updates import DEPENDENCIES, SHAPE
from allotd.projections.state.cluster import State
from allotd.projections.state.dependencies import task_named

_WHILE_NONE_RUNS = {*SHAPE, *DEPENDENCIES, "queue", "pool", "on_lost"}


def check(
    state: State, id: str, before: JobSubmitted, change: JobUpdated, *, is_placed: bool
) -> None:
    """The job `is_placed` if a decision ahead in the commit places it."""
    job, after = state.jobs.get(id), change.applied_to(before)
    is_running = is_placed or (job and (job.active or job.counts["lost"]))
    if is_running and (late := change.revisions.keys() & _WHILE_NONE_RUNS):
        raise Unprocessable(f"job {id} has a task on a node, so its `{min(late)}` can't change")
    if id in state.attempts and after.queue != before.queue:
        raise Unprocessable(f"job {id} has been charged to queue {before.queue}, and stays there")
    is_bound = id in state.attempts or "continue" in (before.on_failure, after.on_failure)
    is_bound |= bool(job and any(group.cancelled for group in job.groups.values()))
    if is_bound and _tasks_of(after) != _tasks_of(before):
        raise Unprocessable(f"job {id} is an array or has run, so it keeps its groups and indices")
    if after.attachments() != before.attachments():
        raise Unprocessable("a job keeps its attachments")


def _tasks_of(spec: JobSubmitted) -> object:
    return spec.task_names(), [task.all_indices for task in spec.tasks]


def refuse_cycle(
    state: State, id: str, spec: JobSubmitted, spec_of: Callable[[str], JobSubmitted | None]
) -> None:
    """`spec_of` knows the jobs that are ahead in the commit too."""
    seen, specs = set[str](), [spec]
    while specs:
        spec = specs.pop()
        for name in (*(other for _, other in spec.dependencies()), *spec.after_each):
            other = name if spec_of(name) else (task_named(name) or (name,))[0]
            if other == id:
                raise Unprocessable(f"job {id} would wait for itself")
            job = state.jobs.get(other)
            may_wait = not (job and job.outcome) or job.failed_dependency
            if other not in seen and may_wait and (found := spec_of(other)):
                seen.add(other)
                specs.append(found)
