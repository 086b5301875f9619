"""NVIDIA GPUs, through NVML. They are numbered in PCI bus order, which tasks are told to use."""

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml
import structlog

log = structlog.get_logger()

_UNKNOWN_PROCESS = -1
_IDLE_BYTES = 2**30
"""The driver itself holds some hundreds of MiB of a large GPU."""


# What NVML answers for a GPU that is broken, and not merely unable to tell.
_BROKEN = {
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
    pynvml.NVML_ERROR_UNKNOWN,
}
_CPU_WORDS = 64

Groups = tuple[tuple[int, ...], ...]


class Device(NamedTuple):
    """An engine knows it by `index_in_nvml`. One that could not be opened has only that."""

    index_in_nvml: int
    handle: object = None
    slot: tuple[int, int, int] = (0, 0, 0)
    model: str = ""
    uuid: str = ""
    minor: int | None = None
    """Its file is /dev/nvidiaMINOR."""
    cpus: frozenset[int] = frozenset()
    """The cores of the GPU's NUMA node."""


class Gpus:
    def __init__(self) -> None:
        self.devices: list[Device] = []
        self.problems: dict[int, str] = {}
        """Why each unhealthy device gets no work."""
        self._warned: set[object] = set()
        self._grouped: tuple[list[Device], Groups] = [], ()
        self.refresh()

    def refresh(self) -> None:
        """Look for GPUs if there were none, as the driver may load late, and check each one."""
        devices = [d if d.handle is not None else _open(d.index_in_nvml) for d in self.devices]
        self.devices = devices or self._find()
        problems = {n: found for n, each in enumerate(self.devices) if (found := _problem(each))}
        for number, problem in problems.items() - self.problems.items():
            log.warning("a GPU gets no work", device=number, cause=problem)
        self.problems = problems

    @property
    def model(self) -> str:
        """`NVIDIA H100 80GB HBM3` is `H100-80GB-HBM3`, which needs no quoting in a selector."""
        names = {"-".join(d.model.removeprefix("NVIDIA ").split()) for d in self.devices if d.model}
        return "+".join(sorted(names))

    def groups(self, offered: int) -> Groups:
        """The first so many, by NVLink where there is any, or else by NUMA node."""
        if self._grouped[0] != self.devices[:offered]:
            self._grouped = self.devices[:offered], _groups(self.devices[:offered])
        return self._grouped[1]

    def _find(self) -> list[Device]:
        try:
            pynvml.nvmlInit()
            found = [*map(_open, range(pynvml.nvmlDeviceGetCount()))]
        except pynvml.NVMLError as error:
            if error.value not in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, *self._warned):
                log.warning("no GPU can be used for now", cause=str(error))
                self._warned.add(error.value)
            return []
        # NVML promises no order. A lost GPU tells no slot, so it keeps its place in NVML's.
        by_slot = iter(sorted((d for d in found if d.handle is not None), key=lambda d: d.slot))
        return [each if each.handle is None else next(by_slot) for each in found]

    @property
    def _handles(self) -> list[tuple[int, object]]:
        return [(n, each.handle) for n, each in enumerate(self.devices) if each.handle is not None]

    def users(self) -> dict[int, set[int]]:
        """The devices on which each process id computes. A desktop's drawing does not count."""
        devices = defaultdict(set)
        for index, handle in self._handles:
            try:
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    devices[process.pid].add(index)
            except pynvml.NVMLError as error:
                if ("users", index) not in self._warned:
                    log.warning("can't see who uses a GPU", device=index, cause=str(error))
                self._warned.add(("users", index))
                with suppress(pynvml.NVMLError):
                    if pynvml.nvmlDeviceGetMemoryInfo(handle).used > _IDLE_BYTES:
                        devices[_UNKNOWN_PROCESS].add(index)
        return dict(devices)

    def busy(self) -> dict[int, float]:
        """The part of the time that each device spent computing lately, where NVML tells."""
        parts = {}
        for index, handle in self._handles:
            with suppress(pynvml.NVMLError):
                parts[index] = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
        return parts

    def memory(self) -> dict[int, int]:
        """The bytes that each process id has on all devices."""
        used: dict[int, int] = defaultdict(int)
        for _, handle in self._handles:
            with suppress(pynvml.NVMLError):
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    used[process.pid] += process.usedGpuMemory or 0
        return used


def _open(index: int) -> Device:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        pci, model = pynvml.nvmlDeviceGetPciInfo(handle), pynvml.nvmlDeviceGetName(handle)
    except pynvml.NVMLError:
        return Device(index)
    words = _if_supported(pynvml.nvmlDeviceGetCpuAffinity, handle, _CPU_WORDS) or ()
    cpus = (64 * n + bit for n, word in enumerate(words) for bit in range(64) if word >> bit & 1)
    return Device(
        index,
        handle,
        (pci.domain, pci.bus, pci.device),
        model,
        _if_supported(pynvml.nvmlDeviceGetUUID, handle) or "",
        _if_supported(pynvml.nvmlDeviceGetMinorNumber, handle),
        frozenset(cpus),
    )


def _problem(device: Device) -> str | None:
    if (handle := device.handle) is None:
        return "NVML can't open it"
    try:
        pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError as error:
        if error.value in _BROKEN:
            return str(error)
    mig = _if_supported(pynvml.nvmlDeviceGetMigMode, handle)
    if mig and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        return "MIG is on, which allotd does not support"
    if (rows := _if_supported(pynvml.nvmlDeviceGetRemappedRows, handle)) and any(rows[2:]):
        return "its memory has faulty rows, and needs a reset or repair"
    return None


def _groups(devices: list[Device]) -> Groups:
    for together in (_share_nvlink, lambda one, other: one.cpus == other.cpus):
        groups: list[list[int]] = []
        for number, device in enumerate(devices):
            fits = (g for g in groups if all(together(device, devices[each]) for each in g))
            if (group := next(fits, None)) is None:
                groups.append(group := [])
            group.append(number)
        if len(groups) < len(devices):
            break
    return tuple(map(tuple, groups)) if 1 < len(groups) < len(devices) else ()


def _share_nvlink(one: Device, other: Device) -> bool:
    if one.handle is None or other.handle is None:
        return False
    asked = one.handle, other.handle, pynvml.NVML_P2P_CAPS_INDEX_NVLINK
    return bool(_if_supported(pynvml.nvmlDeviceGetP2PStatus, *asked) == pynvml.NVML_P2P_STATUS_OK)


def _if_supported(question: Any, *arguments: object) -> Any:
    with suppress(pynvml.NVMLError):
        return question(*arguments)
    return None
