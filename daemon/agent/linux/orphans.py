"""Finds a run's processes once its supervisor is gone, and never by a process id.

Each carries a number made from the run's key, as its soft limit on file locks. Linux ignores that
limit, and it is inherited through `setsid`, `env -i` and a change of title alike.
"""

import re
import resource
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import psutil

from allotd.daemon.agent.linux import processes
from allotd.daemon.agent.runs import folder

_LIMIT = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)


def mark_self(key: str) -> None:
    with suppress(OSError, ValueError):
        hard = resource.getrlimit(psutil.RLIMIT_LOCKS)[1]
        resource.setrlimit(psutil.RLIMIT_LOCKS, (_number(key), hard))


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
