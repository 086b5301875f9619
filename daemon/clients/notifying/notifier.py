"""Follows the log from a stored position. A crash may repeat a message, but loses none."""

import asyncio
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
import structlog

from allotd.api.client import Client, route
from allotd.daemon.clients.notifying.destinations import Destinations
from allotd.daemon.clients.notifying.outbox import Message, Outbox
from allotd.events.commands import JobCancelled, RequeueRequested
from allotd.events.decisions import (
    AllocationMarkedIdle,
    AllocationPreempted,
    JobFinished,
    JobPlaced,
    JobRequeued,
    NodeLost,
)
from allotd.events.errors import Invalid, Overloaded, Unavailable
from allotd.events.log.folder import write_whole
from allotd.events.record import Line
from allotd.events.times import describe_duration
from allotd.projections.views import JobView, Page

_POLL_SECONDS = 1
_AT_ONCE_SECONDS = 120
_NOTICES = {
    JobPlaced.TYPE: "started",
    AllocationMarkedIdle.TYPE: "idle",
    **{kind.TYPE: "requeued" for kind in (JobRequeued, RequeueRequested, AllocationPreempted)},
    **{kind.TYPE: "" for kind in (JobFinished, JobCancelled)},
}
"""What each type of event tells of. An empty notice stands for the job's outcome."""

log = structlog.get_logger()


class Progress(msgspec.Struct):
    seq: int
    unsent: list[Message] = []
    recorded: datetime | None = None


class Notifier:
    def __init__(self, client: Client, destinations: Destinations, file: Path) -> None:
        self._client, self._destinations, self._file = client, destinations, file
        self._outboxes: dict[tuple[str | None, int], Outbox] = {}
        self._senders = asyncio.TaskGroup()
        self._last_about_tasks: tuple[object, float] = None, 0

    async def run(self) -> None:
        """On its first start it begins at the present."""
        head = (await self._client.cluster()).seq
        try:
            self._progress = msgspec.json.decode(self._file.read_bytes(), type=Progress)
        except FileNotFoundError:
            self._progress = Progress(head)
        except msgspec.DecodeError:
            raise Invalid(f"{self._file} is damaged; delete it to go on from now") from None
        try:
            async with self._senders:
                for message in self._progress.unsent:
                    self._queue(message)
                await self._follow()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self._save()

    async def _follow(self) -> None:
        self._save()
        log.info("following the log", seq=self._progress.seq)
        while True:
            more = False
            with suppress(ConnectionError, Unavailable, Overloaded):
                more = await self._read()
            await asyncio.sleep(0 if more else _POLL_SECONDS)

    async def _read(self) -> bool:
        """Returns whether the log has more."""
        page = await self._client.events_after(self._progress.seq, self._progress.recorded)
        messages = [message for line in page.items for message in await self._messages(line)]
        if page.items:
            self._progress.seq, self._progress.recorded = (
                page.items[-1].seq,
                page.items[-1].recorded,
            )
            for message in messages:
                self._queue(message)
            self._save()
        return page.next is not None

    async def _messages(self, line: Line) -> list[Message]:
        if line.type == NodeLost.TYPE:
            title = f"allotd: node {line.subject} is lost"
            body = f"Its heartbeats stopped before {line.time:%F %T} UTC."
            return [Message(None, n, title, body) for n in range(len(self._urls(None)))]
        if (notice := _NOTICES.get(line.type)) is None:
            return []
        # A cancellation may be of some tasks only, or of a job that had ended.
        if line.type == JobCancelled.TYPE and not await self._is_the_end(line):
            return []
        job = await self._job_of(line)
        if job is None:
            return []
        notice, user = notice or job.status, job.user or job.owner
        wanted = self._destinations.outcomes if job.notify is None else job.notify
        count = len(self._urls(user)) if notice in (*wanted, "idle") else 0
        if count and notice == "started" and not await self._is_the_first(line):
            return []
        return [Message(user, n, *_describe(job, notice)) for n in range(count)]

    async def _job_of(self, line: Line) -> JobView | None:
        if line.type in (AllocationPreempted.TYPE, AllocationMarkedIdle.TYPE):
            id = (await self._client.allocation(line.subject)).job
            # A job that has many tasks evicted or marked at once is told so once.
            news, (last, told) = (id, bytes(line.data)), self._last_about_tasks
            self._last_about_tasks = news, line.recorded.timestamp()
            is_repeat = news == last and line.recorded.timestamp() < told + _AT_ONCE_SECONDS
            return await self._client.job(id) if id and not is_repeat else None
        return await self._client.job(line.subject)

    async def _is_the_first(self, line: Line) -> bool:
        query = {"subject": line.subject, "type": line.type, "limit": 1}
        return (await self._client.get(Page[Line], route("events"), **query)).items[
            0
        ].seq == line.seq

    async def _is_the_end(self, line: Line) -> bool:
        earlier = {"subject": line.subject, "order": "newest", "after": line.seq + 1, "limit": 1000}
        page = await self._client.get(Page[Line], route("events"), **earlier)
        return [each.seq for each in page.items if _ends(each)] == [line.seq]

    def _queue(self, message: Message) -> None:
        key = self._destinations.key_of(message.user), message.position
        if key not in self._outboxes:
            self._outboxes[key] = Outbox(self._urls, self._save)
            self._senders.create_task(self._outboxes[key].run())
        self._outboxes[key].add(message)

    def _urls(self, user: str | None) -> tuple[str, ...]:
        return (
            self._destinations.for_admins() if user is None else self._destinations.for_user(user)
        )

    def _save(self) -> None:
        self._progress.unsent = [each for outbox in self._outboxes.values() for each in outbox]
        write_whole(self._file, msgspec.json.encode(self._progress))


def _ends(line: Line) -> bool:
    if line.type == JobCancelled.TYPE:
        return msgspec.json.decode(line.data).get("indices") is None
    return line.type == JobFinished.TYPE


def _describe(job: JobView, notice: str) -> tuple[str, str]:
    """A job is named as its owner knows it: by its name, or else its id, and by its number."""
    outcome = f"was {notice}" if notice in ("cancelled", "requeued") else notice
    called = f"{job.number} ({job.name})" if job.name else job.id
    if notice == "idle":
        warning = (
            "If they stay idle as long again, it may be stopped for a job that waits for them."
        )
        return f"allotd: job {called} leaves its GPUs idle", warning
    if notice in ("started", "requeued"):
        return f"allotd: job {called} {outcome}", f"For more: allotd jobs {job.number}"
    ran = job.started and job.finished and max((job.finished - job.started).total_seconds(), 0)
    lines = (
        f"Job {called} {outcome}.",
        job.message and f"{job.message[:1].upper()}{job.message[1:]}.",
        ran and f"It ran for {describe_duration(round(ran))} in queue {job.queue}.",
        f"For more: allotd jobs {job.number}",
    )
    return f"allotd: job {called} {outcome}", "\n".join(str(line) for line in lines if line)
