"""Which state a request reads."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

from msgspec import Meta

from allotd.api.call import Call
from allotd.api.http.routing import Query
from allotd.events import as_of
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.projection import State

At = Annotated[str, Meta(description="What was known then: a `seq`, or an RFC 3339 time")]
Effective = Annotated[str, Meta(description="What was true at this time, late events included")]


class Moment(Query, frozen=True):
    """The query of a route that reads state."""

    at: At | None = None


class TrueMoment(Moment, frozen=True):
    """The query of a route about nodes or allocations, which late facts can correct."""

    effective: Effective | None = None


async def state_for(call: Call, query: Moment) -> State:
    """The live state changes at the caller's next `await`, so read it before then."""
    live = call.backend.state
    effective = query.effective if isinstance(query, TrueMoment) else None
    if effective is None and query.at in (None, str(live.seq)):
        return live
    return await call.services.past.state(as_of.Moment.parse(query.at, effective), live.seq)


@contextmanager
def outlook(call: Call, state: State) -> Iterator[tuple[NodeTable, float]]:
    """What fits where in a state, and the time there."""
    if state is call.backend.state:
        yield call.backend.table, call.backend.now()
    else:
        with closing(NodeTable(state)) as table:
            yield table, state.recorded
