"""Placement and durable ingest beside Kubernetes, Nomad and etcd, all over HTTP and in one run.

python -m tests.bench.speed [--quick]
"""

import contextlib
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median

import msgspec
import uvloop

from allotd.events.parser.traces import read_trace
from tests.bench import peers
from tests.bench.figures import MIB, is_quick, show, spread
from tests.bench.load import bodies, reads_during, send
from tests.bench.peers import etcd, kubernetes, nomad
from tests.harness import event, job, node, path, report
from tests.outside import TRACES
from tests.processes import Server

NODES = 1523


@contextlib.asynccontextmanager
async def daemon_with(events):
    with tempfile.TemporaryDirectory() as folder:
        async with Server(Path(folder) / "data") as server:
            await send(server, bodies(events, 500), clients=1)
            await server.settle()
            yield server


def openb(tasks, copies):
    """The trace's nodes and its first tasks as events, all repeated under other names."""
    trace = read_trace([TRACES / peers.NODES, TRACES / peers.TASKS])
    first = sorted(trace.jobs, key=lambda each: each.id)[:tasks]
    nodes = [
        event("node.registered", f"{name}.{copy}", data)
        for name, data in trace.nodes.items()
        for copy in range(copies)
    ]
    jobs = [
        event("job.submitted", f"{each.id}.{copy}", each.spec)
        for copy in range(copies)
        for each in first
    ]
    return nodes, jobs


async def place(nodes, jobs, size, clients):
    work = bodies(jobs, size)
    async with daemon_with(nodes) as server:
        began = time.perf_counter()
        await send(server, work, clients)
        cluster = await server.settle(timeout=600)
        seconds, placed = time.perf_counter() - began, cluster["allocations"]["placed"]
        peak = server.peak_memory() / MIB
        return {"placed": placed, "per_second": placed / seconds, "peak_mib": peak}


def fact(number):
    """About 300 bytes, with a random id as the client gives, so it is looked up and indexed."""
    name = f"node-{number % NODES:04}"
    data = report(f"{name}/task-{number % (10 * NODES)}", name, {"cpu": "500m", "memory": "2Gi"})
    envelope = {"id": uuid.uuid4().hex, "source": f"europe-west/rack-07/{name}/agent"}
    envelope |= {"specversion": "1.0", "datacontenttype": "application/json"}
    return data | envelope | {"time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}


def counted_fact(number):
    """The same from one source whose ids count up, as the keys given to etcd do."""
    return fact(number) | {"id": f"{number:032}", "source": "europe-west/rack-07/node-0000/agent"}


async def ingest(events, size, clients, make=fact, reading=False):
    work = bodies([make(number) for number in range(events)], size)
    nodes = [node(f"node-{number:04}", cpu=96, memory="384Gi") for number in range(NODES)]
    async with daemon_with([*nodes, job("one", {"cpu": 1})]) as server:
        if not reading:
            return {"per_second": events / await send(server, work, clients)}
        routes = [path("nodes", "node-0007"), path("jobs", "one")]
        seconds, waits = await reads_during(server, routes, send(server, work, clients))
        return {"per_second": events / seconds, "reads": len(waits), **spread(waits)}


async def measured(name, rounds, run, **rates):
    """Show each figure's median over the rounds, and its rate over each of the other rates."""
    results = [await run() for _ in range(rounds)]
    figures = {key: median(each[key] for each in results) for key in results[0]}
    ratios = {key: figures["per_second"] / rate for key, rate in rates.items() if rate}
    every = [round(each["per_second"]) for each in results]
    show(name, **figures, **ratios, rounds=every)
    return figures["per_second"]


async def median_rate(rounds, peer, *work):
    rates = [await peers.rate_of(peer, *work) for _ in range(rounds)]
    return rates[0] and median(rates)


async def placement(quick):
    tasks, rounds = (500, 1) if quick else (5000, 5)
    work = peers.rows(peers.NODES), peers.rows(peers.TASKS)[:tasks]
    rates = {
        "times_kubernetes": await median_rate(min(rounds, 3), kubernetes, *work),
        "times_nomad": await median_rate(min(rounds, 3), nomad, *work),
    }
    trace = openb(tasks, copies=1)
    rate = await measured("placed, 500 a request", rounds, lambda: place(*trace, 500, 4), **rates)
    await measured("placed, one a request", rounds, lambda: place(*trace, 1, 16), **rates)
    tenfold = openb(tasks if quick else None, copies=10)
    await measured("placed, ten times the trace", 1, lambda: place(*tenfold, 500, 4), of_one=rate)


async def durability(quick):
    single, batched, rounds = (1000, 10_000, 1) if quick else (10_000, 100_000, 5)
    size = len(msgspec.json.encode(fact(0)))
    for events, batch, clients, make, ids in [
        (single, 1, 64, fact, "random"),
        (batched, 500, 4, fact, "random"),
        (batched, 500, 4, counted_fact, "counted"),
    ]:
        await measured(
            f"events of {size} bytes, {batch} a request, {ids} ids",
            rounds,
            lambda work=(events, batch, clients, make): ingest(*work),
            times_etcd=await median_rate(rounds, etcd, events, batch, clients),
        )
    await measured("reads during ingest", 1, lambda: ingest(3 * batched, 500, 4, reading=True))


async def main(quick):
    if TRACES.is_dir():
        await placement(quick)
    else:
        show("placed", skipped="set ALLOTD_TRACES to the folder of Alibaba's openb trace")
    await durability(quick)


if __name__ == "__main__":
    uvloop.run(main(is_quick(__doc__)))
