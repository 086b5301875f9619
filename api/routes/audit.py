"""What an auditor takes away: the records, a signed checkpoint of them, and proofs."""

from contextlib import aclosing
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from allotd.api.auth.callers import ADMINS, READERS
from allotd.api.call import Call
from allotd.api.http.cloudevents import NDJSON
from allotd.api.http.paging import Seq
from allotd.api.http.routing import Query, Routes
from allotd.events.errors import Unprocessable
from allotd.events.log import proofs
from allotd.events.log.reading import pages

routes = Routes()

_TEXT = "text/plain"

Size = Annotated[Seq, Meta(description="A checkpoint's count of records. By default, all")]


class ExportQuery(Query, frozen=True):
    after: Seq = 0
    until: Seq | None = None


class InclusionQuery(Query, frozen=True, kw_only=True):
    seq: Annotated[int, Meta(ge=1, le=2**53)]
    size: Size | None = None


class ConsistencyQuery(Query, frozen=True, kw_only=True):
    old: Annotated[Seq, Meta(description="The earlier checkpoint's count of records")]
    size: Size | None = None


@routes.get("/v1/checkpoint", READERS, media=_TEXT)
async def get_checkpoint(call: Call) -> web.Response:
    """A signed C2SP checkpoint of the log up to its head. A daemon without the key gives 503."""
    past, size = call.services.past, call.backend.state.seq
    return web.Response(text=past.keys.signer().sign(size, await past.tiles.hash((0, size))))


@routes.get("/v1/checkpoint/key", READERS, media=_TEXT)
async def get_checkpoint_key(call: Call) -> web.Response:
    """The public key that checks checkpoints, as in checkpoint.pub."""
    return web.Response(text=f"{call.services.past.keys.public}\n")


@routes.get("/v1/proofs/inclusion", READERS)
async def prove_inclusion(call: Call, query: InclusionQuery) -> proofs.InclusionProof:
    """The RFC 9162 proof that a record is in a checkpoint."""
    size = _within("size", query.size, call.backend.state.seq)
    return await proofs.prove_inclusion(
        call.services.past.tiles, _within("seq", query.seq, size), size
    )


@routes.get("/v1/proofs/consistency", READERS)
async def prove_consistency(call: Call, query: ConsistencyQuery) -> proofs.ConsistencyProof:
    """The RFC 9162 proof that the log only grew between two checkpoints."""
    size = _within("size", query.size, call.backend.state.seq)
    return await proofs.prove_consistency(
        call.services.past.tiles, _within("old", query.old, size), size
    )


@routes.get("/v1/export", ADMINS | {"auditor"}, media=NDJSON)
async def export(call: Call, query: ExportQuery) -> web.StreamResponse:
    """The records with `after` < `seq` <= `until`, byte for byte, one on a line."""
    until = _within("until", query.until, call.backend.state.seq)
    after = _within("after", query.after, until)
    response = web.StreamResponse()
    response.content_type = NDJSON
    await response.prepare(call.request)
    async with aclosing(pages(call.backend.store, after, until)) as log:
        async for lines in log:
            if not call.still_authorised() and call.request.transport:
                # Abort the response, since one that ended normally would look complete.
                call.request.transport.abort()
                break
            await response.write(b"\n".join([*lines, b""]))
    return response


def _within(name: str, given: int | None, end: int) -> int:
    if given is not None and given > end:
        raise Unprocessable(f"`{name}` is {given}, but the records end at seq {end}")
    return end if given is None else given
