"""The whole cluster at a glance. The dashboard is built on these."""

from collections.abc import Callable
from itertools import islice
from typing import Annotated

from msgspec import Meta, Raw

from allotd.api.auth.callers import READERS
from allotd.api.call import Call
from allotd.api.http.paging import Seq
from allotd.api.http.response_cache import FRESH, Stale
from allotd.api.http.routing import Query, Routes
from allotd.api.queries.archive import attempts_of
from allotd.api.queries.jobs import slurm_job
from allotd.api.routes.as_of import AtQuery, EffectiveQuery, state_for, time_of
from allotd.api.routes.jobs import JobsQuery, find_job, search_jobs
from allotd.api.routes.state import find_allocation, find_node, view_of
from allotd.events.as_of import parse_instant
from allotd.events.data import Name
from allotd.events.times import NEVER, Duration
from allotd.projections.explain import reasons
from allotd.projections.projection import Projection
from allotd.projections.state.jobs import Job
from allotd.projections.state.lifecycles import AllocationState
from allotd.projections.views import Page, attempts, nodes, summaries, trends
from allotd.projections.views.entities import job_view

routes = Routes()

SlurmId = Annotated[
    str,
    Meta(pattern="^[0-9]{1,15}(_[0-9]{1,15})?$", description="Only the job `2201`, or `2201_3`"),
]


class SummaryQuery(EffectiveQuery, frozen=True):
    stale: Stale = FRESH


class NodeMapQuery(SummaryQuery, frozen=True):
    resource: Annotated[Name, Meta(description="By default gpu, if there is any")] | None = None
    status: nodes.NodeCondition | None = None
    search: (
        Annotated[str, Meta(description="Part of an id or of a label, or LABEL=VALUE")] | None
    ) = None
    group: Annotated[Name, Meta(description="The label that gives `group`")] | None = None
    order: Annotated[nodes.NodeOrder, Meta(description="What `listed` has first")] = "trouble"


class NodeTypesQuery(SummaryQuery, frozen=True):
    labels: Annotated[str, Meta(description="The starts of labels, with commas")] = ""
    ids: bool = False


class WaitingQuery(AtQuery, frozen=True):
    stale: Stale = FRESH


class JobRowsQuery(JobsQuery, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=reasons.MOST_DIAGNOSES)] = 50
    number: SlurmId | None = None
    stale: Stale = FRESH


class TasksQuery(AtQuery, frozen=True):
    task: Annotated[Name, Meta(description="An allocation's id, or an index")] | None = None
    newest: Annotated[bool, Meta(description="Choose that task's last attempt")] = False
    status: AllocationState | None = None
    start: Annotated[Seq, Meta(description="By default, the page of the chosen task")] | None = None
    stale: Stale = FRESH


class TrendQuery(Query, frozen=True):
    span: Duration = NEVER
    until: Annotated[str, Meta(description="An RFC 3339 time. By default, now")] | None = None
    stale: Stale = FRESH


@routes.get("/v1/summary", READERS, answer=summaries.Summary)
async def get_summary(call: Call, query: SummaryQuery) -> Raw:
    """The cluster's totals, with what needs a look."""
    backend = call.backend
    return await _shared(
        call,
        query,
        query.stale,
        lambda state, now: summaries.summary(
            state, state is backend.state and backend.settled, now
        ),
    )


@routes.get("/v1/summary/nodes", READERS, answer=nodes.NodeMap)
async def get_node_map(call: Call, query: NodeMapQuery) -> Raw:
    """One resource of every node, in one compact answer."""
    wanted = nodes.MapRequest(query.resource, query.status, query.search, query.group, query.order)
    return await _shared(
        call, query, query.stale, lambda state, now: nodes.node_map(state, wanted, now)
    )


@routes.get("/v1/summary/nodes/{id}", READERS)
async def get_node_summary(call: Call, id: str, query: EffectiveQuery) -> nodes.NodeSummary:
    """One node, with its room and all that is on it."""
    state = await state_for(call, query)
    return nodes.node_summary(state, await find_node(call, state, id), time_of(call, query, state))


