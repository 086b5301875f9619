"""A full cluster with a long backlog: how soon freed room is used, reads, and the idle cost.

python -m tests.bench.sharing [--quick]
"""

import asyncio
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import psutil
import uvloop

from tests.bench.figures import MIB, is_quick, show, spread
from tests.bench.load import bodies, reads_during, send
from tests.support.builders import EVERY_RULE, config, ended, event, job, node, path
from tests.support.processes import Server
from tests.support.waits import until

QUEUES = 100
TASKS_PER_NODE = 4
SIZES = [{"cpu": cpu, "memory": f"{gib}Gi", "gpu": 2} for cpu in (4, 8, 16) for gib in (16, 32, 64)]


def jobs(prefix, count, random):
    return [
        job(f"{prefix}{number}", random.choice(SIZES), queue=f"q{number % QUEUES}")
        for number in range(count)
    ]


async def fill(server, nodes, waiting):
    """Delays are cut to a second, so that every action is at work when measuring starts."""
    random, queues = Random(0), [{"name": f"q{number}"} for number in range(QUEUES)]
    machines = [node(f"n{number}", cpu=96, memory="384Gi", gpu=8) for number in range(nodes)]
    rules = config(queues=queues, evict_for=EVERY_RULE, preemption_delay=1, reserve_after=1)
    began = time.perf_counter()
    for events in [[rules, *machines], jobs("r", nodes * TASKS_PER_NODE, random)]:
        await send(server, bodies(events, 1000), clients=1)
        await server.settle(timeout=600)
    await send(server, bodies(jobs("w", waiting, random), 1000), clients=1)
    await asyncio.sleep(1)
    cluster = await server.settle(timeout=600)
    assert cluster["available"]["gpu"] == 0
    seconds = time.perf_counter() - began
    show("filled", nodes=nodes, **cluster["jobs"], seconds=seconds, mib=server.memory() / MIB)


async def turn_over(server, allocations):
    """The seconds from sending each end until a placement is seen."""
    waits, gone = [], set()
    for allocation in (each for each in allocations if each["id"] not in gone):
        began = time.perf_counter()
        end = event("allocation.ended", allocation["id"], {"outcome": "succeeded"})
        seq = (await server.post(end))["results"][0]["seq"]
        await until(lambda seq=seq: server.items("/v1/events", after=seq, type="job.placed"))
        waits.append(time.perf_counter() - began)
        # As agents would, or the room of an eviction would stay set aside.
        if victims := await server.items("/v1/allocations", status="stopping"):
            await server.post(*(ended(each["id"], "stopped") for each in victims))
            gone.update(each["id"] for each in victims)
        await asyncio.sleep(0.02)
    return waits


async def forecast_age(server):
    text = (await server.request("GET", "/metrics")).body.decode()
    return float(re.search(r"^allotd_forecast_age_seconds (.*)", text, re.MULTILINE)[1])


def is_forecasting(server):
    return any(child.nice() for child in psutil.Process(server.process.pid).children())


async def under_forecasts(server, seconds):
    """Durable writes a second while a forecast is being made, over those while none is."""
    spent, writes, ages = Counter(), Counter(), []
    until = time.monotonic() + seconds
    while (began := time.monotonic()) < until:
        was_busy = is_forecasting(server)
        for _ in range(20):
            await server.post(event("node.updated", "n7", {"usage": {"cpu": writes.total() % 9}}))
        is_busy = was_busy or is_forecasting(server)
        spent[is_busy] += time.monotonic() - began
        writes[is_busy] += 20
        if len(ages) < spent.total() / 2:
            ages.append(await forecast_age(server))
    busy, calm = (writes[each] / max(spent[each], 1e-9) for each in (True, False))
    overall = writes.total() / spent.total()
    show("forecasts", oldest_seconds=max(ages), while_made=busy / calm, overall=overall / calm)


async def main(quick):
    nodes, waiting, ends, idle = (500, 10_000, 50, 2) if quick else (5000, 100_000, 200, 20)
    with tempfile.TemporaryDirectory() as folder:
        async with Server(Path(folder) / "data") as server:
            await fill(server, nodes, waiting)
            running = await server.items("/v1/allocations", active=True, limit=10_000)
            work = turn_over(server, Random(0).sample(running, ends))
            last = f"w{waiting - 1}"
            routes = ["/v1/cluster", "/v1/queues", "/v1/jobs", path("nodes", "n7")]
            routes += [path("jobs", last), path("jobs", last, "why")]
            waits, reads = await reads_during(server, routes, work)
            show("end to next placement", **spread(waits))
            show("reads meanwhile", **spread(reads))
            await under_forecasts(server, 4 * idle)
            await server.settle(timeout=600)
            before = server.cpu_seconds()
            await asyncio.sleep(idle)
            show("idle", percent_of_a_core=100 * (server.cpu_seconds() - before) / idle)


if __name__ == "__main__":
    uvloop.run(main(is_quick(__doc__)))
