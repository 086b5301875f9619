"""PostgreSQL against SQLite: batched ingest, how far a follower is behind, and failover.

python -m tests.bench.postgres [--quick]
"""

import asyncio
import signal
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median

from allotd.api.client import Client
from allotd.events.facts import NodeUpdated
from tests.bench.figures import is_quick, show, spread
from tests.bench.load import bodies, reads_during, send
from tests.support.builders import node, report
from tests.support.postgres import running_postgres
from tests.support.processes import Server

NODES = 1000
SENDERS = 4


def facts(batches, size):
    """Facts with random ids, as the client makes them, so each is looked up and indexed."""

    def fact(n):
        name = f"n{n % NODES}"
        return report(f"{name}/a{n % (10 * NODES)}", name, {"cpu": 1}) | {"id": uuid.uuid4().hex}

    return bodies([fact(n) for n in range(batches * size)], size)


async def register(server):
    await server.post(*(node(f"n{n}", cpu=64) for n in range(NODES)))


async def compare(folder, postgres, events, size, rounds):
    rates = {"sqlite": [], "postgres": []}
    work = facts(events // size, size)
    for turn in range(rounds):
        for name, flags in [("sqlite", ()), ("postgres", ("--store", postgres.new_log()))]:
            async with Server(folder / f"{name}-{size}-{turn}", *flags) as server:
                await register(server)
                rates[name].append(events / await send(server, work, SENDERS))
    sqlite, on_postgres = (median(each) for each in rates.values())
    show(
        "batched ingest",
        batch=size,
        sqlite_per_second=sqlite,
        postgres_per_second=on_postgres,
        ratio=on_postgres / sqlite,
    )
    return on_postgres


async def lag(follower, load, during):
    """A follower's read waits for every write acknowledged before it, so it takes the lag."""
    rate, waits = await reads_during(follower, ["/v1/whoami"], during)
    show(f"follower lag {load}", events_per_second=rate, **spread(waits))


async def paced(server, work, size, rate):
    began = time.perf_counter()
    for sent, body in enumerate(work):
        await asyncio.sleep(began + sent * size / rate - time.perf_counter())
        await send(server, [body], clients=1)
    return len(work) * size / (time.perf_counter() - began)


async def flat_out(server, work, size):
    return len(work) * size / await send(server, work, SENDERS)


async def replicate(folder, postgres, events, rate):
    flags = ("--store", postgres.new_log())
    async with Server(folder / "a", *flags) as leader, Server(folder / "b", *flags) as follower:
        follower.token = leader.token
        await register(leader)
        work = facts(events // 400, 100)
        await lag(follower, "at a quarter of full load", paced(leader, work, 100, rate / 4))
        work = facts(events // 1000, 1000)
        await lag(follower, "at full load", flat_out(leader, work, 1000))
        for fault in (signal.SIGSTOP, signal.SIGKILL):
            async with Client([leader.url, follower.url], leader.token) as client:
                leader.process.send_signal(fault)
                began = time.perf_counter()
                await client.send("n0", NodeUpdated(labels={}))
                show(f"first write after {fault.name}", seconds=time.perf_counter() - began)
            leader.process.send_signal(signal.SIGCONT)
            leader, follower = follower, leader


async def main(quick):
    events, rounds = (20_000, 1) if quick else (200_000, 3)
    with tempfile.TemporaryDirectory() as name, running_postgres() as postgres:
        await compare(Path(name), postgres, events, 100, rounds)
        rate = await compare(Path(name), postgres, events, 1000, rounds)
        await replicate(Path(name), postgres, events, rate)


if __name__ == "__main__":
    asyncio.run(main(is_quick(__doc__)))
