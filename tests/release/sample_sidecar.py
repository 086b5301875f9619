"""What a release's fixtures keep beside the log: an attachment, and the tail of a task's output."""

import hashlib
import io
import math

from allotd.events.log.sidecar import Attachments, Tails, open_database
from tests.release.sample_log import START

SCRIPT = b"#!/bin/sh\necho \xff\n"
TAIL = (7, b"the last line\n")


async def fill(log):
    async with open_database(log) as database:
        digest = hashlib.sha256(SCRIPT).hexdigest()
        await Attachments(database).put("ana", io.BytesIO(SCRIPT), digest, len(SCRIPT), START)
        await Tails(database).put([("small", *TAIL)], START)


async def contents(store):
    async with open_database(store) as database:
        attachments = Attachments(database)
        [[digest]] = [page async for page in attachments.stored_before(math.inf)]
        return await attachments.part(digest, 0), await Tails(database).get("small")
