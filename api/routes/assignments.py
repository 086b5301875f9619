"""The agents' long poll, and tasks' output, which stays on its node until someone asks."""

import time
from typing import Annotated

from aiohttp import web
from msgspec import Meta, MsgspecError, Struct
from msgspec.json import Decoder
from msgspec.structs import astuple, replace

from allotd.api.agents.encoding import encode_assignments
from allotd.api.auth.callers import ADMINS
from allotd.api.call import Call
from allotd.api.http.paging import Limit, page_by_id
from allotd.api.http.routing import JSON, Query, Routes
from allotd.api.http.throttle import stream
from allotd.api.queries.archive import archived_allocations, archived_job
from allotd.events import limits
from allotd.events.data import check_name
from allotd.events.errors import Forbidden, Invalid, NotFound, Unauthenticated, Unavailable
from allotd.events.headers import AGENT_HEADER, COMPACT_HEADER
from allotd.projections.state.lifecycles import ACTIVE
from allotd.projections.views.assignments import Assignments, Output, Tail, assignments, compact

routes = Routes()

Wait = Annotated[float, Meta(ge=0, le=86_400)]

_LONGEST_READ_SECONDS = 30
_decode_tails = Decoder(Annotated[list[Tail], Meta(max_length=1000)]).decode


class PollQuery(Query, frozen=True):
    version: str | None = None
    wait: Wait = 15
    after: str = ""
    limit: Annotated[Limit, Meta(description="Without it, the list is whole")] | None = None


class OutputQuery(Query, frozen=True):
    offset: Annotated[int, Meta(ge=0, le=2**53)] = 0
    wait: Wait = 0
    paces: Annotated[bool, Meta(description="A `paced` task waits for this reader")] = False


class Passed(Struct):
    """False if the reader had gone, or a tail was not of a task on the node."""

    passed: bool


@routes.get(
    "/v1/nodes/{id}/assignments", ADMINS | {"agent", "auditor"}, answer=Assignments, urgent=True
)
async def get_assignments(call: Call, id: str, query: PollQuery) -> web.StreamResponse:
    """All that should run on a node. Unless an auditor asks, it counts as a heartbeat.

    With the `version` of an earlier answer, it waits up to `wait` seconds for a change. An agent
    that has just started sends an empty one. That is refused with 409 while the node has another
    agent, as told by the header `Allotd-Agent`.
    """
    agent = call.request.headers.get(AGENT_HEADER)
    if agent is not None:
        check_name(AGENT_HEADER, agent)
    listing = await poll(call, id, query, agent)
    if call.request.headers.get(COMPACT_HEADER, "1") != "1":
        listing = compact(listing)
    return await stream(call.request, encode_assignments(listing))


async def poll(call: Call, id: str, query: PollQuery, agent: str | None) -> Assignments:
    call.check_node(id)
    backend, agents = call.backend, call.services.agents
    is_agent = call.caller.role != "auditor"
    if is_agent:
        if agent or query.version is not None:
            agents.identities.admit(id, agent)
        backend.heartbeat(id)
    if query.version is None:
        return _paged(assignments(backend.state, id, backend.now()), query)
    await agents.wait(id, query.version, query.wait, is_agent=is_agent)
    if not call.still_authorised():
        raise Unauthenticated("the token has been revoked")
    reads = agents.take_reads(id, afresh=not query.version) if is_agent else ()
    streams = agents.streams.take(id) if is_agent else ()
    listing = assignments(backend.state, id, backend.now())
    return _paged(replace(listing, reads=reads, streams=streams), query)


@routes.post("/v1/nodes/{id}/reads/{read}", ADMINS | {"agent"})
async def answer_read(call: Call, id: str, read: str, body: Output) -> Passed:
    """An agent's answer to one of the `reads` in its assignments."""
    call.check_node(id)
    return Passed(call.services.agents.answer(id, read, body))


@routes.get("/v1/allocations/{id}/output", ADMINS | {"submitter", "auditor"})
async def get_output(call: Call, id: str, query: OutputQuery) -> Output:
    """A piece of a task's output, fetched from its node. Waits up to `wait` seconds for one.

    If the node does not answer, an ended task's last 64 KiB are given.
    """
    state, store = call.backend.state, call.backend.store
    found = state.allocations.get(id) or (await archived_allocations(store, state, [id])).get(id)
    if found is None or found.job is None or found.node is None:
        raise NotFound(f"there is no allocation {id} of a job")
    job = state.jobs.get(found.job) or await archived_job(store, state, found.job)
    if not call.caller.reads_whole(job.identity if job else ""):
        raise Forbidden(f"the job {found.job} is not {call.caller.name}'s")
    wait = min(query.wait, _LONGEST_READ_SECONDS)
    agents, ended = call.services.agents, found.status not in ACTIVE
    if ended and not agents.is_polling(found.node) and (kept := await _kept(call, id, query)):
        return replace(kept, unanswered=True)
    # An auditor only looks.
    paces = query.paces and call.caller.role != "auditor"
    try:
        output = await agents.read(
            call.caller.name, found.node, id, query.offset, wait, paces=paces
        )
    except Unavailable:
        if kept := await _kept(call, id, query):
            return replace(kept, unanswered=True)
        raise
    # The agent may have deleted the output, or forgotten the task.
    if output.ended and not output.data and (kept := await _kept(call, id, query)) and kept.data:
        return kept
    return output


async def _kept(call: Call, id: str, query: OutputQuery) -> Output | None:
    if (tail := await call.services.sidecar.tails.get(id)) is None:
        return None
    start, data = tail
    offset = max(query.offset, start)
    return Output(data[offset - start :], offset, ended=True, size=start + len(data))


@routes.post("/v1/nodes/{id}/tails", ADMINS | {"agent"}, accepts={JSON: list[Tail]})
async def keep_tails(call: Call, id: str) -> Passed:
    """The last 64 KiB of the output of tasks that have ended on a node, to keep beside the log."""
    call.check_node(id)
    try:
        tails = _decode_tails(await call.body())
    except (MsgspecError, RecursionError, UnicodeError) as error:
        raise Invalid(str(error)[:500]) from None
    if any(len(tail.data) > limits.TAIL_BYTES or not 0 <= tail.offset <= 2**53 for tail in tails):
        raise Invalid(f"a tail has at most {limits.TAIL_BYTES} bytes, from an offset of 0 or more")
    known = call.backend.state.allocations
    own = [t for t in tails if (each := known.get(t.allocation)) and each.job and each.node == id]
    await call.services.sidecar.tails.put([astuple(tail) for tail in own], time.time())
    return Passed(len(own) == len(tails))


def _paged(whole: Assignments, query: PollQuery) -> Assignments:
    if query.limit is None and not query.after:
        return whole
    by_id = {item.id: item for item in whole.items}
    page = page_by_id(by_id, query.after, query.limit or len(by_id), lambda item: item)
    return replace(whole, items=tuple(page.items), next=page.next)
