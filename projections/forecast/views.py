"""Forecasts as readers see them."""

from allotd.events.times import to_datetime
from allotd.projections.forecast.outlook import obstacle
from allotd.projections.forecast.track_record import Times
from allotd.projections.state.budgets import UNIT_HOUR, most_cost
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.views import Cost, Forecast, WhyView


def forecast_view(times: Times, made: float, now: float) -> Forecast:
    """A job that still waits can't start before now."""
    likely, latest = (to_datetime(max(time, now)) for time in times)
    return Forecast(likely, latest, to_datetime(made))


def cause_of_none(job: Job, why: WhyView, *, is_seen: bool) -> str:
    """Why a waiting job has no forecast. It `is_seen` once an outlook has included it."""
    if why.never:
        return "it can never start"
    if found := obstacle(job):
        return found
    if not job.waiting:
        return "none of its tasks is ready to be placed"
    if not is_seen:
        return "its first forecast is still being worked out"
    if job.blockers:
        return "a job that it waits for has none"
    return "the end of the jobs that run and wait would not let it start"


def costs_of(state: State, job: Job, now: float) -> list[Cost]:
    """Of all its tasks, if each uses up its time limit and its grace."""
    whole = most_cost(job, job.demand({name: g.task.count for name, g in job.groups.items()}))
    return [
        Cost(purse.path, name, round(whole.get(name, 0) / UNIT_HOUR, 6), round(n / UNIT_HOUR, 6))
        for purse in state.queues[job.queue].purses
        for name, n in purse.spare(now).items()
    ]
