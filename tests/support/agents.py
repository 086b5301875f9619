"""Real agents and commands, each in a process of its own."""

import asyncio
import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
from tenacity import retry, stop_after_delay, wait_fixed

from allotd.daemon.agent.runs import folder
from tests.support.builders import path
from tests.support.processes import ALLOTD
from tests.support.waits import until

# Tasks may run as nobody, who may not be able to reach the Python that runs the tests.
PYTHON = "python3"
QUIET_NODE = ("--ignore-foreign", "--engine", "none", "--address", "127.0.0.1")


@contextlib.contextmanager
def public_folder():
    """One that tasks can write to, whoever they run as."""
    made = Path(tempfile.mkdtemp(prefix="allotd-test-"))
    made.chmod(0o777)
    try:
        yield made
    finally:
        _delete(made)


@retry(stop=stop_after_delay(20), wait=wait_fixed(0.1), reraise=True)
def _delete(made):
    """A task or an engine may still be tidying up in it."""
    subprocess.run(["rm", "-rf", "--", made], check=True)


def kill_tasks(data):
    """Tasks outlive their agent, but must not outlive a test."""
    for control in Path(data).glob(f"**/{folder.CONTROL}"):
        with contextlib.suppress(OSError):
            fifo = os.open(control, os.O_WRONLY | os.O_NONBLOCK)
            os.write(fifo, folder.KILL)
            os.close(fifo)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def waiting_for(file):
    """A line of shell that ends when the file exists."""
    return f"until [ -e {file} ]; do sleep 0.02; done"


async def reaches(remote, job, status):
    """Gives the job's allocations, once it has that status."""

    async def there():
        return (await remote.get(path("jobs", job)))["status"] == status

    await until(there)
    return await remote.items("/v1/allocations", job=job)


def environment(remote=None, **variables):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("ALLOTD_")}
    pointed = {"ALLOTD_URL": remote.url, "ALLOTD_TOKEN": remote.token} if remote else {}
    return {**clean, **pointed, **variables}


async def spawn(*arguments, env, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return await asyncio.create_subprocess_exec(ALLOTD, *arguments, env=env, **pipes, **options)


async def allotd(*arguments, env, **options):
    """The exit code, the output and the errors."""
    process = await spawn(*arguments, env=env, **options)
    out, errors = await process.communicate()
    return process.returncode, out.decode(), errors.decode()


class AgentProcess:
    """Use it with `async with`. It has a token that is bound to its node."""

    def __init__(self, remote, data, node, *flags, quiet=True, program=(ALLOTD,), **popen):
        self.remote, self.data, self.node = remote, Path(data), node
        self.process = self.token = None
        self._flags = (*(QUIET_NODE if quiet else ()), *flags)
        self.program, self._popen = program, popen
        self._log = self.data / f"{node}.log"

    async def __aenter__(self):
        self.token = await self.remote.issue(self.node, "agent", node=self.node)
        self.start()
        try:
            await until(self._registered)
        except BaseException:
            await self.kill()
            raise
        return self

    async def __aexit__(self, *_):
        await self.kill()
        kill_tasks(self.data / "agents" / self.node)

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        self.data.mkdir(exist_ok=True)
        command = [*self.program, "agent", "--node", self.node, "--data", self.data, *self._flags]
        env = environment(self.remote, ALLOTD_TOKEN=self.token, AGENTS_SECRET="hush")
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(command, env=env, stderr=log, **self._popen)

    async def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return await asyncio.to_thread(self.process.wait, 30)

    async def _registered(self):
        assert self.process.poll() is None, f"the agent exited:\n{self.log}"
        return (await self.remote.request("GET", path("nodes", self.node))).status == 200
