"""The clock that the log is written by, which does not step when the system's does."""

from allotd.api.auth.callers import ADMINS, EVERYONE
from allotd.api.call import Call
from allotd.api.http.routing import Routes
from allotd.events.times import to_datetime
from allotd.projections.views import ClockView

routes = Routes()


@routes.get("/v1/clock", EVERYONE)
async def get_clock(call: Call) -> ClockView:
    """The time by which events are dated."""
    return ClockView(to_datetime(call.backend.now()), round(call.backend.clock_lead, 3))


@routes.post("/v1/clock/follow", ADMINS)
async def follow_clock(call: Call) -> ClockView:
    """Step the log's clock to the system's, ahead or back. Timers keep the time they had left."""
    await call.backend.follow_clock()
    return await get_clock(call)
