"""Real processes. NVML's answers are stood in for, as there may be no GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest
from msgspec.structs import replace

from allotd.daemon.agent.core.messages import Run
from allotd.daemon.agent.hardware import discovery, engines
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.hardware.sensor import Sensor
from allotd.events.errors import Invalid
from allotd.events.quantities import NOTHING, Resources

MIB = 2**20


@pytest.fixture
def computing(monkeypatch):
    """The process ids on each of four GPUs, which NVML lists against the order of the bus."""
    pids = [[], [], [], []]
    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetUUID": lambda index: f"GPU-{index}",
        "nvmlDeviceGetCount": lambda: len(pids),
        "nvmlDeviceGetHandleByIndex": lambda index: 3 - index,
        "nvmlDeviceGetPciInfo": lambda index: pynvml.nvmlPciInfo_t(bus=0x18 + index),
        "nvmlDeviceGetName": lambda _: "NVIDIA H100 80GB HBM3",
        "nvmlDeviceGetUtilizationRates": lambda index: SimpleNamespace(gpu=50 * len(pids[index])),
        "nvmlDeviceGetComputeRunningProcesses": lambda index: [
            SimpleNamespace(pid=pid, usedGpuMemory=512 * MIB) for pid in pids[index]
        ],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    return pids


@pytest.fixture
def forked():
    """A process whose child holds 64 MiB, which it shares with three children of its own."""
    script = """
import os, sys
if os.fork() == 0:
    held = b"x" * 64 * 2**20
    if all(os.fork() for _ in range(3)):
        print(os.getpid(), flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], process_group=0, **pipes) as process:
        yield process.pid, int(process.stdout.readline())


def run(memory="100Mi", devices=()):
    return Run("a", "key", "boot", 1, None, Resources.of({"memory": memory}), devices)


def test_capacity_is_found_overridden_and_reserved(computing, tmp_path):
    gpus, reserved = Gpus(), Resources.of({"cpu": "500m", "gpu": 1})
    found = discovery.find_capacity(
        gpus, Resources.of({"memory": 9, "fpga": 2}), reserved, tmp_path
    )
    assert [each.index_in_nvml for each in gpus.devices] == [3, 2, 1, 0]
    cores = len(os.sched_getaffinity(0))
    assert found.numbers.items() >= {("cpu", cores - 0.5), ("memory", 9), ("gpu", 3), ("fpga", 2)}
    assert discovery.find_labels(gpus)["gpu.model"] == "H100-80GB-HBM3"
    with pytest.raises(Invalid, match="can't reserve 5 GPUs of 4 GPUs"):
        discovery.find_capacity(gpus, NOTHING, Resources.of({"gpu": 5}), tmp_path)


def test_a_driver_that_hides_processes_is_reported_once(computing, monkeypatch):
    def too_old(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", too_old)
    warnings = []
    monkeypatch.setattr(
        "allotd.daemon.agent.hardware.gpus.log",
        SimpleNamespace(warning=lambda _, **w: warnings.append(w)),
    )
    gpus = Gpus()
    gpus.refresh()
    assert gpus.users() == {}
    assert sorted(warnings, key=str) == [
        {"device": device, "cause": "Function Not Found"} for device in range(4)
    ]


@pytest.mark.parametrize(
    ("podman", "docker", "chosen"), [(0, 0, "podman"), (125, 0, "docker"), (125, 1, None)]
)
def test_only_an_engine_that_works_is_chosen(tmp_path, monkeypatch, podman, docker, chosen):
    for name, code in {"podman": podman, "docker": docker}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nexit {code}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert engines.find_engine("auto") == (chosen and str(tmp_path / chosen))


def test_shared_pages_are_counted_once_before_a_task_is_blamed(computing, forked):
    measured = Sensor(Gpus(), 4, strays=False).measure({forked[0]: run()}, whole=False)
    assert 64 * MIB < measured.tasks["a"]["memory"] < 100 * MIB


def test_a_gpu_in_use_is_a_stray_unless_a_task_uses_it(computing, forked, monkeypatch):
    parent, worker = forked
    # The sensor leaves out its own descendants, which here the processes are.
    monkeypatch.setattr(
        "allotd.daemon.agent.hardware.sensor.os",
        SimpleNamespace(**{**vars(os), "getpid": lambda: -1}),
    )
    unseen = 2**23
    computing[0], computing[1], computing[2], computing[3] = [unseen], [worker], [worker], [worker]
    sensor = Sensor(Gpus(), 3, strays=True)

    def on_gpus(tasks):
        strays = sensor.measure(tasks, whole=True).strays
        return {name.rpartition(".")[2]: s.devices for name, s in strays.items() if s.devices}

    assert on_gpus({}) == {str(parent): (1, 2), "unknown": (0,)}
    assert on_gpus({parent: run(devices=(0, 1, 2))}) == {}
    assert sensor.measure({}, whole=True).node.gpu == 2000
    busy = replace(run(devices=(1, 2)), resources=Resources.of({"gpu": 2}))
    assert sensor.measure({parent: busy}, whole=True).gpus == {"a": (1, 3 * 512 * MIB)}
