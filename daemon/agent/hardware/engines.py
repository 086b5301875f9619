"""Which container engine the node has, and whether it can give a container a GPU."""

import re
import shutil
import subprocess

import structlog

from allotd.daemon.agent.supervisor import containers, passthrough
from allotd.events.errors import Invalid

log = structlog.get_logger()

_CDI_VERSION = re.compile(r"""cdiVersion["']?\s*:\s*["']?(\d+)\.(\d+)""")
# docker offers `--gpus` only if it finds one of these.
_HOOKS = "nvidia-container-runtime-hook", "nvidia-cdi-hook"


def find_engine(choice: str, *, has_gpus: bool = False) -> str | None:
    if choice != "auto":
        if choice != "none" and shutil.which(choice) is None:
            raise Invalid(f"{choice} is not on the PATH")
        return None if choice == "none" else shutil.which(choice)
    working = []
    # One that is installed but not ours to use would fail its tasks, and get the node cordoned.
    for engine in filter(None, map(shutil.which, ("podman", "docker"))):
        if not containers.works(engine):
            log.warning("a container engine is left unused, as its `info` fails", engine=engine)
        elif cause := has_gpus and why_no_gpus(engine):
            log.warning("a container engine can't give GPUs", engine=engine, cause=cause)
            working.append(engine)
        else:
            return engine
    return next(iter(working), None)


def why_no_gpus(engine: str) -> str | None:
    """What is plainly missing, with what to do about it."""
    if not passthrough.is_podman(engine):
        advice = "install the NVIDIA Container Toolkit, and restart docker"
        return None if any(map(shutil.which, _HOOKS)) else f"docker finds no NVIDIA hook; {advice}"
    if not (specs := passthrough.cdi_specs()):
        return "podman has no CDI file; run nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
    versions = [(int(m[1]), int(m[2])) for text in specs if (m := _CDI_VERSION.search(text))]
    if versions and min(versions) >= (0, 7) and _major_version(engine) < 5:
        return "the CDI file is of version 0.7, which podman 4 can't read; upgrade podman"
    return None


def _major_version(engine: str) -> int:
    said = subprocess.run([engine, "--version"], capture_output=True, text=True, check=False).stdout
    return int(found[0]) if (found := re.search(r"\d+", said)) else 0
