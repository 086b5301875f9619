"""Counts a task's processes that were killed for its memory, by the kernel or on the agent's word.

The supervisor and the steps' parents share the counts as the lengths of two files.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from allotd.daemon.agent.linux import cgroups


class OomKills:
    def __init__(self, home: Path, cgroup: Path | None) -> None:
        self._cgroup = cgroup
        self._ours, self._of_steps = f"{home}/kills", f"{home}/kills.steps"

    @property
    def count(self) -> int:
        return _length(self._ours) + (cgroups.oom_kills(self._cgroup) if self._cgroup else 0)

    @property
    def in_steps(self) -> int:
        """How many of them a step has failed for, and so has told its caller of."""
        return _length(self._of_steps)

    def blame_step(self, kills: int) -> None:
        _lengthen(self._of_steps, kills)

    def kill_largest(self, processes: Iterable[psutil.Process]) -> None:
        sizes = {}
        for process in processes:
            with suppress(psutil.Error):
                sizes[process] = process.memory_info().rss
        if sizes:
            _lengthen(self._ours, 1)
            with suppress(psutil.Error):
                max(sizes, key=sizes.__getitem__).kill()


def _length(path: str) -> int:
    with suppress(OSError):
        return os.lstat(path).st_size
    return 0


def _lengthen(path: str, by: int) -> None:
    with suppress(OSError), Path(path).open("ab") as file:
        file.write(b"." * by)
