"""Stands in for NVML, as its header describes it. Run as a program, it is `allotd` with that.

The file that TEST_GPUS names is read at each call: a JSON list with an object for each GPU, in
the order of the bus. Without it, there is no driver. A GPU may have:

- `lost`, to be counted but not opened, and `gone`, to leave the count at the next `nvmlInit`;
- `mig`, `faulty_rows`, `fabric` (its state), `cpus`, `link`, `uuid` and `no_pci`;
- `computing`, which maps process ids to MiB; `drawing`, a list of them; and `exclusive`.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pynvml

attached = []
"""For each `nvmlInit` that has not been shut down, the GPUs that it counted."""


def _all():
    try:
        return json.loads(Path(os.environ["TEST_GPUS"]).read_text())
    except FileNotFoundError:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED) from None


def _counted():
    if not attached:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_UNINITIALIZED)
    return attached[0]


def _about(answer):
    def ask(slot, *more):
        _counted()
        if (gpu := _all()[slot]).get("lost") or gpu.get("gone"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return answer(slot, gpu, *more)

    return ask


def _link(_, gpu, other, __):
    linked = "link" in gpu and gpu["link"] == _all()[other].get("link")
    return pynvml.NVML_P2P_STATUS_OK if linked else pynvml.NVML_P2P_STATUS_NOT_SUPPORTED


def _pci(slot, gpu):
    if gpu.get("no_pci"):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return pynvml.nvmlPciInfo_t(bus=slot)


def _fabric(_, gpu, info):
    info.contents.state = gpu.get("fabric", pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED)


def _computing(_, gpu):
    used = gpu.get("computing", {}).items()
    return [SimpleNamespace(pid=int(pid), usedGpuMemory=mib * 2**20) for pid, mib in used]


ANSWERS = {
    "nvmlInit": lambda: attached.append([n for n, gpu in enumerate(_all()) if not gpu.get("gone")]),
    "nvmlShutdown": attached.pop,
    "nvmlDeviceGetCount": lambda: len(_counted()),
    "nvmlDeviceGetHandleByIndex": lambda index: _about(lambda slot, _: slot)(_counted()[index]),
    "nvmlDeviceGetPciInfo": _about(_pci),
    "nvmlDeviceGetName": _about(lambda *_: "NVIDIA H100"),
    "nvmlDeviceGetUUID": _about(lambda slot, gpu: gpu.get("uuid", f"GPU-{slot}")),
    "nvmlDeviceGetMinorNumber": _about(lambda slot, _: slot),
    "nvmlDeviceGetCpuAffinity": _about(
        lambda _, gpu, __: [sum(1 << n for n in gpu.get("cpus", ()))]
    ),
    "nvmlDeviceGetMemoryInfo": _about(lambda *_: SimpleNamespace(total=2**36, used=0)),
    "nvmlDeviceGetMigMode": _about(lambda _, gpu: [gpu.get("mig", 0)] * 2),
    "nvmlDeviceGetRemappedRows": _about(lambda _, gpu: (0, 1, gpu.get("faulty_rows", 0), 0)),
    "nvmlDeviceGetGpuFabricInfo": _about(_fabric),
    "nvmlDeviceGetP2PStatus": _about(_link),
    "nvmlDeviceGetUtilizationRates": _about(lambda *_: SimpleNamespace(gpu=0)),
    "nvmlDeviceGetComputeMode": _about(lambda _, gpu: 3 * gpu.get("exclusive", 0)),
    "nvmlDeviceGetComputeRunningProcesses": _about(_computing),
    "nvmlDeviceGetGraphicsRunningProcesses": _about(
        lambda _, gpu: [SimpleNamespace(pid=pid) for pid in gpu.get("drawing", ())]
    ),
}

if __name__ == "__main__":
    from allotd.daemon.entry.main import main

    vars(pynvml).update(ANSWERS)
    main()
