"""A peer that speaks HTTP, and its clients."""

import asyncio
import contextlib
import subprocess

import aiohttp

from tests.kubernetes.control_plane import end
from tests.support.waits import until


@contextlib.asynccontextmanager
async def serving(command, folder, probe):
    """Gives the process and a session, once the URL `probe` answers."""

    async def answers():
        assert process.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(aiohttp.ClientError):
            async with http.get(probe):
                return True

    with (folder / "log").open("wb") as log:
        process = await asyncio.to_thread(subprocess.Popen, command, stdout=log, stderr=log)
    try:
        headers = {"Content-Type": "application/json"}
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:
            await until(answers, timeout=60)
            yield process, http
    finally:
        end(process)


async def post_all(http, url, bodies, clients):
    async def client():
        for body in pending:
            async with http.post(url, data=body) as answer:
                await answer.read()

    pending = iter(bodies)
    await asyncio.gather(*(client() for _ in range(clients)))
