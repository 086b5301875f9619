"""Reading jobs."""

import math
import re
import secrets
from collections.abc import Iterable
from functools import partial
from typing import Annotated, get_args

from msgspec import UNSET, Meta
from msgspec.structs import replace

from allotd.api.auth.callers import ADMINS, READERS
from allotd.api.auth.redaction import job_for
from allotd.api.call import Call
from allotd.api.http.paging import DEFAULT_LIMIT, Limit, Order, Seq, page
from allotd.api.http.routing import Routes
from allotd.api.queries.archive import archived_job, job_meant
from allotd.api.queries.details import add_details
from allotd.api.queries.jobs import Having, Search, all_jobs, live_jobs, number_of, numbered_jobs
from allotd.api.routes.as_of import AtQuery, state_for
from allotd.events.as_of import parse_instant
from allotd.events.commands import JobSubmitted
from allotd.events.data import Name
from allotd.events.envelope import Event
from allotd.events.errors import Invalid, NotFound
from allotd.projections.explain.why import why_over
from allotd.projections.folds.jobs import supposed
from allotd.projections.forecast.views import cause_of_none, costs_of
from allotd.projections.projection import Projection
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.lifecycles import JobStatus
from allotd.projections.views import JobView, Page, Rehearsal, WhyView, entities

routes = Routes()

_STATUSES = get_args(JobStatus)


class JobsQuery(AtQuery, frozen=True):
    after: Seq | None = None
    limit: Limit = DEFAULT_LIMIT
    order: Order = "oldest"
    queue: Annotated[str, Meta(description="This queue, and those below it")] | None = None
    status: Annotated[str, Meta(description=f"Some of {','.join(_STATUSES)}")] | None = None
    owner: Name | None = None
    search: Annotated[Name, Meta(description="Part of its id, name or pods")] | None = None
    name: Annotated[Name, Meta(description="A job without a name is found by its id")] | None = None
    user: Annotated[Name, Meta(description="The job's user, or else its owner")] | None = None
    since: (
        Annotated[str, Meta(description="Not finished by this time. Includes archived jobs")] | None
    ) = None
    until: Annotated[str, Meta(description="Submitted before this time")] | None = None
    active: Annotated[bool, Meta(description="Only those unfinished, or still stopping")] = False
    tasks: Annotated[Having, Meta(description="Only those with such a task")] | None = None


class NumbersQuery(JobsQuery, frozen=True):
    number: (
        Annotated[str, Meta(description="Up to 100 numbers of jobs or their tasks, with commas")]
        | None
    ) = None
    details: bool = False
    forecasts: Annotated[bool, Meta(description="Add the forecast of each that waits")] = False


@routes.get("/v1/jobs", READERS)
async def list_jobs(call: Call, query: NumbersQuery) -> Page[JobView]:
    """Jobs in the order of their submission. Archived ones are found with `since` or `number`."""
    state = await state_for(call, query)

    def view(job: Job | JobView) -> JobView:
        return job_for(call.caller, entities.job_view(state, job) if isinstance(job, Job) else job)

    if query.number is None:
        cursor = partial(number_of, state)
        found = page(await search_jobs(call, state, query), query.limit, cursor, view)
    else:
        jobs = await numbered_jobs(call.backend.store, state, _numbers(query, query.number))
        found = Page([view(job) for job in jobs], None)
    if query.details:
        await add_details(
            call.backend.store, call.services.explainers.of(state), state, found.items
        )
    if (query.details or query.forecasts) and state is call.backend.state:
        forecasts = call.services.forecasts
        live = [(view, state.jobs[view.id]) for view in found.items if view.id in state.jobs]
        await forecasts.refresh([job for _, job in live], wait=query.forecasts)
        for each, job in live:
            each.forecast = forecasts.of(job) or UNSET
    return found


def _numbers(query: NumbersQuery, text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,15}(,[0-9]{1,15}){0,99}", text):
        raise Invalid("`number` takes up to 100 whole numbers, with commas")
    if (
        replace(query, number=None, at=None, limit=DEFAULT_LIMIT, details=False, forecasts=False)
        != NumbersQuery()
    ):
        raise Invalid("`number` can't be combined with another filter")
    return sorted(set(map(int, text.split(","))))


