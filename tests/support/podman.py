"""A real podman, with its own storage and one image, made of busybox."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.outside import IN_CI

IMAGE = "localhost/busybox"

# These work inside another container too, where systemd and overlays are not to be had.
_CONTAINERS = """
[containers]
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{folder}/tmp"
"""
_STORAGE = """
[storage]
driver = "vfs"
graphroot = "{folder}/graph"
runroot = "{folder}/run"
"""


def set_up(folder, *change):
    """Returns the variables under which podman uses it. `change` is a line of a Dockerfile."""
    programs = map(shutil.which, ("podman", "runc", "catatonit", "busybox"))
    if not (IN_CI or (os.getuid() == 0 and all(programs))):
        pytest.skip("it needs root, podman, runc, catatonit and a static busybox")
    env = {}
    for name, text in (("CONTAINERS_CONF", _CONTAINERS), ("CONTAINERS_STORAGE_CONF", _STORAGE)):
        (folder / name).write_text(text.format(folder=folder))
        env[name] = str(folder / name)
    (programs := folder / "image/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), programs)
    for name in ("sh", "cat", "sleep"):
        Path(programs, name).symlink_to("busybox")
    with tarfile.open(folder / "image.tar", "w") as archive:
        archive.add(folder / "image", ".")
    command = ["podman", "import", "--quiet", *[f"--change={' '.join(change)}"] * bool(change)]
    command += folder / "image.tar", IMAGE
    subprocess.run(command, env=os.environ | env, check=True, capture_output=True)
    return env
