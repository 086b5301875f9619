"""Asks the nodes of a running job what it has used so far."""

import asyncio
from contextlib import suppress

from allotd.api.client import Client, route
from allotd.api.client.streams import Stream
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.streaming import client_of
from allotd.projections.views.streams import Closed, Open, Use

_AT_ONCE = 32
_PATIENCE_SECONDS = 10


def measure(daemon: Daemon, allocations: list[str]) -> list[tuple[Use, ...]]:
    """For each, its whole use and then its steps'. A node that does not answer gives nothing."""

    async def ask(client: Client, turns: asyncio.Semaphore, id: str) -> tuple[Use, ...]:
        with suppress(TimeoutError, ConnectionError):
            async with turns, asyncio.timeout(_PATIENCE_SECONDS):
                socket = await client.transport.connect(route("allocations", id, "stream"))
                async with Stream(socket) as stream:
                    await stream.send(Open(measure=True))
                    return answer.used if isinstance(answer := await stream.read(), Closed) else ()
        return ()

    async def ask_all() -> list[tuple[Use, ...]]:
        turns = asyncio.Semaphore(_AT_ONCE)
        async with client_of(daemon) as client:
            return await asyncio.gather(*(ask(client, turns, id) for id in allocations))

    return asyncio.run(ask_all())
