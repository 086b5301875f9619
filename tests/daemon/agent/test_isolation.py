"""Pinning, and the kernel's filter of devices. `make test-machine` runs both through an agent."""

import os
import stat
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from structlog.testing import capture_logs

from allotd.daemon.agent.core.pinning import Cpus
from allotd.daemon.agent.linux import cgroups, device_filter
from allotd.daemon.agent.service.health import check_health
from allotd.events.log.folder import warn_if_on_network
from tests.support.outside import IN_CI

TWO_SOCKETS = Cpus(((0, 4, 1, 5), (2, 6, 3, 7)), (frozenset({0, 1, 4, 5}), frozenset({2, 3, 6, 7})))


@pytest.mark.parametrize(
    ("count", "devices", "taken", "chosen"),
    [
        (2, [1], [], (2, 6)),
        (2, [], [2], (3, 6)),
        (4, [], [0], (2, 3, 6, 7)),
        (5, [1], [], (0, 2, 3, 6, 7)),
        (8, [0], [0], ()),
    ],
)
def test_cpus_are_near_the_gpus_and_on_the_fullest_node_that_has_them(
    count, devices, taken, chosen
):
    assert TWO_SOCKETS.choose(count, devices, taken) == chosen


def test_a_cgroup_can_open_only_its_own_gpus(tmp_path):
    mounts = [Path(m.mountpoint) for m in psutil.disk_partitions(all=True) if m.fstype == "cgroup2"]
    if not (IN_CI or (mounts and os.getuid() == 0)):
        pytest.skip("it needs root and cgroup v2")
    (cgroup := mounts[0] / f"allotd-test-{os.getpid()}").mkdir()
    try:
        assert device_filter.works_below(cgroup)
        device_filter.forbid(cgroup, [201, 203])

        def is_refused(path):
            options = {"capture_output": True, "preexec_fn": lambda: cgroups.join(cgroup)}
            return b"not permitted" in subprocess.run(["head", "-c0", path], **options).stderr

        # No machine has so many GPUs, so the files lead to no device.
        for minor in range(200, 205):
            os.mknod(tmp_path / str(minor), stat.S_IFCHR | 0o600, os.makedev(195, minor))
        assert [n for n in range(200, 205) if is_refused(tmp_path / str(n))] == [201, 203]
        assert not is_refused("/dev/null")
    finally:
        cgroup.rmdir()


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("echo fine", None),
        ("echo first; echo last >&2; echo; false", "last"),
        ("exit 3", "it exited with 3"),
        ("sleep 600", "it did not end within 1s"),
    ],
)
async def test_a_health_checks_last_line_is_the_problem(command, problem):
    assert await check_health(command, 1 if "sleep" in command else 60) == problem


@pytest.mark.parametrize(("folder", "warns"), [("/home/ada/data", True), ("/home/local/a", False)])
def test_a_data_folder_on_nfs_gets_a_warning(monkeypatch, folder, warns):
    kinds = {"/": "ext4", "/home": "nfs4", "/home/local": "xfs"}
    mounts = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: mounts)
    with capture_logs() as logs:
        warn_if_on_network(Path(folder))
    assert [each["file_system"] for each in logs] == ["nfs4"] * warns
