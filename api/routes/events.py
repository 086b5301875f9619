"""Posting events, and reading them back."""

import asyncio
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Raw

from allotd.api import cloudevents
from allotd.api.auth import READERS, WRITERS
from allotd.api.call import Call
from allotd.api.feed import Filter, seq_of
from allotd.api.openapi import ENVELOPE
from allotd.api.paging import DEFAULT_LIMIT, Limit, Seq
from allotd.api.permissions import authorise
from allotd.api.redaction import line_for
from allotd.api.routing import JSON, Query, Routes
from allotd.events import limits
from allotd.events.data import Name
from allotd.events.errors import Invalid
from allotd.events.record import Line, Receipt
from allotd.projections.views import Page

routes = Routes()

KEEPALIVE_SECONDS = 10.0
STALL_SECONDS = 10.0
_EVENT_STREAM = "text/event-stream"
_READ_RECORDS = 256


class Filtered(Query, frozen=True):
    subject: Name | None = None
    type: Name | None = None
    source: Name | None = None

    @property
    def wanted(self) -> Filter:
        return Filter(self.subject, self.type, self.source)


class EventsQuery(Filtered, frozen=True):
    after: Seq = 0
    limit: Limit = DEFAULT_LIMIT


class StreamQuery(Filtered, frozen=True):
    after: Annotated[Seq, Meta(description="Without it, the stream starts from now")] | None = None


@routes.post(
    "/v1/events",
    WRITERS,
    accepts={
        JSON: ENVELOPE | list[ENVELOPE],
        cloudevents.NDJSON: str,
        cloudevents.STRUCTURED: ENVELOPE,
        cloudevents.BATCH: list[ENVELOPE],
    },
)
async def post_events(call: Call) -> Receipt:
    """Log events, all or none. The answer comes once they are durable."""
    backend, caller = call.backend, call.caller
    body = await call.body()
    events, size = cloudevents.read_events(call.request.headers, body), len(body)
    del body
    await authorise(backend, caller, events)
    if caller.node is not None:
        backend.heartbeat(caller.node)
    return await backend.submit(events, caller.name, size)


@routes.get("/v1/events", READERS, answer=Page[Line])
async def list_events(call: Call, query: EventsQuery) -> Page[Raw]:
    """Stored records, oldest first. A page of large ones may hold fewer than `limit`."""
    store, head = call.backend.store, call.backend.state.seq
    items: list[Raw] = []
    after, size = query.after, 0
    while True:
        wanted = min(query.limit + 1 - len(items), _READ_RECORDS)
        lines = await store.read(after, wanted, until=head, **query.wanted._asdict())
        for line in lines:
            if len(items) == query.limit or size > limits.BODY_BYTES:
                return Page(items, seq_of(bytes(items[-1])))
            items.append(Raw(line_for(call.caller, line)))
            size += len(line)
        if len(lines) < wanted:
            return Page(items, None)
        after = seq_of(lines[-1])


@routes.get("/v1/events/stream", READERS, media=_EVENT_STREAM)
async def stream_events(call: Call, query: StreamQuery) -> web.StreamResponse:
    """Records as they are logged, as server-sent events. `Last-Event-ID` resumes it."""
    feed, state = call.services.feed, call.backend.state
    after = _resumed_from(call.request, state.seq if query.after is None else query.after)
    response = web.StreamResponse(headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
    response.content_type = _EVENT_STREAM
    await response.prepare(call.request)
    text = b": connected\n\n"
    while not feed.closed and call.still_authorised():
        if not await _deliver(call.request, response, text):
            break
        text, after = await feed.next(after, query.wanted, call.caller, KEEPALIVE_SECONDS)
        text = text or b": keep-alive\n\n"
    return response


def _resumed_from(request: web.Request, otherwise: int) -> int:
    last = request.headers.get("Last-Event-ID")
    if not last:
        return otherwise
    if not (last.isascii() and last.isdigit() and len(last) < 19):
        raise Invalid(f"Last-Event-ID must be a `seq`, not {last[:60]!r}")
    return int(last)


async def _deliver(request: web.Request, response: web.StreamResponse, text: bytes) -> bool:
    """A reader that has stalled is dropped. It loses nothing: it can resume from the log."""
    try:
        async with asyncio.timeout(STALL_SECONDS):
            await response.write(text)
    except (TimeoutError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()
        return False
    return True