@routes.get("/v1/jobs/{id}", READERS)
async def get_job(call: Call, id: str, query: AtQuery) -> JobView:
    """One job, by its id or else its number, even if it is archived."""
    return job_for(call.caller, await find_job(call, await state_for(call, query), id))


@routes.get("/v1/jobs/{id}/why", READERS)
async def get_why(call: Call, id: str, query: AtQuery) -> WhyView:
    """Why a job waits, by the same filters that place it, and when it will start."""
    state = await state_for(call, query)
    id = await job_meant(call.backend.store, state, id)
    if state is call.backend.state and id in state.jobs:
        await call.services.forecasts.refresh([state.jobs[id]], wait=True)
    if (job := state.jobs.get(id)) is None:
        over = await find_job(call, state, id)
        return why_over(over.id, over.status, over.message)
    why = call.services.explainers.of(state).why(job)
    add_forecast(call, state, job, why)
    return why


def add_forecast(call: Call, state: State, job: Job, why: WhyView) -> None:
    """Give a job that waits its forecast, or else the cause of its having none."""
    forecasts = call.services.forecasts
    if job.waits and state is not call.backend.state:
        why.no_forecast = "forecasts are not kept for the past"
    elif job.waits:
        why.forecast = (None if why.never else forecasts.of(job)) or UNSET
        if not why.forecast:
            why.no_forecast = cause_of_none(job, why, is_seen=forecasts.has_seen(job.seq))


@routes.post("/v1/forecast", ADMINS | {"submitter"})
async def rehearse(call: Call, body: JobSubmitted) -> Rehearsal:
    """When a job would start if it were submitted now, and its cost. Nothing is logged."""
    body.check()
    event, state = Event(f"rehearsal-{secrets.token_hex(8)}", body), call.backend.state
    job = supposed(state, await call.backend.rehearse(event, call.caller.name, call.token))
    why, cost = (
        call.services.explainers.of(state).why(job),
        costs_of(state, job, call.backend.now()),
    )
    forecast = None if why.never else await call.services.forecasts.rehearse(job)
    if forecast is None:
        cause = cause_of_none(job, why, is_seen=True)
        return Rehearsal(None, None, cause, job.queue, why.reason, why.message, cost)
    times = forecast.likely, forecast.latest
    return Rehearsal(*times, None, job.queue, why.reason, why.message, cost)


async def search_jobs(call: Call, state: Projection, query: JobsQuery) -> Iterable[Job | JobView]:
    search = search_of(state, query)
    if query.since is None or query.active or query.tasks:
        return live_jobs(state, search)
    return await all_jobs(call.backend.store, call.services.index, state, search, query.limit + 1)


async def find_job(call: Call, state: Projection, id: str) -> JobView:
    id = await job_meant(call.backend.store, state, id)
    if id in state.jobs:
        return entities.job_view(state, state.jobs[id])
    if job := await archived_job(call.backend.store, state, id):
        return job
    raise NotFound(f"there is no job {id}")


def search_of(state: Projection, query: JobsQuery) -> Search:
    statuses = None if query.status is None else frozenset(query.status.split(","))
    if query.status is not None and not (statuses and statuses.issubset(_STATUSES)):
        raise Invalid(f"`status` {query.status[:60]!r} is not among {', '.join(_STATUSES)}")
    since = -math.inf if query.since is None else parse_instant("since", query.since)
    until = math.inf if query.until is None else parse_instant("until", query.until)
    if since > until:
        raise Invalid("`since` is after `until`")
    names = query.queue, query.owner, query.user, query.name, query.search and query.search.lower()
    newest_first = query.order == "newest"
    after = query.after  # It is a number, and a search goes by `seq`.
    if after is not None:
        after = state.numbering.seq_up_to(after - newest_first) + newest_first
    return Search(statuses, *names, since, until, after, newest_first, query.active, query.tasks)
