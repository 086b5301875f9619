"""How long writes stop while the first release gives way to this version, on a long log.

    python -m tests.bench.upgrade [--quick] [EVENTS...]

Each million events need 0.7 GB of disk, and about two minutes.
"""

import asyncio
import contextlib
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import aiohttp

from tests.bench import long_log
from tests.bench.figures import parser_of, show
from tests.bench.load import timed
from tests.release.released import WHEELS, Release
from tests.support.agents import allotd, environment
from tests.support.builders import event
from tests.support.processes import ALLOTD, Server


async def keep_writing(server, answered):
    """Notes when each write was answered. It has its own session, which outlasts the restart."""
    write = event("node.updated", "n0", {"usage": {"cpu": 1}})
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {server.token}"}) as http:
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                async with http.post(f"{server.url}/v1/events", json=write) as answer:
                    answered += [time.monotonic()] * answer.ok
            await asyncio.sleep(0.02)


def longest_pause(answered):
    return max(later - earlier for earlier, later in pairwise(answered))


async def measure(folder, size):
    await long_log.write_log(folder / "data", size)
    server = Server(folder / "data", program=Release(WHEELS[0], folder / "old").program)
    try:
        replay, answered = await timed(server.start(timeout=3600)), []
        writing, began = asyncio.create_task(keep_writing(server, answered)), time.monotonic()
        code, _, errors = await allotd("log", "prepare", "--data", server.data, env=environment())
        assert code == 0, errors
        seconds = time.monotonic() - began
        show("preparing", events=size, seconds=seconds, writes_stop_s=longest_pause(answered))
        del answered[:-1]
        await server.stop()
        server.program = (ALLOTD,)
        await server.start(timeout=3600)
        search = await timed(server.get("/v1/jobs", since=long_log.spell(0), limit=1))
        await asyncio.sleep(10)
        writing.cancel()
        pause = longest_pause(answered)
        show("restart", writes_stop_s=pause, full_replay_s=replay, ratio=pause / replay)
        show("the first search of archived jobs", seconds=search)
    finally:
        await server.kill()


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("events", type=int, nargs="*", help="by default 1000000")
    arguments = parser.parse_args()
    for size in arguments.events or [100_000 if arguments.quick else 1_000_000]:
        with tempfile.TemporaryDirectory() as made:
            asyncio.run(measure(Path(made), size))
