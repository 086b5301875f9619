"""The API's routes as typed methods."""

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec
import msgspec.inspect

from allotd.api.client.credentials import DEFAULT_URL, Credentials
from allotd.api.client.sessions import find_session
from allotd.api.client.tolerance import known_part
from allotd.api.client.transport import Transport, Unreachable, route
from allotd.events import codec, facts, limits
from allotd.events.commands import JobCancelled, JobSignalled, JobSubmitted, RequeueRequested
from allotd.events.config import Config
from allotd.events.data import Data
from allotd.events.decisions import LogRestored, Role
from allotd.events.envelope import Event, encode_events
from allotd.events.errors import TooLarge, Unprocessable
from allotd.events.headers import AGENT_HEADER, COMPACT_HEADER
from allotd.events.record import Line, Receipt, Result
from allotd.events.signal_names import SignalName
from allotd.events.signals import Audience
from allotd.projections import views
from allotd.projections.views import Page, RevokedToken
from allotd.projections.views.assignments import Assignments, Output, OutputRead, expand
from allotd.projections.views.streams import Closed, Open

# These load asyncio and aiohttp, which a brief command does without.
if TYPE_CHECKING:
    from allotd.api.client.proxies import NodeRegistered, Quantities
    from allotd.api.client.streams import Stream

T = TypeVar("T")

At = int | datetime | str | None
"""What was known at a `seq` or a time."""
Effective = datetime | str | None
"""What was true at a time, by all that is known now."""

_PAGE_ITEMS = 1000
_SLOWEST_BYTES_PER_SECOND = 100_000
_decoder = cache(codec.decoder)


class _Secret(msgspec.Struct):
    token: str
    warnings: tuple[str, ...] = ()


class _Attachment(msgspec.Struct):
    digest: str


class NotEntered(Unprocessable):
    """`code` is what a shell would exit with, if the command could not be run."""

    def __init__(self, detail: str, code: int | None) -> None:
        super().__init__(detail)
        self.code = code


