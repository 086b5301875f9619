"""NVIDIA GPUs, through NVML. Its order is the PCI bus's, which tasks are told to use too."""

from collections import defaultdict
from contextlib import suppress

import pynvml
import structlog

log = structlog.get_logger()


class Gpus:
    def __init__(self) -> None:
        self._handles = []
        self.models: list[str] = []
        try:
            pynvml.nvmlInit()
            # A broken device ends the list, since those after it can't keep their numbers.
            for index in range(pynvml.nvmlDeviceGetCount()):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                self.models.append(pynvml.nvmlDeviceGetName(handle))
                self._handles.append(handle)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                log.warning("some GPUs can't be used", found=len(self.models), cause=str(error))

    @property
    def model(self) -> str:
        """`NVIDIA H100 80GB HBM3` is `H100-80GB-HBM3`, which needs no quoting in a selector."""
        names = {"-".join(name.removeprefix("NVIDIA ").split()) for name in self.models}
        return "+".join(sorted(names))

    def users(self) -> dict[int, set[int]]:
        """The devices on which each process id computes. A desktop's drawing does not count."""
        devices = defaultdict(set)
        for index, handle in enumerate(self._handles):
            with suppress(pynvml.NVMLError):
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    devices[process.pid].add(index)
        return dict(devices)

    def busy(self) -> float:
        """How many devices' worth of time was spent computing lately."""
        percent = 0
        for handle in self._handles:
            with suppress(pynvml.NVMLError):
                percent += pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
        return percent / 100
