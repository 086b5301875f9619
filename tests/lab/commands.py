"""Commands whose standard streams a test holds."""

import asyncio
import contextlib
import subprocess
import sys

from tests.support.agents import environment


def slurm(command):
    return sys.executable, "-c", f"from allotd.daemon.slurm.main import main; main({command!r})"


@contextlib.asynccontextmanager
async def started(server, *command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = environment(server, PATH="/usr/bin:/bin")
    process = await asyncio.create_subprocess_exec(*command, env=env, cwd="/", **pipes)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
