"""A daemon with a long history: replay, restart, time travel, proofs, export, verify and memory.

    python -m tests.bench.history [--quick] [EVENTS ...]

Each size has the same amount of live work. Ten million events need about 6 GB of disk.
"""

import asyncio
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from tests.bench import long_log
from tests.bench.figures import MIB, parser_of, show, spread
from tests.bench.load import timed, writes_during
from tests.support.builders import path
from tests.support.processes import ALLOTD, Server

QUERIES = 20


async def travel(server, size, start):
    chance = random.Random(0)

    async def ask(parameter):
        seconds = []
        for _ in range(QUERIES):
            seq = chance.randrange(long_log.NODES, size)
            moment = long_log.spell(start + seq * long_log.SECONDS_APART)
            query = {parameter: seq if parameter == "at" else moment}
            seconds.append(await timed(server.get(path("nodes", "n0"), **query)))
        return seconds

    show("query at a past seq", events=size, **spread(await ask("at")))
    show("query at an effective time", events=size, **spread(await ask("effective")))
    idle = await writes_during(server, asyncio.sleep(1))
    busy = await writes_during(server, ask("at"))
    show("a write, alone", events=size, **spread(idle))
    show(
        "a write, during past queries",
        events=size,
        **spread(busy),
        ratio=median(busy) / median(idle),
    )
    proofs = [
        await timed(server.get("/v1/proofs/inclusion", seq=chance.randrange(1, size)))
        for _ in range(QUERIES)
    ]
    show("inclusion proof", events=size, **spread(proofs))
    show(
        "read an archived job",
        events=size,
        seconds=await timed(server.get("/v1/jobs/job-00000000")),
    )


async def command(name, size, arguments, output, environment):
    """Run `allotd log`, and show its speed and the most memory that it was seen to hold."""
    began, peak = time.perf_counter(), 0
    with output.open("wb") as stdout:
        process = psutil.Popen([ALLOTD, "log", name, *arguments], stdout=stdout, env=environment)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    show(name, events=size, per_second=size / (time.perf_counter() - began), peak_mib=peak / MIB)


async def measure(folder, size):
    """Gives the daemon's memory after a full replay, and after a restart."""
    data = folder / "data"
    start = await long_log.write_log(data, size)
    server = Server(data)
    try:
        seconds = await timed(server.start(timeout=3600))
        show(
            "full replay, start-up included",
            events=size,
            seconds=seconds,
            per_second=size / seconds,
        )
        await server.request("GET", "/v1/checkpoint")
        replayed = server.memory()
        await server.stop()

        show("restart from a snapshot", events=size, seconds=await timed(server.start()))
        seconds = await timed(server.request("GET", "/v1/checkpoint"))
        show("first checkpoint after a restart", events=size, seconds=seconds)
        restarted = server.memory()
        await travel(server, size, start)
        memory = {"replayed_mib": replayed / MIB, "restarted_mib": restarted / MIB}
        show("memory", events=size, **memory, peak_with_past_queries_mib=server.peak_memory() / MIB)
        cache = sum(file.stat().st_size for file in data.glob("cache/*"))
        log = (data / "log.sqlite").stat().st_size
        show("disk", events=size, log_mib=log / MIB, cache_mib=cache / MIB, ratio=cache / log)

        environment = os.environ | server.environment
        export, signed = folder / "export", ("--checkpoint", folder / "checkpoint")
        await command("export", size, signed, export, environment)
    finally:
        await server.kill()
    arguments = (export, *signed, "--key", data / "checkpoint.pub")
    await command("verify", size, arguments, folder / "verdict", environment)
    return replayed, restarted


async def main():
    parser = parser_of(__doc__)
    parser.add_argument("events", type=int, nargs="*", help="by default 200000 1000000")
    arguments = parser.parse_args()
    sizes = arguments.events or ([60_000] if arguments.quick else [200_000, 1_000_000])
    memory = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            memory.append(await measure(Path(folder), size))
    if len(sizes) > 1:
        replayed, restarted = (last / first for first, *_, last in zip(*memory, strict=True))
        name = f"memory, as a ratio to that at {sizes[0]} events"
        show(name, events=sizes[-1], replayed=replayed, restarted=restarted)


if __name__ == "__main__":
    asyncio.run(main())
