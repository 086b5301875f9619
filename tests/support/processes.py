"""A real `allotd serve` in a process of its own, for tests of faults and for benchmarks."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import psutil

from allotd.daemon.common.local import ADMIN_TOKEN_FILE, URL_FILE
from tests.support.cluster import Remote
from tests.support.waits import until

ALLOTD = str(Path(sys.executable).with_name("allotd"))


def peak_memory(process):
    """The most resident bytes so far. Linux only."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


class Server(Remote):
    """Use it with `async with`. `flags` go to `allotd serve`, and `popen` to `subprocess.Popen`."""

    def __init__(self, data, *flags, ssl=True, program=(ALLOTD,), **popen):
        self.data, self.program = Path(data), program
        self.process = None
        self._flags, self._ssl, self._popen = flags, ssl, popen
        self._listen = "127.0.0.1:0"
        self._log = self.data.with_name(f"{self.data.name}.log")

    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            await self.kill()
            raise
        return self

    async def __aexit__(self, *_):
        await self.kill()

    @property
    def log(self):
        """What it has written to standard error."""
        return self._log.read_text()

    @property
    def environment(self):
        """The variables that point a client here."""
        return {"ALLOTD_URL": self.url, "ALLOTD_TOKEN": self.token}

    def memory(self):
        """Resident bytes now."""
        return psutil.Process(self.process.pid).memory_info().rss

    def peak_memory(self):
        return peak_memory(self.process)

    def cpu_seconds(self):
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    async def start(self, *flags, ready=True, timeout=120):
        """Wait until it listens, and is `ready`. One that has run before takes the same port."""
        self._spawn(flags)
        connector = aiohttp.TCPConnector(limit=0, ssl=self._ssl)
        self.session = aiohttp.ClientSession(connector=connector)
        await until(lambda: self._alive() and (self.data / URL_FILE).exists(), timeout)
        self.url = (self.data / URL_FILE).read_text().strip()
        self._listen = self.url.partition("//")[2]
        if ready:
            await until(self._ready, timeout)
            if (self.data / ADMIN_TOKEN_FILE).exists():  # A follower has none.
                self.token = (self.data / ADMIN_TOKEN_FILE).read_text().strip()

    async def stop(self, number=signal.SIGTERM):
        """Signal it, and wait for its exit status."""
        self.process.send_signal(number)
        status = await asyncio.to_thread(self.process.wait, 30)
        await self.session.close()
        return status

    async def kill(self):
        if self.process is not None:
            await self.stop(signal.SIGKILL)

    def _spawn(self, flags):
        (self.data / URL_FILE).unlink(missing_ok=True)
        command = [*self.program, "serve", "--data", self.data, "--listen", self._listen]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *self._flags, *flags], stderr=log, **self._popen
            )

    def _alive(self):
        assert self.process.poll() is None, f"allotd serve exited:\n{self.log}"
        return True

    async def _ready(self):
        return self._alive() and (await self.request("GET", "/readyz")).status == 200
