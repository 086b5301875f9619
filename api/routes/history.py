"""The log in words: all of it, or the history of one job, node or allocation."""

from contextlib import aclosing
from typing import Any

import msgspec

from allotd.api.auth.callers import READERS, Caller
from allotd.api.auth.redaction import line_for
from allotd.api.call import Call
from allotd.api.http.paging import DEFAULT_LIMIT, Limit, Seq
from allotd.api.http.response_cache import FRESH, Stale
from allotd.api.http.routing import Query, Routes
from allotd.api.queries.archive import job_meant
from allotd.api.queries.history import Endings, kinds_named, read_history
from allotd.api.routes.events import EventsQuery, page_of_events
from allotd.events import codec, limits
from allotd.events.decisions import JobPlaced
from allotd.events.errors import Conflict, NotFound
from allotd.events.record import Record, decode_line, decode_record
from allotd.events.times import to_datetime
from allotd.projections.descriptions import without_effect
from allotd.projections.event_types import EVENT_TYPES
from allotd.projections.history.timelines import LATE_SECONDS, Kind, StoryLine
from allotd.projections.views import Page

routes = Routes()


class HistoryQuery(Query, frozen=True):
    kind: Kind | None = None
    after: Seq = 0
    limit: Limit = DEFAULT_LIMIT


class LogQuery(EventsQuery, frozen=True):
    stale: Stale = FRESH


@routes.get("/v1/history", READERS, answer=Page[StoryLine])
async def list_history(call: Call, query: LogQuery) -> msgspec.Raw:
    """The same records as `/v1/events` gives, each with a description."""

    async def make() -> Page[StoryLine]:
        page, endings = await page_of_events(call, query, bytes), Endings(call.backend.store)
        told = [
            await _described(call.caller, decode_record(line), line, endings) for line in page.items
        ]
        return Page(told, page.next)

    return await call.services.answers.get((query, call.caller.visibility), query.stale, make)


@routes.get("/v1/history/{id}", READERS)
async def get_history(call: Call, id: str, query: HistoryQuery) -> Page[StoryLine]:
    """The events about a job, node or allocation and those related to it, in the log's order.

    `kind` is needed only where things of two kinds share the id.
    """
    store, state = call.backend.store, call.backend.state
    kinds = [query.kind] if query.kind else await kinds_named(store, state, id)
    if query.kind == "job" or not kinds:
        meant = await job_meant(store, state, id)
        id, kinds = meant, ["job"] if meant != id else kinds
    if len(kinds) > 1:
        raise Conflict(f"{id} names more than one thing: give its `kind`, {' or '.join(kinds)}")
    items: list[StoryLine] = []
    size, known, endings = 0, False, Endings(store)
    for kind in kinds:
        async with aclosing(read_history(store, state, kind, id)) as timeline:
            async for record, line in timeline:
                known = True
                if len(items) == query.limit or size > limits.BODY_BYTES:
                    return Page(items, items[-1].seq)
                if record.seq > query.after:
                    items.append(await _described(call.caller, record, line, endings))
                    size += len(line)
    if not known:
        raise NotFound(f"the log has no {query.kind or 'job, node or allocation'} {id}")
    return Page(items, None)


async def _described(
    caller: Caller, record: Record[Any], line: bytes, endings: Endings
) -> StoryLine:
    late = record.recorded - record.time
    # Keep only the gang's members that belong to this history.
    if isinstance(record.data, JobPlaced):
        data = codec.to_plain(record.data)
    else:
        data = msgspec.json.decode(decode_line(line_for(caller, line)).data)
    ending, describe = await endings.before(record), EVENT_TYPES[type(record.data)].describe
    return StoryLine(
        seq=record.seq,
        time=to_datetime(record.time),
        recorded=to_datetime(record.recorded),
        late=round(late, 6) if late >= LATE_SECONDS else None,
        type=record.type,
        subject=record.subject,
        source=record.source,
        principal=record.principal,
        text=without_effect(record, ending) if ending else describe(record),
        data=data,
    )
