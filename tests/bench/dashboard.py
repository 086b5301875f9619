"""The dashboard on a large cluster: paint, what fifty of them cost ingest, and a stalled one.

    python -m tests.bench.dashboard [--quick]

Paint is measured in Chromium, with an empty cache. Fifty browsers would starve the daemon of
cores, so the fifty are stand-ins that make the same requests at the same pace. They run in
the process that posts, so the cost is also given per second of the daemon's own CPU time.
"""

import asyncio
import itertools
import json
import random
import socket
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import psutil
import uvloop
from yarl import URL

from tests.bench.figures import MIB, is_quick, show
from tests.support.browsers import chromium
from tests.support.builders import event, job, node
from tests.support.processes import Server

DASHBOARDS = 50
ROUNDS = 3
PAUSE_SECONDS = 1
EVER = "1970-01-01T00:00:00Z"
# Each view: what shows that it is useful, and what it fetches.
VIEWS = {
    "work": (
        ".tile",
        [
            "summary/work?stale=5s",
            "summary/jobs?user=admin&status=succeeded,failed,cancelled"
            f"&since={EVER}&order=newest&limit=8&stale=5s",
        ],
    ),
    "plan": (".plan svg", ["summary/plan?span=12h&stale=5s"]),
    "overview": (
        ".tile",
        ["summary?stale=5s", "summary/waiting?stale=5s", "summary/trend?span=86400&stale=5s"],
    ),
    "nodes": ("heat-map canvas", ["config", "summary/nodes?group=gpu.model&stale=5s", "windows"]),
    "queues": ("tbody tr", ["cluster", "queues?limit=10000"]),
    "jobs": (
        "tbody tr",
        [f"summary/jobs?since={EVER}&order=newest&limit=50&stale=5s", "queues?limit=1000"],
    ),
    "events": ("tbody tr", ["history?order=newest&limit=100&stale=5s"]),
}
# Nobody leaves these open on a wall, so only their paint is measured.
PAINTS = {view: shows for view, (shows, _) in VIEWS.items()} | {
    "usage": "tbody tr",
    "usage?by=queue,user": "tbody tr",
    "jobs/j0": "tbody tr",
    "nodes/n0": ".device",
}
# The time from navigation to the frame after the one in which `selector` first matches.
PAINTED = """selector => new Promise(done => {
    const look = () => requestAnimationFrame(
        document.querySelector(selector) ? () => done(performance.now() / 1000) : look);
    look();
})"""

# Milliseconds to draw the whole map anew, and to follow the pointer to another node.
HEAT_MAP = """() => {
    const map = document.querySelector("heat-map"), canvas = map.querySelector("canvas");
    const time = (act) => {
        const began = performance.now();
        for (let n = 0; n < 20; n++) act(n);
        return (performance.now() - began) / 20;
    };
    const flush = () => canvas.getContext("2d").getImageData(0, 0, 1, 1);
    const point = (offsetX) => canvas.onpointermove({offsetX, offsetY: 50});
    return {
        redraw_ms: time(() => (map.paint(), flush())),
        pointer_ms: time((n) => (point(40 * n), map.clientHeight)),
    };
}"""


async def fill(server, nodes, jobs):
    chance = random.Random(1)
    events = [
        node(f"n{n}", {"zone": f"z{n % 4}"}, cpu=96, memory="768Gi", gpu=8) for n in range(nodes)
    ]
    for n in range(jobs):
        gpu, cpu = chance.choice((0, 0.25, 0.5, 1, 1, 2, 8)), chance.choice((2, 4, 8, 12))
        events.append(job(f"j{n}", {"gpu": gpu, "cpu": cpu, "memory": f"{4 * cpu}Gi"}))
    for start in range(0, len(events), 5000):
        await server.post(*events[start : start + 5000])
    return await server.settle(timeout=900)


async def first_paint(browser, server, view):
    page = await browser.new_page()
    await page.add_init_script(f"localStorage.setItem('allotd.token', '{server.token}')")
    await page.goto(f"{server.url}/#/{view}", wait_until="commit")
    seconds = await page.evaluate(PAINTED, PAINTS[view])
    drawing = await page.evaluate(HEAT_MAP) if view == "nodes" else {}
    await page.close()
    return {"seconds": seconds, **drawing}


