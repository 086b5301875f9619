"""What this machine has to offer."""

import os
import platform
import pwd
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from allotd.daemon.agent.core.users import Users
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.linux import cgroups
from allotd.events.errors import Invalid
from allotd.events.quantities import Resources, describe
from allotd.events.selectors import GPU_MODEL_LABEL


def find_capacity(gpus: Gpus, given: Resources, reserved: Resources, disk: Path) -> Resources:
    found = Resources.of(
        {
            "cpu": len(os.sched_getaffinity(0)),
            "memory": psutil.virtual_memory().total,
            "disk": psutil.disk_usage(str(disk)).total,
            "gpu": len(gpus.devices),
        }
    )
    units = {**found, **given}
    for name, amount in reserved.items():
        if amount > (total := units.get(name, 0)):
            raise Invalid(f"can't reserve {describe(name, amount)} of {describe(name, total)}")
        units[name] = total - amount
    return Resources({name: amount for name, amount in units.items() if amount})


def find_labels(gpus: Gpus) -> dict[str, str]:
    labels = {"arch": platform.machine(), "hostname": socket.gethostname()}
    return {**labels, GPU_MODEL_LABEL: gpus.model} if gpus.model else labels


def find_cpus(cgroup: Path | None) -> tuple[tuple[int, ...], ...]:
    """Those that tasks in this cgroup can be pinned to, as `Cpus.nodes` has them."""
    nodes: dict[str, list[tuple[int, int]]] = {}
    for cpu in cgroups.pinnable(cgroup) if cgroup else ():
        about = Path(f"/sys/devices/system/cpu/cpu{cpu}")
        threads = cgroups.parse_cpus((about / "topology/thread_siblings_list").read_text())
        node = min((each.name for each in about.glob("node[0-9]*")), default="")
        nodes.setdefault(node, []).append((min(threads), cpu))
    return tuple(tuple(cpu for _, cpu in sorted(nodes[name])) for name in sorted(nodes))


def find_users(fallback: str, *, shared: bool) -> Users:
    uid = os.getuid()
    if uid == 0:
        try:
            if pwd.getpwnam(fallback).pw_uid == 0:
                raise Invalid("tasks never run as root; give another --user")
        except KeyError:
            raise Invalid(f"this machine has no user {fallback!r}; give another --user") from None
    try:
        own = pwd.getpwuid(uid).pw_name
    except KeyError:
        own = str(uid)
    return Users(own, uid == 0, fallback, shared)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def logind_removes_ipc() -> bool:
    """If so, a user's last logout deletes their jobs' files in /dev/shm, and their semaphores."""
    login = "org.freedesktop.login1"
    asked = "busctl", "--auto-start=no", "get-property", login, "/org/freedesktop/login1"
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(
            [*asked, f"{login}.Manager", "RemoveIPC"], stderr=subprocess.DEVNULL, timeout=5
        )
        return said.split() == [b"b", b"true"]
    return False
