"""Which state a request reads."""

from allotd.api.call import Call
from allotd.api.routing import Query
from allotd.projections.state import State


class Moment(Query, frozen=True):
    """The query of a route that reads state."""


class TrueMoment(Moment, frozen=True):
    """The query of a route about nodes or allocations, which late facts can correct."""


async def state_for(call: Call, query: Moment) -> State:
    """The live state changes at the caller's next `await`, so read it before then."""
    return call.backend.state
