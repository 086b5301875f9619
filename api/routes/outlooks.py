"""Summaries that look ahead: one user's work, and the plan of each pool."""

from itertools import islice
from typing import Annotated

from msgspec import Meta, Raw

from allotd.api.auth.callers import READERS
from allotd.api.call import Call
from allotd.api.http.response_cache import FRESH, Stale
from allotd.api.http.routing import Routes
from allotd.api.routes.as_of import AtQuery, state_for, time_of
from allotd.api.routes.jobs import add_forecast
from allotd.events.data import Name
from allotd.events.errors import Invalid
from allotd.events.times import Duration
from allotd.projections.explain.why import Explainer
from allotd.projections.forecast import plan
from allotd.projections.forecast.load import HORIZON_SECONDS
from allotd.projections.state.jobs import Job
from allotd.projections.views import work
from allotd.projections.views.entities import job_view
from allotd.projections.views.summaries import job_row

routes = Routes()

_TWELVE_HOURS = Duration(12 * 3600)


class WorkQuery(AtQuery, frozen=True):
    user: Annotated[Name, Meta(description="By default, the caller")] | None = None
    stale: Stale = FRESH


class PlanQuery(AtQuery, frozen=True):
    span: Annotated[Duration, Meta(description="From a minute to 48 hours")] = _TWELVE_HOURS
    resource: plan.PlanResource | None = None
    stale: Stale = FRESH


@routes.get("/v1/summary/work", READERS, answer=work.Work)
async def get_work(call: Call, query: WorkQuery) -> Raw:
    """One user's running and waiting jobs, with their use of GPUs, forecasts and budgets."""
    user = query.user or call.caller.user or call.caller.name

    async def make() -> work.Work:
        state = await state_for(call, query)
        jobs = [job for job in state.jobs.values() if job.account == user]
        listed = list(islice((job for job in jobs if job.waits), work.LISTED))
        if state is call.backend.state:
            await call.services.forecasts.refresh(listed, wait=False)
        explainer = call.services.explainers.of(state)
        waiting = [_waiting(call, explainer, job) for job in listed]
        return work.work_view(state, user, jobs, waiting, time_of(call, query, state))

    return await call.services.answers.get((user, query), query.stale, make)


def _waiting(call: Call, explainer: Explainer, job: Job) -> work.WaitingJob:
    why = explainer.why(job)
    add_forecast(call, explainer.state, job, why)
    row = job_row(job_view(explainer.state, job), why.reason)
    return work.WaitingJob(row, why.forecast or None, why.no_forecast)


@routes.get("/v1/summary/plan", READERS, answer=plan.Plan)
async def get_plan(call: Call, query: PlanQuery) -> Raw:
    """Each pool over the coming hours, with running work, forecasts, reservations and windows."""
    if not 60 <= query.span <= HORIZON_SECONDS:
        raise Invalid("`span` takes from a minute to 48 hours")
    load = await call.services.loads.latest() if query.at is None else None

    async def make() -> plan.Plan:
        state = await state_for(call, query)
        return plan.plan_view(state, load, time_of(call, query, state), query.span, query.resource)

    # An answer that was made before the first forecast is not shared once there is one.
    return await call.services.answers.get((query, load is None), query.stale, make)
