"""Load for a daemon. Bodies are encoded beforehand, so that the client takes little from it."""

import asyncio
import resource
import time

from allotd.events.codec import encode
from tests.support.builders import event


def allow_many_connections():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def timed(awaitable):
    began = time.perf_counter()
    await awaitable
    return time.perf_counter() - began


def bodies(events, size):
    return [encode(events[at : at + size]) for at in range(0, len(events), size)]


async def send(server, work, clients):
    """Post every body, and give the seconds that it took."""
    pending = iter(work)

    async def client():
        for body in pending:
            answer = await server.request("POST", "/v1/events", data=body)
            assert answer.status == 200, answer.body

    return await timed(asyncio.gather(*(client() for _ in range(clients))))


async def reads_during(server, routes, work):
    """What the work gives, and the seconds that each read took meanwhile."""
    task, waits = asyncio.ensure_future(work), []
    while not task.done():
        waits.append(await timed(server.get(routes[len(waits) % len(routes)])))
        await asyncio.sleep(0.005)
    return await task, waits


async def writes_during(server, work):
    """How long single events take to be durable, for as long as the work runs."""
    task, waits = asyncio.ensure_future(work), []
    while not task.done():
        waits.append(await timed(server.post(event("node.updated", "n0", {"usage": {"cpu": 1}}))))
        await asyncio.sleep(0.01)
    await task
    return waits
