"""Requests that are encoded beforehand, so that the client takes little from the daemon."""

import asyncio
import time

from allotd.events.codec import encode


def bodies(events, size):
    return [encode(events[at : at + size]) for at in range(0, len(events), size)]


async def send(server, work, clients):
    """Post every body, and give the seconds that it took."""
    pending = iter(work)

    async def client():
        for body in pending:
            answer = await server.request("POST", "/v1/events", data=body)
            assert answer.status == 200, answer.body

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return time.perf_counter() - began


async def reads_during(server, routes, work):
    """What the work gives, and the seconds that each read took meanwhile."""
    task, waits = asyncio.ensure_future(work), []
    while not task.done():
        began = time.perf_counter()
        await server.get(routes[len(waits) % len(routes)])
        waits.append(time.perf_counter() - began)
        await asyncio.sleep(0.005)
    return await task, waits
