"""Runs a real writer one turn at a time, for tests that keep its clock."""

import asyncio
import json

from allotd.events.envelope import decode_events
from allotd.events.errors import Refusal


async def turn(writer, *batches, principal="admin"):
    """One turn with these requests. Gives the receipt or the refusal of each."""
    decoded = [decode_events(json.dumps(batch).encode()) for batch in batches]
    answers = asyncio.gather(
        *(writer.submit(events, principal) for events in decoded), return_exceptions=True
    )
    await asyncio.sleep(0)
    await writer.turn()
    return await answers


async def post(writer, *events, **options):
    """The outcomes of a batch, or the status and index of its refusal."""
    [answer] = await turn(writer, events, **options)
    return told(answer)


def told(answer):
    if isinstance(answer, Refusal):
        return answer.status, answer.index
    return [result.outcome for result in answer.results]


async def settle(writer):
    for _ in range(200):
        assert writer.scheduler_failure is None, writer.scheduler_failure
        if writer.settled:
            return
        await writer.turn()
    raise AssertionError("the scheduler does not come to rest")
