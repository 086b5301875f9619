"""NVIDIA GPUs, through NVML. They are numbered in PCI bus order, which tasks are told to use."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import pynvml
import structlog

log = structlog.get_logger()


class _Device(NamedTuple):
    slot: tuple[int, int, int]
    index_in_nvml: int
    model: str
    handle: object


class Gpus:
    """`indices` has NVML's own number for each device. NVML does not promise any order."""

    def __init__(self) -> None:
        found = []
        try:
            pynvml.nvmlInit()
            # A broken device ends the list, since those after it can't keep their numbers.
            for index in range(pynvml.nvmlDeviceGetCount()):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                pci, model = pynvml.nvmlDeviceGetPciInfo(handle), pynvml.nvmlDeviceGetName(handle)
                found.append(_Device((pci.domain, pci.bus, pci.device), index, model, handle))
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                log.warning("some GPUs can't be used", found=len(found), cause=str(error))
        found.sort()
        self.indices = tuple(device.index_in_nvml for device in found)
        self.models = [device.model for device in found]
        self._handles = [device.handle for device in found]
        self._warned: set[int] = set()

    @property
    def model(self) -> str:
        """`NVIDIA H100 80GB HBM3` is `H100-80GB-HBM3`, which needs no quoting in a selector."""
        names = {"-".join(name.removeprefix("NVIDIA ").split()) for name in self.models}
        return "+".join(sorted(names))

    def users(self) -> dict[int, set[int]]:
        """The devices on which each process id computes. A desktop's drawing does not count."""
        devices = defaultdict(set)
        for index, handle in enumerate(self._handles):
            try:
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    devices[process.pid].add(index)
            except pynvml.NVMLError as error:
                if index not in self._warned:
                    log.warning("can't see who uses a GPU", device=index, cause=str(error))
                self._warned.add(index)
        return dict(devices)

    def busy(self) -> dict[int, float]:
        """The part of the time that each device spent computing lately, where NVML tells."""
        parts = {}
        for index, handle in enumerate(self._handles):
            with suppress(pynvml.NVMLError):
                parts[index] = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
        return parts

    def memory(self) -> dict[int, int]:
        """The bytes that each process id has on all devices."""
        used: dict[int, int] = defaultdict(int)
        for handle in self._handles:
            with suppress(pynvml.NVMLError):
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    used[process.pid] += process.usedGpuMemory or 0
        return used
