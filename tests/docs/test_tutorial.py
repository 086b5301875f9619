"""Types the tutorial into one shell, and compares what it prints."""

import asyncio
import doctest
import os
import re
import shlex
import signal
import subprocess

import pytest

from tests.support.agents import QUIET_NODE, environment, kill_tasks, public_folder
from tests.support.outside import CHECKOUT
from tests.support.processes import ALLOTD
from tests.support.waits import until

PAGE = CHECKOUT / "docs/tutorial.md"
# A command is one line, or goes on to the end of its here-document.
STEP = re.compile(r"^\$ (.*<<'EOF'\n(?:.*\n)*?EOF|.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# A reader types more slowly than the cluster moves, so these are asked until they agree.
LOOKS = re.compile(r"(cat|allotd (nodes|jobs|queues|why|history|usage))\b(?!.*>)")
END = b"\0"
# The one difference from a reader's allotd: it leaves the machine's port, engine and load alone.
SHIM = f"""#!/bin/sh
case $1 in
    up) set -- "$@" --listen 127.0.0.1:0 {shlex.join(QUIET_NODE)} ;;
    agent) set -- "$@" {shlex.join(QUIET_NODE)} ;;
esac
exec {shlex.quote(ALLOTD)} "$@"
"""


def steps():
    for block in re.findall(r"^```console\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S):
        yield from STEP.findall(block)


@pytest.fixture
async def enter():
    with public_folder() as home:
        shim = home / "bin/allotd"
        shim.parent.mkdir()
        shim.write_text(SHIM)
        shim.chmod(0o755)
        path = f"{shim.parent}:{os.environ['PATH']}"
        shell = await asyncio.create_subprocess_exec(
            "bash",
            cwd=home,
            env=environment(HOME=str(home), TMPDIR=str(home), PATH=path),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

        async def enter(command):
            shell.stdin.write(f"{{ {command}\n}} </dev/null; printf '\\0'\n".encode())
            printed = await asyncio.wait_for(shell.stdout.readuntil(END), 60)
            return printed.removesuffix(END).decode()

        try:
            yield enter
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
            kill_tasks(home)
            await shell.wait()


async def test_every_command_prints_what_the_tutorial_shows(enter):
    leeway = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    printed = None

    async def agrees(command, shown):
        nonlocal printed
        printed = await enter(command)
        return doctest.OutputChecker().check_output(shown, printed, leeway)

    tutorial = list(steps())
    assert len(tutorial) == PAGE.read_text("utf-8").count("\n$ ") > 0
    for command, shown in tutorial:
        try:
            if LOOKS.match(command):
                await until(lambda step=(command, shown): agrees(*step))
            else:
                assert await agrees(command, shown)
        except (AssertionError, TimeoutError):
            pytest.fail(f"$ {command}\n{printed}\nThe tutorial shows:\n{shown}", pytrace=False)
