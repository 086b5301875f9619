"""Posting events, and reading them back."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated

import structlog
from aiohttp import web
from msgspec import Meta, Raw

from allotd.api.auth.callers import READERS, WRITERS
from allotd.api.auth.redaction import line_for
from allotd.api.call import Call
from allotd.api.http import cloudevents, dialects
from allotd.api.http.openapi import ENVELOPE
from allotd.api.http.paging import DEFAULT_LIMIT, Limit, Order, Seq, V
from allotd.api.http.routing import JSON, Query, Routes
from allotd.api.queries import scanning
from allotd.api.queries.scanning import Filter, seq_of
from allotd.events import limits
from allotd.events.config import Config
from allotd.events.data import Name
from allotd.events.errors import Invalid
from allotd.events.record import Line, Receipt
from allotd.events.times import Duration
from allotd.events.windows import WindowOpened
from allotd.projections.explain.fleet import unknown_labels, warnings_on_window
from allotd.projections.explain.open_queues import warnings_on_reconfiguring
from allotd.projections.state.cluster import State
from allotd.projections.views import Page

log = structlog.get_logger()

# A larger body can take seconds to decode, and the writer must not wait for that.
_DECODED_INLINE_BYTES = 2**19
routes = Routes()

KEEPALIVE_SECONDS = 10.0
STALL_SECONDS = 10.0
_EVENT_STREAM = "text/event-stream"


class Filtered(Query, frozen=True):
    subject: Name | None = None
    type: Name | None = None
    source: Name | None = None

    @property
    def wanted(self) -> Filter:
        return Filter(self.subject, self.type, self.source)


class EventsQuery(Filtered, frozen=True):
    after: Seq | None = None
    order: Order = "oldest"
    limit: Limit = DEFAULT_LIMIT


class StreamQuery(Filtered, frozen=True):
    after: Annotated[Seq, Meta(description="Without it, the stream starts from now")] | None = None
    every: Duration | None = None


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
async def post_events(call: Call, query: dialects.DialectQuery) -> Receipt:
    """Log events, all or none. The answer comes once they are durable."""
    backend, caller = call.backend, call.caller
    body = await call.body()
    size, warnings = len(body), list[str]()
    if query.dialect == "allotd":
        decode = partial(cloudevents.read_events, call.request.headers, body)
    else:
        decode = partial(dialects.read_messages, body, query, backend.state, warnings.append)
    events = decode() if size <= _DECODED_INLINE_BYTES else await asyncio.to_thread(decode)
    del body, decode
    if caller.node is not None:
        backend.heartbeat(caller.node)
    config = backend.state.config
    receipt = await call.submit(events, size)
    if backend.state.config is not config and any(type(e.data) is Config for e in events):
        for warning in warnings_on_reconfiguring(
            config, backend.state.config, backend.state.tokens
        ) + unknown_labels(backend.state, "`topology`", backend.state.config.topology):
            log.warning(warning)
            warnings.append(warning)
    for event in events:
        if isinstance(event.data, WindowOpened):
            warnings += warnings_on_window(backend.state, event.subject)
    receipt.warnings = tuple(warnings)
    return receipt


@routes.get("/v1/events", READERS, answer=Page[Line])
async def list_events(call: Call, query: EventsQuery) -> Page[Raw]:
    """Stored records. A page of large ones may hold fewer than `limit`."""
    head = call.backend.state.seq
    shown = partial(line_for, call.caller, call.backend.state.identities)
    return await page_of_events(call, query, lambda line: Raw(shown(line)), head)


async def page_of_events(
    call: Call,
    query: EventsQuery,
    view: Callable[[bytes], V],
    head: int,
    is_wanted: Callable[[bytes], bool] = bool,
) -> Page[V]:
    store = call.backend.store
    if query.order == "oldest":
        after = _within_log(call.backend.state, query.after or 0)
        lines = scanning.forwards(store, query.wanted, after, head, query.limit + 1)
    else:
        last = head if query.after is None else min(head, query.after - 1)
        lines = scanning.backwards(store, query.wanted, last)
    items: list[V] = []
    size, previous = 0, b""
    async with aclosing(lines):
        async for line in lines:
            if not is_wanted(line):
                continue
            if len(items) == query.limit or size > limits.BODY_BYTES:
                return Page(items, seq_of(previous))
            items.append(view(line))
            size, previous = size + len(line), line
    return Page(items, None)


@routes.get("/v1/events/stream", READERS, media=_EVENT_STREAM)
async def stream_events(call: Call, query: StreamQuery) -> web.StreamResponse:
    """Records as they are logged, as server-sent events. `Last-Event-ID` resumes it.

    With `every`, only the newest record is sent, at most that often, as a cheap signal of change.
    """
    if query.every is not None and (any(query.wanted) or query.every > KEEPALIVE_SECONDS):
        raise Invalid(f"`every` takes no filter, and is at most {KEEPALIVE_SECONDS:g}s")
    feed, state = call.services.feed, call.backend.state
    after = _resumed_from(call.request, state, state.seq if query.after is None else query.after)
    response = web.StreamResponse(headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
    response.content_type = _EVENT_STREAM
    await response.prepare(call.request)
    text = b": connected\n\n"
    while not feed.closed and call.still_authorised():
        if not await _deliver(call.request, response, text):
            break
        if query.every is not None:
            await asyncio.sleep(query.every)
        text, after = await feed.next(
            after, query.wanted, call.caller, KEEPALIVE_SECONDS, skip=query.every is not None
        )
        text = text or b": keep-alive\n\n"
    return response


def _resumed_from(request: web.Request, state: State, otherwise: int) -> int:
    """An id is a record's number, so one that was lost leads to the `log.restored`."""
    last = request.headers.get("Last-Event-ID")
    if not last:
        return _within_log(state, otherwise)
    if not (last.isascii() and last.isdigit() and len(last) < 19):
        raise Invalid(f"Last-Event-ID must be a `seq`, not {last[:60]!r}")
    return _within_log(state, state.numbering.seq_up_to(int(last)))


def _within_log(state: State, after: int) -> int:
    """A reader who is past the end of a restored log goes on from its `log.restored`."""
    restored = state.numbering.latest.seq
    return restored - 1 if restored and after > state.seq else after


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
