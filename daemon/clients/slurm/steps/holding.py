"""Keeps a job of srun's or salloc's for as long as their work lasts."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from allotd.api.client import Client
from allotd.daemon.clients.slurm.steps.allocations import Job
from allotd.daemon.clients.slurm.steps.links import Link
from allotd.projections.views.streams import Closed, Open

LINGER_SECONDS = 60
"""How long the job outlives a client that has vanished."""
_END_SECONDS = 5


async def holding(
    client: Client, job: Job, work: Callable[[], Awaitable[int]], on_revoked: Callable[[], None]
) -> int:
    """The job ends with the work's exit code, which is returned."""
    link = Link(client, job.hosts[0].allocation, Open(linger=LINGER_SECONDS))
    await link.open()
    done = False

    async def watch() -> None:
        while not isinstance(await link.read(), Closed):
            pass
        await link.close()
        if not done:
            on_revoked()

    watching = asyncio.create_task(watch())
    try:
        code = await work()
        done = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_END_SECONDS):
                await link.write(b"%d\n" % code)
                await watching
        return code
    finally:
        watching.cancel()
        await link.close()
