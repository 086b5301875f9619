"""Simulated agents long-poll and post for a while. Does memory stay flat, and is any node lost?

    python -m tests.bench.soak [--quick] [--agents N] [--seconds N] [--postgres]

Each agent has its own token, and runs a short piece of foreign work in each interval, so finished
work keeps arriving and must keep leaving memory. With --postgres, half of them use a follower.
"""

import asyncio
import gc
import random
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path
from statistics import linear_regression, quantiles

import aiohttp
import uvloop

from tests.bench.figures import MIB, parser_of, show
from tests.bench.load import allow_many_connections
from tests.support.builders import config, event, path, report
from tests.support.postgres import running_postgres
from tests.support.processes import Server

SAMPLES = 30


class Fleet:
    def __init__(self, interval):
        self.interval = interval
        self.counts = Counter(polls=0, posts=0, failures=0)
        self.post_seconds = []

    async def agent(self, server, name, token):
        await asyncio.sleep(random.uniform(0, self.interval))
        registration = {"capacity": {"cpu": 64, "memory": "256Gi"}, "heartbeat": self.interval}
        # Facts are a sign of life only from whoever registered the node. Here, only polls are.
        await server.post(event("node.registered", name, registration))
        await asyncio.gather(self._poll(server, name, token), self._post(server, name, token))

    async def _poll(self, server, name, token):
        route, version = path("nodes", name, "assignments"), ""
        while True:
            query = {"version": version, "wait": self.interval}
            if answer := await self._try("polls", server.get(route, token=token, **query)):
                version = answer["version"]

    async def _post(self, server, name, token):
        for n in count():
            events = [
                report(f"{name}/{n}", name, {"cpu": 1}),
                event("allocation.ended", f"{name}/{n}", {"outcome": "succeeded"}),
            ]
            began = time.perf_counter()
            await self._try("posts", server.post(*events, token=token))
            self.post_seconds.append(time.perf_counter() - began)
            await asyncio.sleep(self.interval)

    async def _try(self, kind, request):
        try:
            answer = await request
        except (AssertionError, aiohttp.ClientError, TimeoutError):
            self.counts["failures"] += 1
            return await asyncio.sleep(1)
        self.counts[kind] += 1
        return answer


async def watch(servers, fleet, seconds):
    """Each server's (minutes, MiB) over time."""
    began, memory = time.monotonic(), {role: [] for role in servers}
    for _ in range(SAMPLES):
        earlier = len(fleet.post_seconds)
        await asyncio.sleep(seconds / SAMPLES)
        elapsed = time.monotonic() - began
        for role, server in servers.items():
            memory[role].append((elapsed / 60, server.memory() / MIB))
        now = {f"{role}_mib": round(samples[-1][1], 1) for role, samples in memory.items()}
        now["slowest_post_ms"] = round(1000 * max(fleet.post_seconds[earlier:], default=0))
        held = sum((await servers["leader"].get("/v1/cluster"))["allocations"].values())
        show("memory", seconds=round(elapsed), allocations_in_memory=held, **now)
    return memory


async def soak(servers, agents, seconds):
    leader = servers["leader"]
    # A small fleet is hurried, so it soaks sooner. A full one has the default `node_timeout`.
    interval = max(1.5, min(15, 15 * agents / 5000))
    await leader.post(config(node_timeout=4 * interval, retention=4 * interval))
    tokens = {f"n{n}": await leader.issue(f"n{n}", "agent", node=f"n{n}") for n in range(agents)}
    fleet, targets = Fleet(interval), list(servers.values())
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(fleet.agent(targets[n % len(targets)], name, token))
            for n, (name, token) in enumerate(tokens.items())
        ]
        memory = await watch(servers, fleet, seconds)
        cluster = await leader.get("/v1/cluster")
        lost = await leader.items("/v1/events", type="node.lost")
        for task in tasks:
            task.cancel()
    for role, samples in memory.items():
        late = samples[SAMPLES // 2 :]
        show(
            f"{role} over the second half",
            last_to_first=round(late[-1][1] / late[0][1], 3),
            mib_per_minute=round(linear_regression(*zip(*late, strict=True)).slope, 2),
            cpu_share_of_whole_run=round(servers[role].cpu_seconds() / seconds, 2),
        )
    show(
        "soak",
        agents=agents,
        seconds=seconds,
        ready=cluster["nodes"].get("ready", 0),
        falsely_lost=len(lost),
        events=cluster["seq"],
        **fleet.counts,
        post_p99_ms=round(quantiles(fleet.post_seconds, n=100)[98] * 1000, 1),
    )


async def main(options):
    allow_many_connections()
    # A collection here would pause every agent at once, which real agents never do.
    gc.disable()
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        roles, flags = ["leader"], []
        if options.postgres:
            roles.append("follower")
            flags = ["--store", stack.enter_context(running_postgres()).new_log()]
        servers = {r: await stack.enter_async_context(Server(folder / r, *flags)) for r in roles}
        for server in servers.values():
            server.token = servers["leader"].token
        agents, seconds = (300, 30) if options.quick else (5000, 600)
        await soak(servers, options.agents or agents, options.seconds or seconds)


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--agents", type=int, help="5,000 at full size")
    parser.add_argument("--seconds", type=float, help="600 at full size")
    parser.add_argument("--postgres", action="store_true")
    uvloop.run(main(parser.parse_args()))
