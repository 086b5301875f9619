"""Who may name an attachment, and when one is deleted."""

import asyncio
import hashlib
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import structlog

from allotd.api.backend import Backend
from allotd.events import limits
from allotd.events.commands import JobSubmitted
from allotd.events.decisions import JobArchived
from allotd.events.envelope import Event
from allotd.events.errors import Overloaded, StoreError, TooLarge, Unprocessable
from allotd.events.log.sidecar import Attachments, Database, Tails
from allotd.events.record import Record
from allotd.projections.state.identities import name_of

UNUSED_SECONDS = 3600
"""How long an upload is kept for the job that is to name it."""
_SWEEP_SECONDS = 60

log = structlog.get_logger()


class Sidecar:
    def __init__(self, backend: Backend, database: Database) -> None:
        self.attachments, self.tails = Attachments(database), Tails(database)
        self._backend = backend
        self._arriving: Counter[str] = Counter()
        self._pinned: Counter[str] = Counter()
        self._last_named: dict[str, float] = {}
        """When a job last named each digest. An upload after that is for a job to come."""
        self._archived = asyncio.Event()
        self._last_named |= dict.fromkeys(backend.state.attachments, time.time())
        backend.listeners.append(self._committed)
        self._sweeping = asyncio.create_task(self._sweep())

    def close(self) -> None:
        self._backend.listeners.remove(self._committed)
        self._sweeping.cancel()

    async def upload(self, owner: str, size: int, chunks: AsyncIterator[bytes]) -> str:
        """It goes to a file that has no name, so nothing is left if it breaks off."""
        if size > limits.ATTACHMENT_BYTES:
            raise TooLarge(f"an attachment holds at most {limits.ATTACHMENT_BYTES // 2**20} MiB")
        self._arriving[owner] += size
        try:
            held = await self.attachments.size_of_all(owner) + self._arriving[owner]
            if held > limits.ATTACHMENT_BYTES_PER_OWNER:
                most = limits.ATTACHMENT_BYTES_PER_OWNER // 2**30
                raise Overloaded(f"the attachments of {name_of(owner)} would take over {most} GiB")
            with tempfile.SpooledTemporaryFile(2**16) as file:
                sha256 = hashlib.sha256()
                async for chunk in chunks:
                    sha256.update(chunk)
                    file.write(chunk)
                    await asyncio.sleep(0)
                file.seek(0)
                content: Any = file
                return await self.attachments.put(
                    owner, content, sha256.hexdigest(), size, time.time()
                )
        finally:
            self._arriving -= Counter({owner: size})

    @asynccontextmanager
    async def checked(self, owner: str, events: Sequence[Event]) -> AsyncIterator[None]:
        """Refuse jobs that name what their owner did not upload, and keep the rest meanwhile."""
        named = {
            (field, digest): position
            for position, event in enumerate(events)
            if isinstance(event.data, JobSubmitted)
            for task in event.data.tasks
            for field, digest in task.attachments.items()
        }
        pins = Counter(digest for _, digest in named)
        self._pinned += pins
        try:
            for (field, digest), position in named.items():
                found = await self.attachments.find(digest)
                if found is None or self._backend.state.identities.of_stored(found.owner) != owner:
                    cause = f"`{field}` names no attachment of {name_of(owner)}"
                    raise Unprocessable(cause, position)
                if field != "upload" and found.size > limits.SMALL_ATTACHMENT_BYTES:
                    most = limits.SMALL_ATTACHMENT_BYTES // 2**20
                    raise TooLarge(f"a task's `{field}` holds at most {most} MiB", position)
            yield
        finally:
            self._pinned -= pins

    def _committed(self, records: Sequence[Record[Any]], _: object) -> None:
        for record in records if self._backend.state.attachments or self._last_named else ():
            if isinstance(record.data, JobSubmitted):
                self._last_named |= dict.fromkeys(record.data.attachments(), time.time())
            elif isinstance(record.data, JobArchived):
                self._archived.set()

    async def _sweep(self) -> None:
        due = time.monotonic() + _SWEEP_SECONDS
        while True:
            try:
                async with asyncio.timeout(due - time.monotonic()):
                    await self._archived.wait()
                self._archived.clear()
                await self._delete_released()
            except TimeoutError:
                due = time.monotonic() + _SWEEP_SECONDS
                await self.delete_expired()
            await asyncio.sleep(1)

    async def _delete_released(self) -> None:
        for digest in self._last_named.keys() - self._backend.state.attachments.keys():
            await self._delete(digest, self._last_named.pop(digest))

    async def delete_expired(self) -> None:
        now = time.time()
        try:
            async for digests in self.attachments.stored_before(now - UNUSED_SECONDS):
                for digest in digests:
                    await self._delete(digest, now - UNUSED_SECONDS)
            if self._backend.is_leader:
                await self.tails.trim(now)
        except StoreError as error:
            log.warning("can't delete what has expired", cause=str(error))

    async def _delete(self, digest: str, unless_stored_after: float) -> None:
        # A follower's state may lack the job that needs it.
        needed = digest in self._pinned or digest in self._backend.state.attachments
        if self._backend.is_leader and not needed:
            try:
                await self.attachments.delete(digest, unless_stored_after)
            except StoreError as error:
                log.warning("can't delete an attachment", cause=str(error))
