"""Resource hours over a period."""

import io
from contextlib import aclosing
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta
from msgspec.structs import asdict

from allotd.api.auth.callers import READERS
from allotd.api.call import Call
from allotd.api.http.routing import JSON, Routes
from allotd.api.queries.metering.child import measure
from allotd.api.routes.as_of import AtQuery, EffectiveQuery, state_for, time_of
from allotd.events.as_of import AsOf, parse_instant
from allotd.events.data import Name
from allotd.events.errors import Invalid
from allotd.events.log.reading import decode_stored, line_at
from allotd.events.times import to_datetime
from allotd.projections.history.usage import GROUPINGS, Question, UsageView
from allotd.projections.views import shares

routes = Routes()

_CSV = "text/csv"
_LISTED = f"{', '.join(GROUPINGS[:-1])} and {GROUPINGS[-1]}"
# A record is stamped before its commit, so the one before it stays the head a little longer.
_COMMIT_SECONDS = 2


class PeriodQuery(EffectiveQuery, frozen=True):
    since: Annotated[str, Meta(description="An RFC 3339 time")] | None = None
    until: Annotated[str, Meta(description="An RFC 3339 time, or `now`")] | None = None


class UsageQuery(PeriodQuery, frozen=True):
    by: Annotated[str, Meta(description=f"Any of {_LISTED}, with commas")] = "queue,user"
    queue: Annotated[str, Meta(description="Only this queue and those below it")] | None = None
    user: Name | None = None


@routes.get("/v1/usage", READERS, answer=UsageView)
async def get_usage(call: Call, query: UsageQuery) -> web.StreamResponse:
    """CPU, memory and GPU hours, corrected by late events.

    The answer names the `seq` that it used. The same query with that as `at` gives it again.
    """
    return await _answer(call, query, JSON)


@routes.get("/v1/usage.csv", READERS, media=_CSV)
async def get_usage_csv(call: Call, query: UsageQuery) -> web.StreamResponse:
    """The same, as `allotd usage --csv` prints it."""
    return await _answer(call, query, _CSV)


@routes.get("/v1/shares", READERS)
async def get_shares(call: Call, query: PeriodQuery) -> shares.Shares:
    """Each queue's hours over a period, beside its fair share and its budget."""
    backend, services = call.backend, call.services
    ask = partial(_question, call, UsageQuery(**asdict(query), by="queue"))
    answer = measure(backend.store, services.index, ask, backend.state.seq, JSON)
    async with services.metering, aclosing(answer) as chunks:
        usage = msgspec.json.decode(b"".join([chunk async for chunk in chunks]), type=UsageView)
    known = AtQuery(query.at)
    state = await state_for(call, known)
    return shares.shares_view(state, usage, time_of(call, known, state))


@routes.get("/v1/shares.csv", READERS, media=_CSV)
async def get_shares_csv(call: Call, query: PeriodQuery) -> web.Response:
    """The same, for a spreadsheet."""
    text = io.StringIO()
    shares.write_csv(await get_shares(call, query), text)
    return web.Response(text=text.getvalue(), content_type=_CSV)


async def _answer(call: Call, query: UsageQuery, media: str) -> web.StreamResponse:
    backend, services, ask = call.backend, call.services, partial(_question, call, query)
    answer = measure(backend.store, services.index, ask, backend.state.seq, media)
    response = web.StreamResponse(headers={"Content-Type": media})
    async with services.metering, aclosing(answer) as chunks:
        async for chunk in chunks:
            await response.prepare(call.request)
            await response.write(chunk)
    return response


async def _question(call: Call, query: UsageQuery, head: int) -> Question:
    names = {name.strip().lower() for name in query.by.split(",")}
    if not names.issubset(GROUPINGS):
        raise Invalid(f"`by` takes {_LISTED}, with commas, not {query.by[:60]!r}")
    now = call.backend.now()
    since = None if query.since is None else parse_instant("since", query.since)
    until = now if query.until == "now" else None
    if query.until not in (None, "now"):
        until = parse_instant("until", query.until)
    if since is not None and until is not None and since > until:
        raise Invalid("`since` is after `until`")
    moment = AsOf.parse(query.at, query.effective)
    seq = await call.services.past.resolve(moment, head)

    # A `seq` describes the cluster only until the next record was logged. If the period goes past
    # that, it ends at the record itself, so that the same `seq` always gives the same answer.
    ends = [end for end in (until, moment.effective) if end is not None]
    known_until = now if seq == head else await _recorded(call, seq + 1) + _COMMIT_SECONDS
    end = min(ends) if ends and min(ends) <= known_until else await _recorded(call, seq)
    return Question(
        seq,
        None if since is None else to_datetime(since),
        to_datetime(end if since is None else max(since, end)),
        tuple(name for name in GROUPINGS if name in names),
        query.queue,
        query.user,
    )


async def _recorded(call: Call, seq: int) -> float:
    line = await line_at(call.backend.store, seq)
    return decode_stored([line])[0].recorded if line else 0.0
