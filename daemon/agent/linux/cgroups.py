"""Limits that the kernel enforces, where a cgroup v2 subtree is delegated to the agent."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_MOUNT = Path("/sys/fs/cgroup")
_CONTROLLERS = {"cpu", "cpuset", "memory"}


def find_delegated() -> Path | None:
    """The parent of our own cgroup, if systemd marked it as ours to manage.

    A cgroup with processes can't have limited children, hence `DelegateSubgroup=agent`.
    """
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/") and line.endswith("/agent"):
                parent = (_MOUNT / line.removeprefix("0::/")).parent
                if {"user.delegate", "trusted.delegate"} & set(os.listxattr(parent)):
                    enable(parent)
                    return parent
    return None


def enable(parent: Path) -> None:
    offered = _CONTROLLERS.intersection((parent / "cgroup.controllers").read_text().split())
    if "memory" not in offered:
        raise OSError("it has no memory controller")
    (parent / "cgroup.subtree_control").write_text(" ".join(f"+{each}" for each in sorted(offered)))


def create(
    cgroup: Path, cores: float, memory: int, cpus: Sequence[int] = (), *, as_one: bool = True
) -> None:
    """CPU is a weight rather than a cap, so that idle cores are not wasted.

    With `as_one`, all its processes die if one runs out of memory.
    """
    enable(cgroup.parent)  # systemd turns the controllers off when it restarts the parent's unit.
    cgroup.mkdir(exist_ok=True)
    _limit(cgroup, cores, memory, cpus, as_one)


def restore(
    cgroup: Path, cores: float, memory: int, cpus: Sequence[int], *, as_one: bool = True
) -> None:
    """A cgroup's limits go with its controllers."""
    with suppress(OSError):
        if not (mark := cgroup / "memory.oom.group").exists() or mark.read_text().strip() == "0":
            enable(cgroup.parent)
            _limit(cgroup, cores, memory, cpus, as_one)


def _limit(cgroup: Path, cores: float, memory: int, cpus: Sequence[int], as_one: bool) -> None:
    (cgroup / "memory.oom.group").write_text(str(int(as_one)))
    if memory:
        (cgroup / "memory.max").write_text(str(memory))
        _write_if_offered(cgroup / "memory.swap.max", 0)
    _write_if_offered(cgroup / "cpu.weight", min(max(round(cores * 25), 1), 10_000))
    if cpus:
        _write_if_offered(cgroup / "cpuset.cpus", ",".join(map(str, cpus)))


def limit_memory(cgroup: Path, limit: int | None) -> None:
    """For a task that names no memory. It returns once the kernel has taken back what is over."""
    with suppress(OSError):
        (cgroup / "memory.max").write_text(str(limit or "max"))


def pinnable(parent: Path) -> list[int]:
    """There are none without the cpuset controller."""
    with suppress(OSError):
        return parse_cpus((parent / "cpuset.cpus.effective").read_text())
    return []


def parse_cpus(text: str) -> list[int]:
    spans = ([*map(int, span.split("-"))] for span in text.replace(",", " ").split())
    return [cpu for span in spans for cpu in range(span[0], span[-1] + 1)]


def of_process(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cgroup").read_text(errors="replace")
    return ""


def join(cgroup: Path) -> None:
    (cgroup / "cgroup.procs").write_text("0")


def oom_kills(cgroup: Path) -> int:
    with suppress(OSError):
        counts = dict(line.split() for line in (cgroup / "memory.events").read_text().splitlines())
        return int(counts.get("oom_kill", 0))
    return 0


def peak_memory(cgroup: Path) -> int | None:
    """Linux keeps it since 5.19."""
    with suppress(OSError, ValueError):
        return int((cgroup / "memory.peak").read_text())
    return None


def kill(cgroup: Path) -> None:
    _write_if_offered(cgroup / "cgroup.kill", 1)


def remove(cgroup: Path) -> None:
    with suppress(OSError):
        cgroup.rmdir()


def _write_if_offered(file: Path, value: int | str) -> None:
    if file.exists():
        file.write_text(str(value))
