"""PostgreSQL against SQLite: batched ingest, how far a follower is behind, and failover.

python -m tests.bench.postgres [--quick]
"""

import argparse
import asyncio
import json
import signal
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median, quantiles

import msgspec

from allotd.api.client import Client
from allotd.events.facts import NodeUpdated
from tests.harness import node, report
from tests.postgres import running_postgres
from tests.processes import Server

NODES = 1000
SENDERS = 4


def show(measurement, **figures):
    rounded = {name: round(figure, 3) for name, figure in figures.items()}
    print(json.dumps({"measurement": measurement, **rounded}), flush=True)


def bodies(batches, size):
    """Facts with random ids, as the client makes them, so each is looked up and indexed."""

    def fact(n):
        name = f"n{n % NODES}"
        return report(f"{name}/a{n % (10 * NODES)}", name, {"cpu": 1}) | {"id": uuid.uuid4().hex}

    starts = range(0, batches * size, size)
    return [msgspec.json.encode([fact(n) for n in range(at, at + size)]) for at in starts]


async def send(server, body):
    answer = await server.request("POST", "/v1/events", data=body)
    assert answer.status == 200, answer.body


async def ingest(server, work):
    """How many seconds it takes to log all of it."""

    async def sender(share):
        for body in share:
            await send(server, body)

    began = time.perf_counter()
    await asyncio.gather(*(sender(work[n::SENDERS]) for n in range(SENDERS)))
    return time.perf_counter() - began


async def register(server):
    await server.post(*(node(f"n{n}", cpu=64) for n in range(NODES)))


async def compare(folder, postgres, events, size, rounds):
    rates = {"sqlite": [], "postgres": []}
    work = bodies(events // size, size)
    for turn in range(rounds):
        for name, flags in [("sqlite", ()), ("postgres", ("--store", postgres.new_log()))]:
            async with Server(folder / f"{name}-{size}-{turn}", *flags) as server:
                await register(server)
                rates[name].append(events / await ingest(server, work))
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
    task, waits = asyncio.ensure_future(during), []
    while not task.done():
        began = time.perf_counter()
        await follower.get("/v1/whoami")
        waits.append((time.perf_counter() - began) * 1000)
        await asyncio.sleep(0.01)
    figures = {
        "median_ms": median(waits),
        "p99_ms": quantiles(waits, n=100, method="inclusive")[98],
    }
    show(f"follower lag {load}", events_per_second=await task, **figures, worst_ms=max(waits))


async def paced(server, work, size, rate):
    began = time.perf_counter()
    for sent, body in enumerate(work):
        await asyncio.sleep(began + sent * size / rate - time.perf_counter())
        await send(server, body)
    return len(work) * size / (time.perf_counter() - began)


async def flat_out(server, work, size):
    return len(work) * size / await ingest(server, work)


async def replicate(folder, postgres, events, rate):
    flags = ("--store", postgres.new_log())
    async with Server(folder / "a", *flags) as leader, Server(folder / "b", *flags) as follower:
        follower.token = leader.token
        await register(leader)
        work = bodies(events // 400, 100)
        await lag(follower, "at a quarter of full load", paced(leader, work, 100, rate / 4))
        work = bodies(events // 1000, 1000)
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    asyncio.run(main(parser.parse_args().quick))
