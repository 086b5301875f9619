"""Which state a request reads."""

from typing import Annotated

from msgspec import Meta

from allotd.api.call import Call
from allotd.api.http.routing import Query
from allotd.events import as_of
from allotd.projections.projection import Projection

At = Annotated[str, Meta(description="What was known then: a `seq`, or an RFC 3339 time")]
Effective = Annotated[str, Meta(description="What was true at this time, late events included")]


class AtQuery(Query, frozen=True):
    """The query of a route that reads state."""

    at: At | None = None


class EffectiveQuery(AtQuery, frozen=True):
    """The query of a route about nodes or allocations, which late facts can correct."""

    effective: Effective | None = None


async def state_for(call: Call, query: AtQuery) -> Projection:
    """The live state changes at the caller's next `await`, so read it before then."""
    live = call.backend.state
    effective = query.effective if isinstance(query, EffectiveQuery) else None
    if effective is None and query.at in (None, str(live.seq)):
        return live
    return await call.services.past.state(as_of.AsOf.parse(query.at, effective), live.seq)


def time_of(call: Call, query: AtQuery, state: Projection) -> float:
    """The instant that was asked about, which may be long after the state's last record."""
    moment = as_of.AsOf.parse(query.at, getattr(query, "effective", None))
    if isinstance(moment.at, int) and moment.effective is None:
        return state.recorded
    return moment.effective or moment.at or call.backend.now()