async def watch(server, view, delay):
    await asyncio.sleep(delay)
    routes = ["/readyz", *(f"/v1/{route}" for route in VIEWS[view][1])]
    async with server.open("GET", "/v1/events/stream?every=1s") as stream:
        while await stream.content.readany():
            answers = await asyncio.gather(*(server.request("GET", route) for route in routes))
            assert all(answer.status == 200 for answer in answers)
            await asyncio.sleep(PAUSE_SECONDS)


async def ingest(server, nodes, batch, senders, seconds):
    """Events a second, and for each second of the daemon's CPU time."""
    usage = (
        event("node.updated", f"n{n % nodes}", {"usage": {"cpu": 1}}) for n in itertools.count()
    )
    bodies = itertools.cycle([json.dumps(list(itertools.islice(usage, batch))) for _ in range(50)])
    began, cpu, sent = time.perf_counter(), server.cpu_seconds(), 0

    async def send():
        nonlocal sent
        while time.perf_counter() < began + seconds:
            assert (await server.request("POST", "/v1/events", data=next(bodies))).status == 200
            sent += batch

    await asyncio.gather(*(send() for _ in range(senders)))
    return sent / (time.perf_counter() - began), sent / (server.cpu_seconds() - cpu)


async def watched(server, measure):
    views = zip(range(DASHBOARDS), itertools.cycle(VIEWS), strict=False)
    async with asyncio.TaskGroup() as group:
        watchers = [group.create_task(watch(server, view, n / DASHBOARDS)) for n, view in views]
        await asyncio.sleep(2 * PAUSE_SECONDS)
        rate = await measure()
        for watcher in watchers:
            watcher.cancel()
    return rate


async def stall(server, nodes):
    """A stream of the whole log that is never read, while the log grows."""
    daemon, url = psutil.Process(server.process.pid), URL(server.url)
    with socket.create_connection((url.host, url.port)) as stalled:
        head = f"GET /v1/events/stream HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}"
        stalled.sendall(f"{head}\r\n\r\n".encode())
        stalled.recv(1)
        began, memory, events = time.perf_counter(), server.memory(), 0
        while any(each.raddr == stalled.getsockname() for each in daemon.net_connections()):
            assert time.perf_counter() < began + 120, "the stalled stream was not dropped"
            events += (await ingest(server, nodes, 500, 1, 1))[0]
        return {
            "dropped_after_seconds": time.perf_counter() - began,
            "events_meanwhile": round(events),
            "memory_growth_mib": (server.memory() - memory) / MIB,
        }


async def main(quick):
    nodes, jobs, seconds = (500, 5000, 2) if quick else (5000, 100_000, 8)
    with tempfile.TemporaryDirectory() as folder:
        async with Server(Path(folder) / "data") as server:
            counts = (await fill(server, nodes, jobs))["jobs"]
            show("cluster", nodes=nodes, jobs=jobs, waiting=counts["pending"] + counts["admitted"])
            await server.get("/v1/usage")  # It answers once the index has caught up with the fill.
            async with chromium() as browser:
                for view in PAINTS:
                    runs = [await first_paint(browser, server, view) for _ in range(ROUNDS)]
                    medians = {name: median(run[name] for run in runs) for name in runs[0]}
                    worst = max(run["seconds"] for run in runs)
                    show(f"first useful paint: {view}", **medians, worst_seconds=worst)
            for name, batch, senders in (("batches of 500", 500, 4), ("single events", 1, 64)):
                measure = partial(ingest, server, nodes, batch, senders, seconds)
                runs = [(*await measure(), *await watched(server, measure)) for _ in range(ROUNDS)]
                alone, alone_by_cpu, beside, beside_by_cpu = map(median, zip(*runs, strict=True))
                show(
                    f"ingest beside {DASHBOARDS} dashboards: {name}",
                    alone_per_second=alone,
                    watched_per_second=beside,
                    cost=1 - beside / alone,
                    cost_by_cpu=1 - beside_by_cpu / alone_by_cpu,
                )
            show("a stalled stream", **await stall(server, nodes))


if __name__ == "__main__":
    uvloop.run(main(is_quick(__doc__)))
