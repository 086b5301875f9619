"""Types the tutorial into one shell, and compares what it prints."""

import asyncio
import doctest
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests.slurm.sites import installed_for_all
from tests.support.agents import QUIET_NODE, environment, kill_tasks, public_folder
from tests.support.outside import CHECKOUT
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
exec {{}} "$@"
"""
PEOPLE = {"ada": 61001, "bob": 61002}

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can be several Unix users")


def steps():
    for block in re.findall(r"^```console\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S):
        yield from STEP.findall(block)


def with_accounts(home):
    """A shell in which the tutorial's people exist, and nowhere else."""
    people = (f"{name}:x:{uid}:{uid}::{home}:/bin/sh\n" for name, uid in PEOPLE.items())
    (home / "passwd").write_text(Path("/etc/passwd").read_text() + "".join(people))
    return "unshare", "--mount", "sh", "-c", "mount --bind passwd /etc/passwd && exec bash"


@pytest.fixture
async def enter():
    with public_folder() as home:
        shim = home / "shims/allotd"
        shim.parent.mkdir()
        shim.write_text(SHIM.format(shlex.quote(str(installed_for_all(home)))))
        shim.chmod(0o755)
        path = f"{shim.parent}:{os.environ['PATH']}:/usr/sbin"
        shell = await asyncio.create_subprocess_exec(
            *with_accounts(home),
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
            for data in home.glob("tmp.*/data"):
                kill_tasks(data)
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