@routes.get("/v1/summary/allocations/{id}", READERS)
async def get_attempt(call: Call, id: str, query: EffectiveQuery) -> attempts.AttemptRow:
    """One allocation, with its use beside its request."""
    state = await state_for(call, query)
    view = await find_allocation(call, state, id)
    # Only its job says whether it goes on after its time limit.
    job = await find_job(call, state, view.job) if view.job and view.cause == "time_limit" else None
    return attempts.attempt_row(view, time_of(call, query, state), job)


@routes.get("/v1/summary/node-types", READERS, answer=list[nodes.NodeType])
async def get_node_types(call: Call, query: NodeTypesQuery) -> Raw:
    """The sizes of node that there are, so that a client can shape a job to fit."""
    starts = tuple(filter(None, query.labels.split(",")))
    return await _shared(
        call,
        query,
        query.stale,
        lambda state, _: nodes.node_types(state, starts, with_ids=query.ids),
    )


@routes.get("/v1/summary/waiting", READERS, answer=reasons.Waiting)
async def get_waiting(call: Call, query: WaitingQuery) -> Raw:
    """Jobs of which any task waits, counted by why."""

    def count(state: Projection, _: float) -> reasons.Waiting:
        return reasons.waiting_by_reason(call.services.explainers.of(state))

    return await _shared(call, query, query.stale, count)


@routes.get("/v1/summary/jobs", READERS, answer=Page[summaries.JobRow])
async def list_job_rows(call: Call, query: JobRowsQuery) -> Raw:
    """A short page of jobs without their specs, each with the reason that it waits."""

    async def rows() -> object:
        state = await state_for(call, query)
        if query.number:
            found = await slurm_job(call.backend.store, state, query.number)
        else:
            found = list(islice(await search_jobs(call, state, query), query.limit + 1))
        shown = found[: query.limit]
        live = [job for job in shown if isinstance(job, Job) and job.id in state.jobs]
        waits = reasons.reasons_of(call.services.explainers.of(state), live)
        views = (job_view(state, job) if isinstance(job, Job) else job for job in shown)
        listed = [summaries.job_row(view, waits.get(view.id)) for view in views]
        return Page(listed, listed[-1].number if len(found) > query.limit else None)

    return await call.services.answers.get(query, query.stale, rows)


@routes.get("/v1/summary/jobs/{id}/tasks", READERS, answer=attempts.TasksView)
async def get_tasks(call: Call, id: str, query: TasksQuery) -> Raw:
    """All of a job's tasks in a grid, and a page of their attempts."""

    async def make() -> attempts.TasksView:
        state = await state_for(call, query)
        job, now = await find_job(call, state, id), time_of(call, query, state)
        found = await attempts_of(call.backend.store, state, job.id)
        request = attempts.TasksRequest(query.task, query.status, query.start, query.newest)
        view = attempts.tasks_view(
            job,
            found.values(),
            request,
            lambda a: attempts.attempt_row(view_of(state, a), now, job),
        )
        view.archived = job.id not in state.jobs
        return view

    return await call.services.answers.get((id, query), query.stale, make)


@routes.get("/v1/summary/trend", READERS, answer=trends.TrendView)
async def get_trend(call: Call, query: TrendQuery) -> Raw:
    """Totals over a `span`, as they were known. The longer it is, the further apart are points."""

    async def make() -> trends.TrendView:
        state = await state_for(call, AtQuery(query.until))
        now = call.backend.now()
        end = now if query.until is None else parse_instant("until", query.until)
        return trends.trend_view(state, end - query.span, now)

    return await call.services.answers.get(query, query.stale, make)


async def _shared(
    call: Call, query: AtQuery, stale: float, view: Callable[[Projection, float], object]
) -> Raw:
    async def make() -> object:
        state = await state_for(call, query)
        return view(state, time_of(call, query, state))

    return await call.services.answers.get(query, stale, make)
