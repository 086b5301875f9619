"""The longest that one caller's large input holds up another's write, live and after a restart."""

import asyncio
import tempfile
from pathlib import Path

from tests.bench.figures import MIB, parser_of, show
from tests.bench.load import bodies, timed, writes_during
from tests.stalls.inputs import INPUTS
from tests.support.builders import node, path
from tests.support.processes import Server


async def feed(server, work, token, polled):
    refusals = []
    for body in work:
        answer = await server.request("POST", "/v1/events", data=body, token=token)
        if answer.status != 200:
            refusals.append(answer.status)
        await server.settle(timeout=120)
    for n in range(8) if polled else ():
        async with server.open("GET", path("nodes", f"r{n}", "assignments")) as response:
            async for _ in response.content.iter_any():
                pass
    return refusals


async def measure(name, batches, scale):
    work = [body for batch in batches(scale) for body in bodies(batch, 10_000)]
    with tempfile.TemporaryDirectory() as folder:
        async with Server(Path(folder) / "data") as server:
            await server.post(node("n0"))
            token = await server.issue("heavy", "admin")
            feeding = asyncio.ensure_future(feed(server, work, token, "polled" in name))
            live = await writes_during(server, feeding)
            memory = server.peak_memory()
            await server.stop()
            restart = await timed(server.start())
            again = await writes_during(server, server.settle(timeout=120))
    show(
        name,
        longest_wait_s=max(live),
        after_restart_s=max(again),
        restart_s=restart,
        peak_mib=memory // MIB,
        refused=feeding.result(),
    )


async def main():
    parser = parser_of(__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of an input's name")
    options = parser.parse_args()
    for name, batches in INPUTS.items():
        if options.only in name:
            await measure(name, batches, 0.1 if options.quick else 1)


asyncio.run(main())
