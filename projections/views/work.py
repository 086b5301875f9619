"""One user's work: what runs and how busy its GPUs are, what waits, and the budgets that pay."""

import math
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from allotd.events.quantities import GPU, WHOLE_GPU, to_numbers
from allotd.events.times import to_datetime
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import total
from allotd.projections.views import Amounts, BudgetView, Forecast, entities
from allotd.projections.views.queues import budget_view
from allotd.projections.views.summaries import JobRow, job_row

LISTED = 12
_MOST_BUDGETS = 12


class GpuUse(Struct):
    """Of the GPUs that were `measured`, so many were `busy` at the latest measurement.

    `idle` ones have been so for their queue's `idle_timeout`.
    """

    measured: float
    busy: float
    idle: float


class RunningJob(Struct):
    """`due` is when its first task reaches its time limit."""

    job: JobRow
    started: datetime | None
    due: datetime | None
    gpus: GpuUse | None


class WaitingJob(Struct):
    """If it has no `forecast`, `no_forecast` says why."""

    job: JobRow
    forecast: Forecast | None
    no_forecast: str | None


class QueueBudget(Struct):
    queue: str
    budget: BudgetView


class Work(Struct):
    """`running` has the newest of the `running_jobs`, and `waiting` the oldest of the
    `waiting_jobs`. A job with tasks of both kinds is among both.
    """

    user: str
    running_jobs: int
    waiting_jobs: int
    allocated: Amounts
    gpus: GpuUse | None
    running: list[RunningJob]
    waiting: list[WaitingJob]
    budgets: list[QueueBudget]


def work_view(
    state: State, user: str, jobs: list[Job], waiting: list[WaitingJob], now: float
) -> Work:
    """`jobs` are all of the user's, in the order of their submission."""
    running = [job for job in jobs if job.active]
    return Work(
        user,
        len(running),
        sum(job.waits for job in jobs),
        to_numbers(total(job.allocated for job in running)),
        _gpu_use(state, running),
        [_running(state, job) for job in reversed(running[-LISTED:])],
        waiting,
        _budgets(state, user, {job.queue for job in jobs}, now),
    )


def _running(state: State, job: Job) -> RunningJob:
    view = entities.job_view(state, job)
    tasks = [each for each in state.attempts_of(job.id) if each.active]
    first = min(tasks, key=lambda task: task.started)
    due = to_datetime(first.timed_from + view.time_limit) if view.time_limit else None
    return RunningJob(job_row(view, None), to_datetime(first.started), due, _gpu_use(state, [job]))


def _gpu_use(state: State, jobs: Iterable[Job]) -> GpuUse | None:
    measured = busy = idle = 0
    for job in jobs:
        for task in state.attempts[job.id].values() if GPU in job.allocated else ():
            usage = task.measured.data.usage if task.measured else None
            # Usage that names no GPU was not measured there.
            if usage and GPU in usage.units and task.active:
                measured += task.resources.gpu
                busy += min(usage.gpu, task.resources.gpu)
                idle += task.resources.gpu if task.marked_idle < math.inf else 0
    return GpuUse(*(units / WHOLE_GPU for units in (measured, busy, idle))) if measured else None


def _budgets(state: State, user: str, in_use: set[str], now: float) -> list[QueueBudget]:
    """Those of the queues that the user is listed in or uses, or else of all that are open."""
    person, directory = state.users.by_name.get(user), state.directory
    groups = person.last_session.data.groups if person and person.last_session else ()
    names = directory.names_of(user, groups)
    paths = [*directory.queues_of(names), *sorted(in_use & state.queues.keys())]
    paths = paths or [path for path in state.purses if not directory.closed_to(names, path)]
    purses = {each.path: each for path in paths for each in reversed(state.queues[path].purses)}
    return [QueueBudget(p.path, budget_view(p, now)) for p in [*purses.values()][:_MOST_BUDGETS]]
