"""Runs the code of an earlier release, from its wheel, with this checkout's libraries."""

import asyncio
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.support.agents import environment

WHEEL_FOLDER = Path(__file__).with_name("wheels")
WHEELS = sorted(WHEEL_FOLDER.glob("*.whl"))
each_wheel = pytest.mark.parametrize("wheel", WHEELS, ids=lambda wheel: wheel.name.split("-")[1])


class Release:
    def __init__(self, wheel, folder):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        # `allotd` is a namespace, so whatever comes first on the path hides this checkout's.
        self.python = ("env", f"PYTHONPATH={folder}", sys.executable, "-P")
        [entry] = next(distributions(path=[str(folder)])).entry_points
        main = f"from {entry.module} import {entry.attr} as main; main()"
        self.program = (*self.python, "-c", main)

    async def allotd(self, remote, *arguments):
        """The output of a command that must succeed."""
        return await _output(remote, *self.program, *arguments)

    async def script(self, remote, source):
        return await _output(remote, *self.python, "-c", source)


async def _output(remote, *command):
    process = await asyncio.create_subprocess_exec(
        *command, env=environment(remote), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    out, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()
    return out.decode()
