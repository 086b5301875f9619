"""The whole cluster at a glance. The dashboard is built on these."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice
from typing import Annotated

from msgspec import Meta, Raw

from allotd.api.auth.callers import READERS
from allotd.api.call import Call
from allotd.api.http.response_cache import FRESH, Stale
from allotd.api.http.routing import Query, Routes
from allotd.api.http.versions import caller_version, first_edition
from allotd.api.routes.as_of import AtQuery, EffectiveQuery, state_for
from allotd.api.routes.jobs import JobsQuery, search_jobs
from allotd.events.data import Name
from allotd.events.times import NEVER, Duration
from allotd.projections.explain import reasons
from allotd.projections.projection import Projection
from allotd.projections.state.jobs import Job
from allotd.projections.views import Page, summaries
from allotd.projections.views.entities import job_view

routes = Routes()


class SummaryQuery(EffectiveQuery, frozen=True):
    stale: Stale = FRESH


class NodeMapQuery(SummaryQuery, frozen=True):
    resource: Annotated[Name, Meta(description="By default gpu, if there is any")] | None = None
    status: summaries.NodeCondition | None = None
    search: Annotated[str, Meta(description="Part of an id, or LABEL=VALUE")] | None = None
    group: Annotated[Name, Meta(description="The label that gives `group`")] | None = None


class NodeTypesQuery(SummaryQuery, frozen=True):
    labels: Annotated[str, Meta(description="The starts of labels, with commas")] = ""
    ids: bool = False


class WaitingQuery(AtQuery, frozen=True):
    stale: Stale = FRESH


class JobRowsQuery(JobsQuery, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=reasons.MOST_DIAGNOSES)] = 50
    stale: Stale = FRESH


class TrendQuery(Query, frozen=True):
    span: Duration = NEVER
    stale: Stale = FRESH


@routes.get("/v1/summary", READERS, answer=summaries.Summary)
async def get_summary(call: Call, query: SummaryQuery) -> Raw:
    """The cluster's totals, with what needs a look."""
    backend = call.backend
    return await _shared(
        call,
        query,
        query.stale,
        lambda state: summaries.summary(state, state is backend.state and backend.settled),
    )


@routes.get("/v1/summary/nodes", READERS, answer=summaries.NodeMap)
async def get_node_map(call: Call, query: NodeMapQuery) -> Raw:
    """One resource of every node, in one compact answer."""
    wanted = query.resource, query.status, query.search, query.group
    return await _shared(call, query, query.stale, lambda state: summaries.node_map(state, *wanted))


@routes.get("/v1/summary/node-types", READERS, answer=list[summaries.NodeType])
async def get_node_types(call: Call, query: NodeTypesQuery) -> Raw:
    """The sizes of node that there are, so that a client can shape a job to fit."""
    starts = tuple(filter(None, query.labels.split(",")))
    types = partial(summaries.node_types, prefixes=starts, with_ids=query.ids)
    return await _shared(call, query, query.stale, types)


@routes.get("/v1/summary/waiting", READERS, answer=reasons.Waiting)
async def get_waiting(call: Call, query: WaitingQuery) -> Raw:
    """Jobs of which any task waits, counted by why."""

    def count(state: Projection) -> reasons.Waiting:
        return reasons.waiting_by_reason(call.services.explainers.of(state))

    return await _shared(call, query, query.stale, count)


@routes.get("/v1/summary/jobs", READERS, answer=Page[summaries.JobRow])
async def list_job_rows(call: Call, query: JobRowsQuery) -> Raw:
    """A short page of jobs without their specs, each with the reason that it waits."""

    async def rows() -> object:
        state = await state_for(call, query)
        found = list(islice(await search_jobs(call, state, query), query.limit + 1))
        shown = found[: query.limit]
        live = [job for job in shown if isinstance(job, Job) and job.id in state.jobs]
        waits = reasons.reasons_of(call.services.explainers.of(state), live)
        views = (job_view(state, job) if isinstance(job, Job) else job for job in shown)
        listed = [summaries.job_row(view, waits.get(view.id)) for view in views]
        return Page(listed, listed[-1].number if len(found) > query.limit else None)

    return await _cached(call, query, query.stale, rows)


@routes.get("/v1/summary/trend", READERS, answer=summaries.TrendView)
async def get_trend(call: Call, query: TrendQuery) -> Raw:
    """Totals over the last `span`, as they were known. Older points are further apart."""

    async def make() -> summaries.TrendView:
        return summaries.trend(call.backend.state, call.backend.now(), query.span)

    return await _cached(call, query, query.stale, make)


async def _shared(
    call: Call, query: AtQuery, stale: float, view: Callable[[Projection], object]
) -> Raw:
    async def make() -> object:
        return view(await state_for(call, query))

    return await _cached(call, query, stale, make)


async def _cached(
    call: Call, query: Query, stale: float, make: Callable[[], Awaitable[object]]
) -> Raw:
    is_first = caller_version(call.request) == 1

    async def for_caller() -> object:
        return first_edition(await make()) if is_first else await make()

    return await call.services.answers.get((query, is_first), stale, for_caller)
