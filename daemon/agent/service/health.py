"""Runs the admin's health check, and the agent's own of its disk."""

import asyncio
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from allotd.events.times import describe_duration

_KEPT_BYTES = 4096
_LINE_CHARACTERS = 300
_ROOM_BYTES = 256 * 2**10


def check_room(folder: Path) -> str | None:
    """What is wrong. Taking the room also finds a quota, a lack of inodes and a read-only mount."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, _ROOM_BYTES)
    except OSError as error:
        return error.strerror
    return None


async def check_health(command: str, seconds: float) -> str | None:
    """What is wrong: the last line that it wrote, if it fails."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ALLOTD_")}
    # A file, as a pipe would stay open for as long as anything that it leaves behind.
    try:
        with tempfile.TemporaryFile() as output:
            stdio = subprocess.DEVNULL, output, output
            check = await asyncio.create_subprocess_shell(
                command, *stdio, env=env, start_new_session=True
            )
            try:
                code = await asyncio.wait_for(check.wait(), seconds)
            except TimeoutError:
                return f"it did not end within {describe_duration(seconds)}"
            finally:
                with suppress(ProcessLookupError):
                    if check.returncode is None:
                        os.killpg(check.pid, signal.SIGKILL)
            output.seek(max(output.seek(0, os.SEEK_END) - _KEPT_BYTES, 0))
            lines = output.read().decode(errors="replace").strip().splitlines()
    except OSError as error:
        return f"it could not be run: {error.strerror}"
    if code == 0:
        return None
    return lines[-1].strip()[:_LINE_CHARACTERS] if lines else f"it exited with {code}"
