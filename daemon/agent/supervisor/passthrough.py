"""What of the node's hardware a container is given: its GPUs, and the fabrics between them."""

import re
import resource
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from allotd.daemon.agent.runs.folder import Gpu

DEVICES = Path("/dev")
CDI_FOLDERS = Path("/etc/cdi"), Path("/var/run/cdi")

# CUDA images set this to `all`, which NVIDIA's runtime obeys where it is the default one.
_NO_OTHER_GPUS = "--env=NVIDIA_VISIBLE_DEVICES=void"
_OF_THE_DRIVER = "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"
_NO_GPU = re.compile(
    r"could not select device driver|unresolvable CDI devices|failed to discover GPU vendor"
    r"|(setting up|inject) CDI devices"
    r"|nvidia-container-cli: (initialization|device|detection) error"
)


def is_podman(engine: str) -> bool:
    return Path(engine).name == "podman"


def gpu_options(engine: str, gpus: Sequence[Gpu]) -> list[str]:
    """A GPU goes by its UUID where the engine knows that, as an index can move."""
    if not gpus:
        return [_NO_OTHER_GPUS]
    if is_podman(engine):
        specs = "".join(cdi_specs())
        names = (each.uuid if each.uuid and each.uuid in specs else each.number for each in gpus)
        return [_NO_OTHER_GPUS, *(f"--device=nvidia.com/gpu={name}" for name in names)]
    # systemd takes back, at its next reload, any device that only NVIDIA's hook has allowed.
    files = *(f"nvidia{each.minor}" for each in gpus), *_OF_THE_DRIVER
    # docker reads the value as CSV, so the quotes are part of it.
    listed = ",".join(each.uuid or str(each.number) for each in gpus)
    return [f'--gpus="device={listed}"', *_devices(DEVICES / name for name in files)]


def fabric_options(engine: str, uid: int, groups: Sequence[int]) -> list[str]:
    """InfiniBand and IMEX, as far as this user could open them on the host. RDMA pins memory."""

    def is_open(file: Path) -> bool:
        found = file.stat()
        shift = 6 if found.st_uid == uid else 3 if found.st_gid in groups else 0
        return stat.S_ISCHR(found.st_mode) and found.st_mode >> shift & 0o4 > 0

    folders = DEVICES / "infiniband", DEVICES / "nvidia-caps-imex-channels"
    files = [
        file
        for each in folders
        for file in sorted(each.glob("*"))
        if file.exists() and is_open(file)
    ]
    most = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] if is_podman(engine) else -1
    return [*_devices(files), f"--ulimit=memlock={most}:{most}"] if files else []


def cdi_specs() -> list[str]:
    """The texts of those that are about NVIDIA's GPUs."""
    texts = []
    for file in (each for folder in CDI_FOLDERS for each in folder.glob("*")):
        with suppress(OSError):
            texts.append(file.read_text(errors="replace"))
    return [text for text in texts if "nvidia.com/gpu" in text]


def why_no_gpu(complaint: str, given: str) -> str | None:
    """The line in which an engine says that it could not give a GPU. `given` is all that the job
    chose, which the engine may quote. An image that is too new for the driver is the job's fault.
    """
    lines = (line for line in complaint.splitlines() if _NO_GPU.search(line))
    return None if _NO_GPU.search(given) else next((line.strip()[:300] for line in lines), None)


def _devices(files: Iterable[Path]) -> list[str]:
    return [f"--device={file}" for file in files if file.exists()]
