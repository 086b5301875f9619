"""Stands in for NVML, as its header describes it. Run as a program, it is `allotd` with that.

The file that TEST_GPUS names is read at each call: a JSON list with an object for each GPU,
which may have `lost`, `mig`, `faulty_rows`, `cpus` and `link`. Without it, there is no driver.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pynvml


def _all():
    try:
        return json.loads(Path(os.environ["TEST_GPUS"]).read_text())
    except FileNotFoundError:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED) from None


def _about(answer):
    def ask(index, *more):
        if (gpu := _all()[index]).get("lost"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return answer(index, gpu, *more)

    return ask


def _link(_, gpu, other, __):
    linked = "link" in gpu and gpu["link"] == _all()[other].get("link")
    return pynvml.NVML_P2P_STATUS_OK if linked else pynvml.NVML_P2P_STATUS_NOT_SUPPORTED


ANSWERS = {
    "nvmlInit": _all,
    "nvmlDeviceGetCount": lambda: len(_all()),
    "nvmlDeviceGetHandleByIndex": _about(lambda index, _: index),
    "nvmlDeviceGetPciInfo": _about(lambda index, _: pynvml.nvmlPciInfo_t(bus=index)),
    "nvmlDeviceGetName": _about(lambda *_: "NVIDIA H100"),
    "nvmlDeviceGetUUID": _about(lambda index, _: f"GPU-{index}"),
    "nvmlDeviceGetMinorNumber": _about(lambda index, _: index),
    "nvmlDeviceGetCpuAffinity": _about(
        lambda _, gpu, __: [sum(1 << n for n in gpu.get("cpus", ()))]
    ),
    "nvmlDeviceGetMemoryInfo": _about(lambda *_: SimpleNamespace(total=2**36)),
    "nvmlDeviceGetMigMode": _about(lambda _, gpu: [gpu.get("mig", 0)] * 2),
    "nvmlDeviceGetRemappedRows": _about(lambda _, gpu: (0, 1, gpu.get("faulty_rows", 0), 0)),
    "nvmlDeviceGetP2PStatus": _about(_link),
    "nvmlDeviceGetUtilizationRates": _about(lambda *_: SimpleNamespace(gpu=0)),
    "nvmlDeviceGetComputeRunningProcesses": _about(lambda *_: []),
}

if __name__ == "__main__":
    from allotd.daemon.entry.main import main

    vars(pynvml).update(ANSWERS)
    main()
