"""The whole cluster at a glance. The dashboard is built on these."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Raw

from allotd.api.auth import READERS
from allotd.api.call import Call
from allotd.api.moments import Moment, TrueMoment, outlook, state_for
from allotd.api.routing import Query, Routes
from allotd.events.data import Name
from allotd.events.times import NEVER, Duration
from allotd.projections import reasons, summaries
from allotd.projections.state import State

routes = Routes()

FRESH = Duration(0)
"""By default an answer is new. With `stale`, it may be one made that long ago for any caller."""


class SummaryQuery(TrueMoment, frozen=True):
    stale: Duration = FRESH


class NodeMapQuery(SummaryQuery, frozen=True):
    resource: Annotated[Name, Meta(description="By default gpu, if there is any")] | None = None
    status: summaries.NodeCondition | None = None
    search: Annotated[str, Meta(description="Part of an id, or LABEL=VALUE")] | None = None
    group: Annotated[Name, Meta(description="The label that gives `group`")] | None = None


class WaitingQuery(Moment, frozen=True):
    stale: Duration = FRESH


class TrendQuery(Query, frozen=True):
    span: Duration = NEVER
    stale: Duration = FRESH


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


@routes.get("/v1/summary/waiting", READERS, answer=reasons.Waiting)
async def get_waiting(call: Call, query: WaitingQuery) -> Raw:
    """Jobs that are pending or admitted, counted by why they wait."""

    def count(state: State) -> reasons.Waiting:
        with outlook(call, state) as (table, now):
            return reasons.waiting_by_reason(table, now)

    return await _shared(call, query, query.stale, count)


@routes.get("/v1/summary/trend", READERS, answer=summaries.TrendView)
async def get_trend(call: Call, query: TrendQuery) -> Raw:
    """Totals over the last `span`, as they were known. Older points are further apart."""

    async def make() -> summaries.TrendView:
        return summaries.trend(call.backend.state, call.backend.now(), query.span)

    return Raw(await call.services.answers.get(query, query.stale, make))


async def _shared(call: Call, query: Moment, stale: float, view: Callable[[State], object]) -> Raw:
    async def make() -> object:
        return view(await state_for(call, query))

    return Raw(await call.services.answers.get(query, stale, make))
