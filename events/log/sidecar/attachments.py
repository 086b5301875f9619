"""Environments, scripts and folders of code. The log holds only their digests."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Collection
from typing import BinaryIO, NamedTuple

from allotd.events.log.sidecar.database import Database

PART_BYTES = 2**20


class Stored(NamedTuple):
    owner: str
    size: int
    stored: float


class Attachments:
    def __init__(self, database: Database) -> None:
        self._run = database.run

    async def put(self, owner: str, content: BinaryIO, sha256: str, size: int, now: float) -> str:
        """Returns its digest. That is salted, so that nobody can test a guess against the log.

        What the owner has stored already keeps its digest, and counts as stored now.
        """
        again = """UPDATE allotd_attachments SET stored = $3
            WHERE owner = $1 AND sha256 = $2 AND whole RETURNING digest"""
        if found := await self._run(again, owner, sha256, now):
            return str(found[0][0])
        digest = hashlib.sha256(secrets.token_bytes(32) + bytes.fromhex(sha256)).hexdigest()
        insert = "INSERT INTO allotd_attachments VALUES ($1, $2, $3, $4, $5, false)"
        await self._run(insert, digest, owner, sha256, size, now)
        for part in range(-(-size // PART_BYTES)):
            data = await asyncio.to_thread(content.read, PART_BYTES)
            await self._run(
                "INSERT INTO allotd_attachment_parts VALUES ($1, $2, $3)", digest, part, data
            )
        await self._run("UPDATE allotd_attachments SET whole = true WHERE digest = $1", digest)
        return digest

    async def find(self, digest: str) -> Stored | None:
        select = "SELECT owner, size, stored FROM allotd_attachments WHERE digest = $1 AND whole"
        return next((Stored(*row) for row in await self._run(select, digest)), None)

    async def part(self, digest: str, part: int) -> bytes:
        """Empty past its end."""
        select = "SELECT data FROM allotd_attachment_parts WHERE digest = $1 AND part = $2"
        return b"".join(row[0] for row in await self._run(select, digest, part))

    async def size_of_all(self, owner: str) -> int:
        select = "SELECT coalesce(sum(size), 0) FROM allotd_attachments WHERE owner = $1"
        return int((await self._run(select, owner))[0][0])

    async def stored_before(self, time: float) -> AsyncIterator[Collection[str]]:
        select = """SELECT digest FROM allotd_attachments
            WHERE digest > $1 AND stored < $2 ORDER BY digest LIMIT 1000"""
        after = ""
        while digests := [row[0] for row in await self._run(select, after, time)]:
            yield digests
            after = digests[-1]

    async def delete(self, digest: str, unless_stored_after: float) -> None:
        delete = "DELETE FROM allotd_attachments WHERE digest = $1 AND stored <= $2"
        await self._run(delete, digest, unless_stored_after)
