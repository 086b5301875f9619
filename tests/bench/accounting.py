"""Usage and history over a long log: their time, their memory, and what writes feel of them.

python -m tests.bench.accounting [--quick] [EVENTS ...]
"""

import asyncio
import contextlib
import tempfile
from pathlib import Path
from statistics import median

import psutil
from aiohttp import ClientTimeout

from tests.bench import long_log
from tests.bench.figures import MIB, parser_of, show, spread
from tests.bench.load import timed, writes_during
from tests.support.builders import path, stamp
from tests.support.processes import Server


async def child_peak(server, during):
    """The most resident bytes seen in a process that sums usage."""
    task, peak = asyncio.ensure_future(during), 0
    while not task.done():
        for child in psutil.Process(server.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if "allotd.api.queries.metering" in child.cmdline():
                    peak = max(peak, child.memory_info().rss)
        await asyncio.sleep(0.05)
    await task
    return peak


async def measure(server, size):
    def found(**filters):
        return lambda: server.get("/v1/jobs", since=stamp(0), limit=100, **filters)

    first = server.request("GET", f"/v1/jobs?since={stamp(0)}", timeout=ClientTimeout())
    show("building the index", events=size, seconds=await timed(first))
    idle = await writes_during(server, asyncio.sleep(1))
    queries = {
        "jobs by user and status": found(user="admin", status="succeeded"),
        "jobs by name": found(name="job-00000007"),
        "jobs, where none matches": found(status="failed", search="none"),
        "usage by queue and user": lambda: server.get("/v1/usage"),
        "usage by job": lambda: server.request("GET", "/v1/usage?by=job"),
        "history of an archived job": lambda: server.get(path("history", "job-00000000")),
        "history of a node": lambda: server.get(path("history", "n7"), limit=10_000),
    }
    for name, ask in queries.items():
        before, asking = server.memory(), asyncio.ensure_future(timed(ask()))
        busy, peak = await asyncio.gather(writes_during(server, asking), child_peak(server, asking))
        show(
            name,
            events=size,
            seconds=asking.result(),
            child_mib=peak / MIB,
            daemon_memory_ratio=server.memory() / before,
        )
        show(
            f"a write, during {name}",
            events=size,
            **spread(busy),
            ratio=median(busy) / median(idle),
        )


async def main():
    parser = parser_of(__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[300_000, 3_000_000])
    options = parser.parse_args()
    for size in [100_000] if options.quick else options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            await long_log.write_log(Path(folder) / "data", size)
            async with Server(Path(folder) / "data") as server:
                await measure(server, size)


if __name__ == "__main__":
    asyncio.run(main())
