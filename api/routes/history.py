"""The log in words: all of it, or the history of one job, node or allocation."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from typing import Annotated, Any

from msgspec import Meta, Raw
from msgspec.structs import replace

from allotd.api.auth.callers import READERS
from allotd.api.call import Call
from allotd.api.http.paging import DEFAULT_LIMIT, Limit, Order, Seq
from allotd.api.http.response_cache import FRESH, Stale
from allotd.api.http.routing import Routes
from allotd.api.queries.archive import job_meant
from allotd.api.queries.history import (
    Span,
    kinds_named,
    node_has_history,
    read_history,
    read_node_history,
)
from allotd.api.queries.telling import tell
from allotd.api.routes.as_of import At, Effective, EffectiveQuery
from allotd.api.routes.events import EventsQuery, page_of_events
from allotd.events import limits
from allotd.events.as_of import AsOf
from allotd.events.data import Name
from allotd.events.errors import Conflict, NotFound
from allotd.events.record import Record, decode_line, decode_record
from allotd.projections.history.timelines import LATE_SECONDS, Kind, StoryLine
from allotd.projections.views import Page

routes = Routes()


class HistoryQuery(EffectiveQuery, frozen=True):
    kind: Kind | None = None
    after: Seq = 0
    order: Order = "oldest"
    limit: Limit = DEFAULT_LIMIT


class LogQuery(EventsQuery, frozen=True):
    at: At | None = None
    effective: Effective | None = None
    about: Annotated[Name, Meta(description="A subject, with all that belongs to it")] | None = None
    late: Annotated[bool, Meta(description="Only those that were logged late")] = False
    stale: Stale = FRESH


@routes.get("/v1/history", READERS, answer=Page[StoryLine])
async def list_history(call: Call, query: LogQuery) -> Raw:
    """The same records as `/v1/events` gives, each with a description."""
    store, state = call.backend.store, call.backend.state

    async def make() -> Page[StoryLine]:
        head, happened_by = await _bounds(call, AsOf.parse(query.at, query.effective))

        def is_wanted(text: bytes) -> bool:
            line = decode_line(text)
            time, recorded = line.time.timestamp(), line.recorded.timestamp()
            return time <= happened_by and not (query.late and recorded - time < LATE_SECONDS)

        if query.about and (kinds := await kinds_named(store, state, query.about)):
            page = await _page_about(call, kinds[0], query.about, query, is_wanted)
        else:
            asked = replace(query, subject=query.about or query.subject)
            page = await page_of_events(call, asked, bytes, head, is_wanted)
        found = [(decode_record(line), line) for line in page.items]
        return Page(await tell(store, state, call.caller, found), page.next)

    return await call.services.answers.get((query, call.caller.visibility), query.stale, make)


@routes.get("/v1/history/{id}", READERS)
async def get_history(call: Call, id: str, query: HistoryQuery) -> Page[StoryLine]:
    """The events about a job, node or allocation and those related to it.

    `kind` is needed only where things of two kinds share the id.
    """
    store, state = call.backend.store, call.backend.state
    kinds = [query.kind] if query.kind else await kinds_named(store, state, id)
    if query.kind == "job" or not kinds:
        meant = await job_meant(store, state, id)
        id, kinds = meant, ["job"] if meant != id else kinds
    if len(kinds) > 1:
        raise Conflict(f"{id} names more than one thing: give its `kind`, {' or '.join(kinds)}")
    page = await _page_of(call, kinds[0], id, query) if kinds else None
    if page is None:
        raise NotFound(f"the log has no {query.kind or 'job, node or allocation'} {id}")
    return Page(await tell(store, state, call.caller, page.items), page.next)


async def _page_about(
    call: Call, kind: Kind, id: str, query: LogQuery, is_wanted: Callable[[bytes], bool]
) -> Page[bytes]:
    """A filter looks through one long page of the history, so the answer may be a short one."""
    is_filtered = query.subject or query.type or query.source or query.late
    limit = max(query.limit, DEFAULT_LIMIT) if is_filtered else query.limit
    asked = HistoryQuery(query.at, query.effective, kind, query.after or 0, query.order, limit)
    page = await _page_of(call, kind, id, asked) or Page([], None)
    found = [
        (record.seq, line)
        for record, line in page.items
        if query.subject in (None, record.subject)
        and query.type in (None, record.type)
        and query.source in (None, record.source)
        and is_wanted(line)
    ]
    following = found[query.limit - 1][0] if len(found) > query.limit else page.next
    return Page([line for _, line in found[: query.limit]], following)


async def _page_of(
    call: Call, kind: Kind, id: str, query: HistoryQuery
) -> Page[tuple[Record[Any], bytes]] | None:
    last, happened_by = await _bounds(call, AsOf.parse(query.at, query.effective))
    is_forwards, after = query.order == "oldest", query.after
    if after and not is_forwards:
        after, last = 0, min(last, after - 1)
    if kind == "node":
        return await _page_of_node(call, id, Span(after, last, happened_by), query)
    found: deque[tuple[Record[Any], bytes]] = deque()
    size, known, more = 0, False, False
    async with aclosing(read_history(call.backend.store, call.backend.state, kind, id)) as timeline:
        async for record, line in timeline:
            known = True
            if record.seq > last:
                break
            if record.seq <= after or record.time > happened_by:
                continue
            while len(found) == query.limit or size > limits.BODY_BYTES:
                if is_forwards:
                    return Page(list(found), found[-1][0].seq)
                size, more = size - len(found.popleft()[1]), True
            found.append((record, line))
            size += len(line)
    items = list(found if is_forwards else reversed(found))
    return Page(items, items[-1][0].seq if more else None) if known else None


async def _page_of_node(
    call: Call, id: str, span: Span, query: HistoryQuery
) -> Page[tuple[Record[Any], bytes]] | None:
    store, index = call.backend.store, call.services.index
    found: list[tuple[Record[Any], bytes]] = []
    size, newest_first = 0, query.order == "newest"
    history = read_node_history(store, index, id, span, query.limit + 1, newest_first=newest_first)
    async with aclosing(history):
        async for record, line in history:
            if len(found) == query.limit or size > limits.BODY_BYTES:
                return Page(found, found[-1][0].seq)
            found.append((record, line))
            size += len(line)
    is_known = found or await node_has_history(index, call.backend.state.seq, id)
    return Page(found, None) if is_known else None


async def _bounds(call: Call, moment: AsOf) -> tuple[int, float]:
    """The last `seq` that was known, and the latest `time` that counts."""
    head = await call.services.past.resolve(moment, call.backend.state.seq)
    return head, math.inf if moment.effective is None else moment.effective
