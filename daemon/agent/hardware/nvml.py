"""One look at NVIDIA's GPUs. The driver is let go after it, as any client would block a reset."""

import ctypes
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import pynvml

UNKNOWN_PROCESS = -1
NVSWITCHES = Path("/proc/driver/nvidia-nvswitch/devices")

_IDLE_BYTES = 2**30
"""The driver itself holds some hundreds of MiB of a large GPU, and so does a desktop."""
_SLIGHT_BYTES = 256 * 2**20
_CPU_WORDS = 64
_FABRIC = "its NVSwitch fabric is not ready; start nvidia-fabricmanager"

# What NVML answers for a GPU that is broken, and not merely unable to tell.
_BROKEN = {
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
    pynvml.NVML_ERROR_UNKNOWN,
}


class Device(NamedTuple):
    """One that could not be opened has only its index. One that is part of its chip has no slot."""

    index_in_nvml: int
    uuid: str = ""
    slot: tuple[int, int, int] | None = None
    model: str = ""
    minor: int | None = None
    """Its file is /dev/nvidiaMINOR."""
    cpus: frozenset[int] = frozenset()
    """The cores of the GPU's NUMA node."""
    links: frozenset[str] = frozenset()
    """The UUIDs of those that it reaches over NVLink."""


class Sighting(NamedTuple):
    device: Device
    problem: str | None = None
    is_lost: bool = False
    """CUDA may leave it out of its count."""
    has_mig: bool = False
    busy: float | None = None
    memory: tuple[tuple[int, int], ...] = ()
    """Each process that computes on it, with its bytes there."""
    users: tuple[int, ...] = ()
    """Those of them that other work can't share it with."""
    hides_users: str | None = None


def look() -> list[Sighting]:
    """Raises `NVMLError` without a driver."""
    pynvml.nvmlInit()
    try:
        indices = range(pynvml.nvmlDeviceGetCount())
        handles = [_if_supported(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indices]
        uuids = [_if_open(pynvml.nvmlDeviceGetUUID, handle) for handle in handles]
        known = {uuid: handle for uuid, handle in zip(uuids, handles, strict=True) if uuid}
        return [
            _sighting(index, uuid, known)
            if uuid
            else Sighting(Device(index), "NVML can't open it", is_lost=True)
            for index, uuid in enumerate(uuids)
        ]
    finally:
        _if_supported(pynvml.nvmlShutdown)


def _sighting(index: int, uuid: str, handles: dict[str, object]) -> Sighting:
    handle = handles[uuid]
    pci = _if_supported(pynvml.nvmlDeviceGetPciInfo, handle)
    words = _if_supported(pynvml.nvmlDeviceGetCpuAffinity, handle, _CPU_WORDS) or ()
    device = Device(
        index,
        uuid,
        (pci.domain, pci.bus, pci.device) if pci else None,
        _if_supported(pynvml.nvmlDeviceGetName, handle) or "",
        _if_supported(pynvml.nvmlDeviceGetMinorNumber, handle),
        frozenset(
            64 * n + b for n, word in enumerate(words) if word for b in range(64) if word >> b & 1
        ),
        frozenset(each for each in handles if each != uuid and _is_linked(handle, handles[each])),
    )
    try:
        pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError as error:
        if error.value in _BROKEN:
            return Sighting(device, str(error), is_lost=True)
    mig = _if_supported(pynvml.nvmlDeviceGetMigMode, handle)
    has_mig = bool(mig and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
    problem = "MIG is on, which allotd does not support" if has_mig else _problem(handle)
    rates = _if_supported(pynvml.nvmlDeviceGetUtilizationRates, handle)
    return _with_users(Sighting(device, problem, False, has_mig, rates and rates.gpu / 100), handle)


def _problem(handle: object) -> str | None:
    if (rows := _if_supported(pynvml.nvmlDeviceGetRemappedRows, handle)) and any(rows[2:]):
        return "its memory has faulty rows, and needs a reset or repair"
    fabric = pynvml.c_nvmlGpuFabricInfo_t()
    _if_supported(pynvml.nvmlDeviceGetGpuFabricInfo, handle, ctypes.pointer(fabric))
    if fabric.state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return _FABRIC if _lacks_fabric_manager() else None
    is_ready = fabric.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and not fabric.status
    return None if is_ready else _FABRIC


def _lacks_fabric_manager() -> bool:
    """Before Hopper, NVML says nothing of the fabric. An agent in a container sees no daemons."""
    if not any(NVSWITCHES.glob("*")):
        return False
    names = {process.info["name"] for process in psutil.process_iter(["name"])}
    return "kthreadd" in names and not any(str(n).startswith("nv-fabricmanage") for n in names)


def _with_users(found: Sighting, handle: object) -> Sighting:
    """A desktop's programs compute a little too. They are no users, unless one client is all that
    the GPU takes.
    """
    try:
        computing = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    except pynvml.NVMLError as error:
        memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
        users = (UNKNOWN_PROCESS,) if memory and memory.used > _IDLE_BYTES else ()
        return found._replace(users=users, hides_users=str(error))
    drawing = {
        p.pid for p in _if_supported(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or ()
    }
    is_exclusive = _if_supported(pynvml.nvmlDeviceGetComputeMode, handle)

    def counts(process: Any) -> bool:
        least = _IDLE_BYTES if process.pid in drawing else _SLIGHT_BYTES
        return bool(is_exclusive) or process.usedGpuMemory is None or process.usedGpuMemory >= least

    return found._replace(
        memory=tuple((process.pid, process.usedGpuMemory or 0) for process in computing),
        users=tuple(process.pid for process in computing if counts(process)),
    )


def _is_linked(one: object, other: object) -> bool:
    asked = one, other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK
    return bool(_if_supported(pynvml.nvmlDeviceGetP2PStatus, *asked) == pynvml.NVML_P2P_STATUS_OK)


def _if_open(question: Any, handle: object) -> Any:
    return None if handle is None else _if_supported(question, handle)


def _if_supported(question: Any, *arguments: object) -> Any:
    with suppress(pynvml.NVMLError):
        return question(*arguments)
    return None