class Client:
    """A connection to a cluster, to be used with `async with`.

    Arguments left out come from ALLOTD_URL, ALLOTD_TOKEN and ALLOTD_CA_FILE. With no token, it
    signs in as the commands do. A daemon that fails, or is silent for `timeout` seconds, is left
    for the next of `urls`, and a request is tried again for `patience` seconds.
    Methods raise a `Refusal`, or `Unreachable`.
    """

    def __init__(
        self,
        urls: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        ca_file: Path | str | None = None,
        timeout: float = 10,
        patience: float = 30,
    ) -> None:
        from allotd.api.client.concurrent import ConcurrentTransport

        urls, token = urls or os.environ.get("ALLOTD_URL"), token or os.environ.get("ALLOTD_TOKEN")
        ca_file = ca_file or os.environ.get("ALLOTD_CA_FILE")
        session = None if token else find_session(urls, ca_file)
        credentials = session or Credentials.of(urls or DEFAULT_URL, token or "", ca_file)
        self.transport: Transport = ConcurrentTransport(credentials, timeout, patience)

    @classmethod
    def over(cls, transport: Transport) -> Self:
        client = cls.__new__(cls)
        client.transport = transport
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.transport.close()

    async def post(self, events: Sequence[Event]) -> Receipt:
        """Log a batch, all or nothing.

        Events without an `id` are given one, in place, so that no retry logs them twice: neither
        this method's own, nor the caller's with the same list.
        """
        for event in events:
            event.id = event.id or os.urandom(16).hex()
        answer = await self.transport.request("POST", route("events"), body=encode_events(events))
        receipt = self._decode(answer, Receipt)
        self.transport.written = max(self.transport.written, receipt.seq)
        return receipt

    async def send(self, subject: str, data: Data) -> Result:
        """Log one event."""
        return (await self.post([Event(subject, data)])).results[0]

    async def submit(self, job: str, spec: JobSubmitted | Mapping[str, Any]) -> Result:
        """Submit a job, given as a struct or as the plain `data` of `job.submitted`."""
        checked = spec if isinstance(spec, JobSubmitted) else codec.convert(spec, JobSubmitted)
        return await self.send(job, checked)

    async def cancel(self, job: str, *, indices: str | None = None) -> Result:
        return await self.send(job, JobCancelled(indices))

    async def requeue(
        self, job: str, *, indices: str | None = None, failed: bool = False
    ) -> Result:
        return await self.send(job, RequeueRequested(indices, failed))

    async def signal(
        self, job: str, signal: str, *, indices: str | None = None, to: Audience = "all"
    ) -> Result:
        return await self.send(job, JobSignalled(indices, signal=SignalName.of(signal), to=to))

    async def upload(self, content: bytes) -> str:
        """Store an attachment. Returns the digest by which a task names it."""
        if len(content) > limits.ATTACHMENT_BYTES:
            raise TooLarge(f"an attachment holds at most {limits.ATTACHMENT_BYTES // 2**20} MiB")
        path, wait = route("attachments"), len(content) / _SLOWEST_BYTES_PER_SECOND
        answer = await self.transport.request("POST", path, body=content, wait=wait)
        return self._decode(answer, _Attachment).digest

    async def download(self, digest: str) -> AsyncIterator[bytes]:
        path = route("attachments", digest)
        for part in count():
            if not (data := await self.transport.request("GET", path, {"part": part})):
                return
            yield data

    async def enter(self, allocation: str, request: Open) -> "Stream":
        """Start a step in a running task, attach to its command, or reach one of its ports."""
        from allotd.api.client.streams import Stream

        stream = Stream(await self.transport.connect(route("allocations", allocation, "stream")))
        try:
            await stream.send(request)
            if isinstance(answer := await stream.read(), Closed):
                raise NotEntered(answer.error or "it was refused", answer.code)
        except BaseException:
            await stream.close()
            raise
        return stream

    async def get(self, kind: type[T], path: str, **query: object) -> T:
        """Any route that answers JSON. Make `path` with `route`."""
        return self._decode(
            await self.transport.request("GET", path, msgspec.to_builtins(query)), kind
        )

    async def items(self, kind: type[T], path: str, **query: object) -> AsyncIterator[T]:
        """Every item of any list, a page at a time."""
        query.setdefault("limit", _PAGE_ITEMS)
        while True:
            page: Page[T] = await self.get(Page[kind], path, **query)  # type: ignore[valid-type]
            for item in page.items:
                yield item
            if page.next is None or not page.items:
                return
            query["after"] = page.next

    async def cluster(self, *, at: At = None) -> views.ClusterView:
        return await self.get(views.ClusterView, route("cluster"), at=at)

    async def node(self, id: str, *, at: At = None, effective: Effective = None) -> views.NodeView:
        return await self.get(views.NodeView, route("nodes", id), at=at, effective=effective)

    def nodes(self, *, at: At = None, effective: Effective = None) -> AsyncIterator[views.NodeView]:
        return self.items(views.NodeView, route("nodes"), at=at, effective=effective)

    async def allocation(
        self, id: str, *, at: At = None, effective: Effective = None
    ) -> views.AllocationView:
        path = route("allocations", id)
        return await self.get(views.AllocationView, path, at=at, effective=effective)

    def allocations(
        self,
        *,
        node: str | None = None,
        job: str | None = None,
        active: bool = False,
        at: At = None,
        effective: Effective = None,
    ) -> AsyncIterator[views.AllocationView]:
        query = {"node": node, "job": job, "active": active or None}
        path = route("allocations")
        return self.items(views.AllocationView, path, **query, at=at, effective=effective)

    async def job(self, id: str, *, at: At = None) -> views.JobView:
        return await self.get(views.JobView, route("jobs", id), at=at)

    def jobs(
        self,
        *,
        queue: str | None = None,
        status: str | None = None,
        name: str | None = None,
        user: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        at: At = None,
        forecasts: bool = False,
    ) -> AsyncIterator[views.JobView]:
        """With `since`, archived jobs are found too."""
        query = {"queue": queue, "status": status, "name": name, "user": user}
        query["forecasts"] = "true" if forecasts else None
        return self.items(views.JobView, route("jobs"), **query, since=since, until=until, at=at)

    async def forecast(self, spec: JobSubmitted | Mapping[str, Any]) -> views.Rehearsal:
        """When the job would start if it were submitted now."""
        answer = await self.transport.request("POST", route("forecast"), body=codec.encode(spec))
        return self._decode(answer, views.Rehearsal)

    async def why(self, job: str, *, at: At = None) -> views.WhyView:
        return await self.get(views.WhyView, route("jobs", job, "why"), at=at)

    async def queue(self, path: str, *, at: At = None) -> views.QueueView:
        return await self.get(views.QueueView, route("queues", path), at=at)

    def queues(self, *, at: At = None) -> AsyncIterator[views.QueueView]:
        return self.items(views.QueueView, route("queues"), at=at)

    def users(self, *, at: At = None) -> AsyncIterator[views.UserView]:
        return self.items(views.UserView, route("users"), at=at)

    def pools(self, *, at: At = None) -> AsyncIterator[views.PoolView]:
        return self.items(views.PoolView, route("pools"), at=at)

    def parked(self, *, at: At = None) -> AsyncIterator[views.ParkedView]:
        return self.items(views.ParkedView, route("parked"), at=at)

    def events(
        self,
        *,
        after: int = 0,
        subject: str | None = None,
        type: str | None = None,
        source: str | None = None,
    ) -> AsyncIterator[Line]:
        """Stored records, with `data` left as JSON."""
        query = {"after": after, "subject": subject, "type": type, "source": source}
        return self.items(Line, route("events"), **query)

    async def events_after(self, seq: int, recorded: datetime | None = None) -> Page[Line]:
        """A page of what follows a record, for a reader who keeps its place.

        A restore gives the `seq`s that it lost to new records. If this one was lost, as its
        `recorded` shows, the page starts at the `log.restored`.
        """
        if recorded is None:
            return await self.get(Page[Line], route("events"), after=seq)
        page = await self.get(Page[Line], route("events"), after=seq - 1)
        if page.items and (page.items[0].seq, page.items[0].recorded) == (seq, recorded):
            return Page(page.items[1:], page.next)
        restores = [line async for line in self.events(type=LogRestored.TYPE) if line.seq <= seq]
        unseen = [line for line in restores if line.recorded > recorded] or restores[-1:]
        after = unseen[0].seq - 1 if unseen else seq
        return await self.get(Page[Line], route("events"), after=after)

    async def config(self, *, at: At = None) -> Config:
        return await self.get(Config, route("config"), at=at)

    async def clock(self, *, follow: bool = False) -> views.ClockView:
        """The time that events are dated by. `follow` first steps it to the system's clock."""
        if not follow:
            return await self.get(views.ClockView, route("clock"))
        answer = await self.transport.request("POST", route("clock", "follow"))
        return self._decode(answer, views.ClockView)

    async def assignments(
        self, node: str, version: str | None = None, *, wait: float = 15, agent: str | None = None
    ) -> Assignments:
        """What should run on a node. With a `version`, wait for the list to differ from it.

        It counts as the node's heartbeat. With an `agent` id, other agents' polls are refused.
        """
        query = {} if version is None else {"version": version, "wait": wait}
        path = route("nodes", node, "assignments")
        headers = {COMPACT_HEADER: "2"} | ({AGENT_HEADER: agent} if agent else {})
        answer = await self.transport.request("GET", path, query, wait=wait, headers=headers)
        return expand(self._decode(answer, Assignments))

    async def output(
        self, allocation: str, offset: int = 0, *, wait: float = 0, paces: bool = False
    ) -> Output:
        """A piece of a task's output, from its node. Wait up to `wait` seconds for one.

        With `paces`, a `paced` task waits for this reader rather than drop what it has not read.
        """
        path = route("allocations", allocation, "output")
        query = {"offset": offset, "wait": wait, "paces": paces or None}
        return self._decode(await self.transport.request("GET", path, query, wait=wait), Output)

    async def answer_read(self, node: str, read: OutputRead, output: Output) -> None:
        """An agent's reply to one of the `reads` in its assignments."""
        path = route("nodes", node, "reads", read.id)
        await self.transport.request("POST", path, body=codec.encode(output))

    async def register(self, node: str, capacity: "Quantities", **fields: Any) -> "NodeRegistered":
        """Register a node. `fields` are those of `node.registered`, such as `labels`."""
        from allotd.api.client.proxies import NodeRegistered

        await self.send(node, codec.convert({"capacity": capacity, **fields}, facts.NodeRegistered))
        return NodeRegistered(self, node)

    async def checkpoint(self) -> str:
        return (await self.transport.request("GET", route("checkpoint"))).decode()

    def tokens(self) -> AsyncIterator[views.TokenView]:
        return self.items(views.TokenView, route("tokens"))

    async def issue_token(
        self,
        name: str,
        role: Role,
        *,
        node: str | None = None,
        user: str | None = None,
        cluster: str | None = None,
        expires: datetime | str | float | None = None,
        on_warning: Callable[[str], None] = lambda warning: None,
    ) -> str:
        """The secret, which is shown only this once."""
        fields: dict[str, object] = {"name": name, "role": role, "node": node, "user": user}
        fields |= {"cluster": cluster, "expires": expires}
        body = codec.encode({field: value for field, value in fields.items() if value is not None})
        answer = await self.transport.request("POST", route("tokens"), body=body, repeatable=False)
        issued = self._decode(answer, _Secret)
        for warning in issued.warnings:
            on_warning(warning)
        return issued.token

    async def revoke_token(self, name: str) -> RevokedToken:
        answer = await self.transport.request("DELETE", route("tokens", name), repeatable=False)
        return self._decode(answer, RevokedToken)

    def _decode(self, answer: bytes, kind: type[T]) -> T:
        try:
            try:
                decoded: T = _decoder(kind).decode(answer)  # type: ignore[arg-type]
            except msgspec.ValidationError:
                known = known_part(msgspec.json.decode(answer), msgspec.inspect.type_info(kind))
                decoded = _decoder(kind).decode(msgspec.json.encode(known))  # type: ignore[arg-type]
        except msgspec.DecodeError as error:
            cause = f"it is not allotd, or is a version that this one can't read ({error})"
            raise Unreachable(self.transport.url, cause) from None
        return decoded
