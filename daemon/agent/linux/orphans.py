"""Finds a run's processes once its supervisor is gone, and never by a process id.

Each carries a number made from the run's key, as its soft limit on file locks. Linux ignores that
limit, and it is inherited through `setsid`, `env -i` and a change of title alike.
"""

import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import psutil

from allotd.daemon.agent.linux import processes
from allotd.daemon.agent.runs import folder

_LIMIT = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)


@contextmanager
def marked(key: str) -> Iterator[None]:
    """The children that are started meanwhile keep the mark."""
    before = resource.getrlimit(psutil.RLIMIT_LOCKS)
    with suppress(OSError, ValueError):
        resource.setrlimit(psutil.RLIMIT_LOCKS, (_number(key), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(psutil.RLIMIT_LOCKS, before)


def kill(key: str) -> bool:
    """Whether any was still alive."""
    found = [each for each in psutil.process_iter() if _belongs(each, key)]
    for process in found:
        with suppress(psutil.Error):
            process.kill()
    return bool(found)


def run_of(process: psutil.Process) -> str | None:
    """By its variable, which a container's processes have too."""
    return processes.variable_of(process, folder.RUN_VARIABLE)


def _belongs(process: psutil.Process, key: str) -> bool:
    with suppress(psutil.Error, OSError):
        # Anyone may read this file, while `prlimit` takes a right that a root agent may lack.
        limit = _LIMIT.search(Path(f"/proc/{process.pid}/limits").read_bytes())
        if (limit and int(limit[1]) == _number(key)) or run_of(process) == key:
            return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def _number(key: str) -> int:
    return 2**62 + int.from_bytes(sha256(key.encode()).digest()[:7])
