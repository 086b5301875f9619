"""Data, code and shells in containers, with a real podman."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from allotd.daemon.agent.core.messages import Run
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.hardware.sensor import Sensor
from allotd.events.quantities import NOTHING
from tests.support import podman
from tests.support.agents import public_folder, reaches
from tests.support.waits import until

IN_CONTAINER = "--image", podman.IMAGE


@pytest.fixture
async def data(lab, public, monkeypatch):
    """The agent allows `open`, and `kept` for reading. The rest of this folder is not allowed."""
    for name in ("open", "kept", "other"):
        (public / name).mkdir()
        (public / name).chmod(0o777)
        (public / name / "file").write_text(name)
    (public / "open/link").symlink_to(public / "other")
    with public_folder() as storage:
        for name, value in podman.set_up(storage).items():
            monkeypatch.setenv(name, value)
        allowed = "--allow-mount", public / "open", "--allow-mount", f"{public}/kept:ro"
        await lab.agent("n1", "--engine", "podman", *allowed, "--ignore-foreign", quiet=False)
        yield public


async def test_a_container_reads_and_writes_the_folders_that_it_mounts(lab, data):
    mounts = "--mount", f"{data}/open:/out", "--mount", f"{data}/kept:/in"
    script = "cat /in/file > /out/copy; echo x > /in/new || true"
    assert "Read-only file system" in await lab("run", *IN_CONTAINER, *mounts, "sh", "-c", script)
    assert (data / "open/copy").read_text() == "kept"
    assert not (data / "kept/new").exists()


@pytest.mark.parametrize("source", ["other", "open/link", "open/../other"])
async def test_a_mount_that_is_not_allowed_fails_the_task(lab, data, source):
    mount = "--mount", f"{data}/{source}:/in"
    code, out, errors = await lab.attempt("run", *IN_CONTAINER, *mount, "cat", "/in/file")
    assert (code > 0, out) == (True, "")
    assert f"may not be mounted: this node allows {data}/open, {data}/kept" in errors


async def test_uploaded_code_and_steps_are_inside_the_container(lab, data):
    script = "until [ -e done ]; do sleep 0.1; done"
    await lab(
        "run", "-d", "--name=j", "--upload", *IN_CONTAINER, "sh", "-c", script, cwd=data / "other"
    )
    await reaches(lab.cluster, "j", "running")
    inside = "cat file; [ -e /usr ] || echo > done"
    assert await lab("exec", "j", "--", "sh", "-c", inside) == "other"
    await reaches(lab.cluster, "j", "succeeded")


async def test_a_container_has_what_training_needs(lab, data):
    script = "echo $HOME $USER $LOGNAME; busybox df -m /dev/shm | busybox tail -1; "
    script += "cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null; true"
    names, shared, processes = (await lab("run", *IN_CONTAINER, "sh", "-c", script)).splitlines()
    assert (names, processes) == ("/tmp nobody nobody", "max")
    assert int(shared.split()[1]) > 256


async def test_a_container_is_told_once_to_stop_and_its_engine_keeps_no_output(lab, data):
    script = "trap 'echo TERM' TERM; echo ready; while :; do sleep 0.05; done"
    await lab("run", "-d", "--name=j", "--grace=2s", *IN_CONTAINER, "sh", "-c", script)

    async def is_ready():
        return "ready" in (await lab.attempt("logs", "j"))[1]

    await until(is_ready, 60)
    asking = ["podman", "inspect", "--latest", "--format={{.HostConfig.LogConfig.Type}}"]
    assert await asyncio.to_thread(subprocess.check_output, asking) == b"none\n"
    await lab("cancel", "j")
    await until(lambda: not lab.cluster.state.jobs["j"].active, 60)
    assert (await lab("logs", "j")).split() == ["ready", "TERM"]


async def test_a_containers_processes_are_known_by_their_cgroup(lab, data):
    script = "exec busybox env -i /bin/sh -c 'while :; do :; done'"
    await lab("run", "-d", "--name=j", *IN_CONTAINER, "sh", "-c", script)
    await reaches(lab.cluster, "j", "running")
    file = await until(lambda: next(lab.folder.glob("agents/**/runs/*/container"), None))
    run, id = Run("a", "key", "boot", 1, None, NOTHING, ()), await until(file.read_text)
    sensor = Sensor(Gpus(), 0, strays=False)
    # The supervisor given is not their ancestor, as under docker.
    await until(lambda: sensor.measure({-1: run}, {-1: id}, whole=False).tasks["a"]["cpu"])
    await lab("cancel", "j")
    await until(lambda: not lab.cluster.state.jobs["j"].active, 60)


async def test_a_folder_that_is_swapped_after_its_check_is_still_the_one_mounted(
    lab, data, monkeypatch
):
    (data / "open/mine").mkdir()
    (data / "open/mine/file").write_text("mine")
    swap = f"mv {data}/open/mine {data}/open/moved; ln -s {data}/other {data}/open/mine"
    (engine := lab.folder / "bin/podman").parent.mkdir()
    real = shutil.which("podman")
    engine.write_text(f'#!/bin/sh\n[ "$1" != run ] || {{ {swap}; }}\nexec {real} "$@"')
    engine.chmod(0o755)
    monkeypatch.setenv("PATH", f"{engine.parent}:{os.environ['PATH']}")
    flags = "--engine", "podman", "--allow-mount", data / "open", "--ignore-foreign"
    await lab.agent("n2", *flags, "--label", "slow=yes", quiet=False)
    mount = "--mount", f"{data}/open/mine:/in", "--select", "slow=yes"
    assert await lab("run", *IN_CONTAINER, *mount, "cat", "/in/file") == "mine"
    assert (data / "open/mine").is_symlink()
    mounts = await asyncio.to_thread(Path("/proc/self/mountinfo").read_text)
    assert f"{data}/open" not in mounts


async def test_docker_is_given_no_proxies_to_pass_on(lab, monkeypatch):
    """The stand-in prints the config that docker would read."""
    (own := lab.folder / "docker").mkdir()
    (own / "config.json").write_text('{"auths": {}, "Proxies": {"default": {"httpProxy": "hush"}}}')
    (own / "docker").write_text('#!/bin/sh\n[ "$1" != run ] || cat "$DOCKER_CONFIG/config.json"')
    (own / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{own}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_CONFIG", str(own))
    await lab.agent("n1", "--engine", "docker", "--ignore-foreign", quiet=False)
    assert await lab("run", "--image", "debian", "true") == '{"auths":{}}'
