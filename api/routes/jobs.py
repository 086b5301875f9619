"""Reading jobs."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Annotated, get_args

from msgspec import Meta

from allotd.api.auth.callers import READERS
from allotd.api.auth.redaction import job_for
from allotd.api.call import Call
from allotd.api.http.paging import DEFAULT_LIMIT, Limit, Order, Seq, V, page
from allotd.api.http.routing import Routes
from allotd.api.queries.archive import archived_job
from allotd.api.routes.as_of import AtQuery, state_for
from allotd.events.data import Name
from allotd.events.errors import Invalid, NotFound
from allotd.projections.explain.why import why_over
from allotd.projections.projection import Projection
from allotd.projections.state.jobs import Job
from allotd.projections.state.lifecycles import JobStatus
from allotd.projections.views import JobView, Page, WhyView, entities

routes = Routes()

_STATUSES = get_args(JobStatus)
_seq = attrgetter("submission.seq")


class JobsQuery(AtQuery, frozen=True):
    after: Seq | None = None
    limit: Limit = DEFAULT_LIMIT
    order: Order = "oldest"
    queue: Annotated[str, Meta(description="This queue, and those below it")] | None = None
    status: Annotated[str, Meta(description=f"Some of {','.join(_STATUSES)}")] | None = None
    owner: Name | None = None
    search: Annotated[Name, Meta(description="Part of the id, in any case")] | None = None


@routes.get("/v1/jobs", READERS)
async def list_jobs(call: Call, query: JobsQuery) -> Page[JobView]:
    """Jobs in the order of their submission. Archived ones are left out."""
    state = await state_for(call, query)
    return page_of_jobs(
        state, query, lambda job: job_for(call.caller, entities.job_view(state, job))
    )


@routes.get("/v1/jobs/{id}", READERS)
async def get_job(call: Call, id: str, query: AtQuery) -> JobView:
    """One job, even if it is archived."""
    return job_for(call.caller, await find_job(call, await state_for(call, query), id))


@routes.get("/v1/jobs/{id}/why", READERS)
async def get_why(call: Call, id: str, query: AtQuery) -> WhyView:
    """Why a job waits, by the same filters that place it."""
    state = await state_for(call, query)
    if id not in state.jobs:
        job = await find_job(call, state, id)
        return why_over(job.id, job.status, job.message)
    return call.services.explainers.of(state).why(state.jobs[id])


def page_of_jobs(state: Projection, query: JobsQuery, view: Callable[[Job], V]) -> Page[V]:
    return page(_matching(_from_cursor(state, query), query), query.limit, _seq, view)


async def find_job(call: Call, state: Projection, id: str) -> JobView:
    if id in state.jobs:
        return entities.job_view(state, state.jobs[id])
    if job := await archived_job(call.backend.store, state, id):
        return job
    raise NotFound(f"there is no job {id}")


def _from_cursor(state: Projection, query: JobsQuery) -> Iterable[Job]:
    # The state keeps jobs in the order of their submission.
    jobs = state.jobs.values()
    if query.after is None:
        return jobs if query.order == "oldest" else reversed(jobs)
    listed = list(jobs)
    if query.order == "oldest":
        return listed[bisect_right(listed, query.after, key=_seq) :]
    return reversed(listed[: bisect_left(listed, query.after, key=_seq)])


def _matching(jobs: Iterable[Job], query: JobsQuery) -> Iterable[Job]:
    if query.status is not None:
        statuses = set(query.status.split(","))
        if not statuses.issubset(_STATUSES):
            raise Invalid(f"`status` {query.status[:60]!r} is not among {', '.join(_STATUSES)}")
        jobs = (job for job in jobs if job.status in statuses)
    if query.search is not None:
        text = query.search.lower()
        jobs = (job for job in jobs if text in job.id.lower())
    if query.owner is not None:
        jobs = (job for job in jobs if job.owner == query.owner)
    if query.queue is not None:
        below = f"{query.queue}."
        jobs = (job for job in jobs if f"{job.queue}.".startswith(below))
    return jobs
