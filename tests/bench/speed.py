"""Placement and durable ingest beside Kubernetes, Nomad and etcd, all over HTTP and in one run.

python -m tests.bench.speed [--quick]
"""

import contextlib
import tempfile
import time
import uuid
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

import msgspec
import uvloop

from allotd.events.parser.traces import read_trace
from tests.bench import peers
from tests.bench.figures import MIB, is_quick, show, spread
from tests.bench.load import bodies, reads_during, send
from tests.bench.peers import etcd, kubernetes, nomad
from tests.support.builders import event, job, node, path, report
from tests.support.outside import TRACES
from tests.support.processes import Server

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


async def compare(rounds, ours, theirs):
    """All take turns in each round, as a machine's speed drifts. Ratios are within a round."""
    results, rates = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for name, run in theirs.items():
            rates[name].append(await run())
        for name, run in ours.items():
            results[name].append(await run())
    for name, runs in results.items():
        figures = {key: median(each[key] for each in runs) for key in runs[0]}
        for peer, its in rates.items():
            if all(its):
                ratios = [each["per_second"] / rate for each, rate in zip(runs, its, strict=True)]
                figures[f"times_{peer}"] = median(ratios)
                figures[f"range_{peer}"] = [round(min(ratios), 2), round(max(ratios), 2)]
        show(name, **figures)


async def placement(quick):
    tasks, rounds = (500, 1) if quick else (5000, 5)
    work = peers.rows(peers.NODES), peers.rows(peers.TASKS)[:tasks]
    trace, tenfold = openb(tasks, copies=1), openb(tasks if quick else None, copies=10)
    ours = {
        "placed, 500 a request": partial(place, *trace, 500, 4),
        "placed, one a request": partial(place, *trace, 1, 16),
    }
    theirs = {
        "kubernetes": partial(peers.rate_of, kubernetes, *work),
        "nomad": partial(peers.rate_of, nomad, *work),
    }
    await compare(rounds, ours, theirs)
    show("placed, ten times the trace", **await place(*tenfold, 500, 4))


async def durability(quick):
    single, batched, rounds = (1000, 10_000, 1) if quick else (10_000, 100_000, 5)
    size = len(msgspec.json.encode(fact(0)))
    for load, makers in [((single, 1, 64), [fact]), ((batched, 500, 4), [fact, counted_fact])]:
        ours = {
            f"{make.__name__} of {size} bytes, {load[1]} a request": partial(ingest, *load, make)
            for make in makers
        }
        await compare(rounds, ours, {"etcd": partial(peers.rate_of, etcd, *load)})
    show("reads during ingest", **await ingest(3 * batched, 500, 4, reading=True))


async def main(quick):
    if TRACES.is_dir():
        await placement(quick)
    else:
        show("placed", skipped="set ALLOTD_TRACES to the folder of Alibaba's openb trace")
    await durability(quick)


if __name__ == "__main__":
    uvloop.run(main(is_quick(__doc__)))
