"""What jobs need, and the log must not hold."""

from typing import Annotated

from aiohttp import hdrs, web
from msgspec import Meta, Struct

from allotd.api.auth.callers import ADMINS
from allotd.api.call import Call
from allotd.api.http.bodies import arriving
from allotd.api.http.routing import Query, Routes
from allotd.events import limits
from allotd.events.errors import Invalid, NotFound
from allotd.events.log.sidecar.attachments import PART_BYTES

routes = Routes()

BYTES = "application/octet-stream"


class Attachment(Struct):
    digest: str
    size: int


class PartQuery(Query, frozen=True):
    part: Annotated[int, Meta(ge=0, lt=2**31, description="Only this MiB of it")] | None = None


@routes.post("/v1/attachments", ADMINS | {"submitter"}, accepts={BYTES: str})
async def upload_attachment(call: Call) -> Attachment:
    """Store the body, for the caller's jobs to name by its digest.

    One that no job names is deleted after an hour.
    """
    request = call.request
    if hdrs.CONTENT_ENCODING in request.headers or hdrs.TRANSFER_ENCODING in request.headers:
        raise Invalid("send an attachment as it is, with its Content-Length")
    size = request.content_length or 0
    chunks = arriving(request, limits.ATTACHMENT_BYTES)
    return Attachment(await call.services.sidecar.upload(call.caller.identity, size, chunks), size)


@routes.get("/v1/attachments/{digest}", ADMINS | {"submitter", "agent"}, media=BYTES)
async def get_attachment(call: Call, digest: str, query: PartQuery) -> web.StreamResponse:
    """An attachment, for its owner, an admin, or the agent of a node with a task that names it."""
    attachments = call.services.sidecar.attachments
    found = await attachments.find(digest)
    if found is None or not _may_read(call, digest, found.owner):
        raise NotFound(f"there is no attachment {digest} that this token may read")
    if query.part is not None:
        return web.Response(body=await attachments.part(digest, query.part), content_type=BYTES)
    response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: BYTES})
    response.content_length = found.size
    await response.prepare(call.request)
    for part in range(-(-found.size // PART_BYTES)):
        await response.write(await attachments.part(digest, part))
        call.confirm_token()
    return response


def _may_read(call: Call, digest: str, owner: str) -> bool:
    caller, state = call.caller, call.backend.state
    if caller.role != "agent":
        return caller.role == "admin" or caller.owns(state.identities.of_stored(owner))
    node = state.nodes.get(caller.node or "")
    here = state.allocations if caller.node is None else node.allocations if node else {}
    return any(
        digest in job.group(each.task).task.attachments.values()
        for each in here.values()
        if each.active and (job := state.jobs.get(each.job or ""))
    )
