"""The dashboard on a large cluster: first useful paint, and what fifty of them cost ingest.

    python -m tests.bench.dashboard [--quick]

Paint is measured in Chromium, with an empty cache. Fifty browsers would starve the daemon of
cores, so the fifty are stand-ins that make the same requests at the same pace.
"""

import asyncio
import itertools
import json
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import uvloop

from tests.browsers import chromium
from tests.harness import event, job, node
from tests.processes import Server

DASHBOARDS = 50
ROUNDS = 3
PAUSE_SECONDS = 1
# Each view: what shows that it is useful, and what it fetches beside the time bar's request.
VIEWS = {
    "overview": (
        ".tile",
        ["summary?stale=1s", "summary/waiting?stale=2s", "summary/trend?span=86400&stale=1s"],
    ),
    "nodes": ("heat-map canvas", ["summary/nodes?stale=1s"]),
    "queues": ("tbody tr", ["cluster", "queues?limit=10000"]),
    "jobs": ("tbody tr", ["jobs?order=newest&limit=50", "queues?limit=1000"]),
    "events": ("tbody tr", ["events?order=newest&limit=100"]),
}
# The time from navigation to the frame after the one in which `selector` first matches.
PAINTED = """selector => new Promise(done => {
    const look = () => requestAnimationFrame(
        document.querySelector(selector) ? () => done(performance.now() / 1000) : look);
    look();
})"""


def show(measurement, **figures):
    rounded = {name: round(figure, 3) for name, figure in figures.items()}
    print(json.dumps({"measurement": measurement, **rounded}), flush=True)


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
    seconds = await page.evaluate(PAINTED, VIEWS[view][0])
    await page.close()
    return seconds


async def watch(server, view, delay):
    await asyncio.sleep(delay)
    routes = [f"/v1/{route}" for route in ("summary/trend?span=0", *VIEWS[view][1])]
    async with server.open("GET", "/v1/events/stream?every=1s") as stream:
        while await stream.content.readany():
            answers = await asyncio.gather(*(server.request("GET", route) for route in routes))
            assert all(answer.status == 200 for answer in answers)
            await asyncio.sleep(PAUSE_SECONDS)


async def ingest(server, nodes, batch, senders, seconds):
    """Events a second."""
    usage = (
        event("node.updated", f"n{n % nodes}", {"usage": {"cpu": 1}}) for n in itertools.count()
    )
    bodies = itertools.cycle([json.dumps(list(itertools.islice(usage, batch))) for _ in range(50)])
    began, sent = time.perf_counter(), 0

    async def send():
        nonlocal sent
        while time.perf_counter() < began + seconds:
            assert (await server.request("POST", "/v1/events", data=next(bodies))).status == 200
            sent += batch

    await asyncio.gather(*(send() for _ in range(senders)))
    return sent / (time.perf_counter() - began)


async def watched(server, measure):
    views = zip(range(DASHBOARDS), itertools.cycle(VIEWS), strict=False)
    async with asyncio.TaskGroup() as group:
        watchers = [group.create_task(watch(server, view, n / DASHBOARDS)) for n, view in views]
        await asyncio.sleep(2 * PAUSE_SECONDS)
        rate = await measure()
        for watcher in watchers:
            watcher.cancel()
    return rate


async def main(quick):
    nodes, jobs, seconds = (500, 5000, 2) if quick else (5000, 100_000, 8)
    with tempfile.TemporaryDirectory() as folder:
        async with Server(Path(folder) / "data") as server:
            counts = (await fill(server, nodes, jobs))["jobs"]
            show("cluster", nodes=nodes, jobs=jobs, waiting=counts["pending"] + counts["admitted"])
            async with chromium() as browser:
                for view in VIEWS:
                    paints = [await first_paint(browser, server, view) for _ in range(ROUNDS)]
                    show(
                        f"first useful paint: {view}",
                        median_seconds=median(paints),
                        worst_seconds=max(paints),
                    )
            for name, batch, senders in (("batches of 500", 500, 4), ("single events", 1, 64)):
                measure = partial(ingest, server, nodes, batch, senders, seconds)
                pairs = [(await measure(), await watched(server, measure)) for _ in range(ROUNDS)]
                alone, beside = map(median, zip(*pairs, strict=True))
                show(
                    f"ingest beside {DASHBOARDS} dashboards: {name}",
                    alone_per_second=alone,
                    watched_per_second=beside,
                    cost=1 - beside / alone,
                )


if __name__ == "__main__":
    uvloop.run(main("--quick" in sys.argv))
