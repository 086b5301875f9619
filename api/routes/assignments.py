"""The agents' long poll, and tasks' output, which stays on its node until someone asks."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from allotd.api.agents.encoding import encode_assignments
from allotd.api.auth.callers import ADMINS
from allotd.api.call import Call
from allotd.api.http.paging import Limit, page_by_id
from allotd.api.http.routing import Query, Routes
from allotd.api.http.throttle import stream
from allotd.api.http.versions import caller_version
from allotd.api.queries.archive import archived_allocations, archived_job
from allotd.events.data import check_name
from allotd.events.errors import Forbidden, NotFound, Unauthenticated
from allotd.events.versions import AGENT_HEADER
from allotd.projections.views.assignments import Assignments, Output, assignments

routes = Routes()

Wait = Annotated[float, Meta(ge=0, le=86_400)]

_LONGEST_READ_SECONDS = 30


class PollQuery(Query, frozen=True):
    version: str | None = None
    wait: Wait = 15
    after: str = ""
    limit: Annotated[Limit, Meta(description="Without it, the list is whole")] | None = None


class OutputQuery(Query, frozen=True):
    offset: Annotated[int, Meta(ge=0, le=2**53)] = 0
    wait: Wait = 0


class Passed(Struct):
    """False if the reader had gone."""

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
    edition, agent = caller_version(call.request), call.request.headers.get(AGENT_HEADER)
    if agent is not None:
        check_name(AGENT_HEADER, agent)
    listing = await poll(call, id, query, agent)
    return await stream(call.request, encode_assignments(listing, edition))


async def poll(call: Call, id: str, query: PollQuery, agent: str | None) -> Assignments:
    _check_node(call, id)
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
    return _paged(replace(assignments(backend.state, id, backend.now()), reads=reads), query)


@routes.post("/v1/nodes/{id}/reads/{read}", ADMINS | {"agent"})
async def answer_read(call: Call, id: str, read: str, body: Output) -> Passed:
    """An agent's answer to one of the `reads` in its assignments."""
    _check_node(call, id)
    return Passed(call.services.agents.answer(id, read, body))


@routes.get("/v1/allocations/{id}/output", ADMINS | {"submitter", "auditor"})
async def get_output(call: Call, id: str, query: OutputQuery) -> Output:
    """A piece of a task's output, fetched from its node. Waits up to `wait` seconds for one."""
    state, store = call.backend.state, call.backend.store
    found = state.allocations.get(id) or (await archived_allocations(store, state, [id])).get(id)
    if found is None or found.job is None or found.node is None:
        raise NotFound(f"there is no allocation {id} of a job")
    job = state.jobs.get(found.job) or await archived_job(store, state, found.job)
    if not call.caller.reads_whole(job.owner if job else ""):
        raise Forbidden(f"the job {found.job} is not {call.caller.name}'s")
    wait = min(query.wait, _LONGEST_READ_SECONDS)
    return await call.services.agents.read(call.caller.name, found.node, id, query.offset, wait)


def _paged(whole: Assignments, query: PollQuery) -> Assignments:
    if query.limit is None and not query.after:
        return whole
    by_id = {item.id: item for item in whole.items}
    page = page_by_id(by_id, query.after, query.limit or len(by_id), lambda item: item)
    return replace(whole, items=tuple(page.items), next=page.next)


def _check_node(call: Call, node: str) -> None:
    if call.caller.node not in (None, node):
        raise Forbidden(f"this token is for the node {call.caller.node}, not {node}")
