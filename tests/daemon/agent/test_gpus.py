"""GPUs that come and go, and what tasks and containers are given. NVML is stood in for."""

import json
import os
import stat
from pathlib import Path

import pynvml
import pytest

from allotd.daemon.agent.hardware import engines, nvml
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.runs.folder import Gpu
from allotd.daemon.agent.supervisor import passthrough
from tests.support import nvml as stand_in


@pytest.fixture
def plug(monkeypatch, tmp_path):
    """Sets the machine's GPUs, and gives what an agent that starts then finds."""
    for name, answer in stand_in.ANSWERS.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setenv("TEST_GPUS", str(tmp_path / "machine"))

    def plug(*gpus):
        (tmp_path / "machine").write_text(json.dumps(gpus))
        return Gpus(tmp_path)

    return plug


def uuids(gpus):
    return [each.uuid for each in gpus.devices]


@pytest.mark.parametrize("fault", ["gone", "lost"])
def test_a_gpu_that_drops_out_renumbers_no_other_and_comes_back_as_itself(plug, fault):
    before = uuids(plug({}, {}, {}))
    gpus = plug({}, {fault: 1}, {"computing": {"7": 9000}})
    assert (uuids(gpus), list(gpus.problems), gpus.users()) == (before, [1], {7: {2}})
    plug({}, {}, {})
    gpus.refresh()
    assert (uuids(gpus), gpus.problems) == (before, {})


def test_a_new_card_takes_the_number_of_its_slot_and_one_more_takes_the_next(plug):
    plug({}, {}, {})
    gpus = plug({"gone": 1}, {"uuid": "new"}, {})
    assert (uuids(gpus), list(gpus.problems)) == (["GPU-0", "new", "GPU-2"], [0])
    assert uuids(plug({}, {"uuid": "new"}, {}, {})) == ["GPU-0", "new", "GPU-2", "GPU-3"]


def test_without_its_driver_every_known_gpu_is_unhealthy(plug, tmp_path):
    plug({}, {})
    (tmp_path / "machine").unlink()
    assert list(Gpus(tmp_path).problems) == [0, 1]


def test_the_driver_is_held_only_during_a_look(plug):
    gpus = plug({"faulty_rows": 1}, {"lost": 1})
    gpus.refresh()
    assert (gpus.busy(), stand_in.attached) == ({0: 0}, [])


@pytest.mark.parametrize(("state", "is_ready"), [(0, True), (1, False), (2, False), (3, True)])
def test_a_gpu_waits_for_its_fabric(plug, state, is_ready):
    assert ("fabric" in plug({"fabric": state}).problems.get(0, "")) != is_ready


@pytest.mark.parametrize(("daemons", "problems"), [([], [0]), (["nv-fabricmanager"], [])])
def test_and_before_hopper_for_its_manager(plug, monkeypatch, tmp_path, daemons, problems):
    running = [type("Process", (), {"info": {"name": name}}) for name in ("kthreadd", *daemons)]
    monkeypatch.setattr(nvml, "NVSWITCHES", tmp_path)
    monkeypatch.setattr(nvml.psutil, "process_iter", lambda _: running)
    assert list(plug({}).problems) == problems


def test_one_without_a_pci_address_works(plug):
    gpus = plug({"no_pci": 1})
    assert (gpus.problems, gpus.for_cuda([0])) == ({}, [0])


@pytest.mark.parametrize(
    ("gpu", "is_taken"),
    [
        ({"computing": {"7": 176}}, False),
        ({"computing": {"7": 600}, "drawing": [7]}, False),
        ({"computing": {"7": 600}}, True),
        ({"computing": {"7": 176}, "exclusive": 1}, True),
    ],
)
def test_a_desktop_does_not_take_a_gpu(plug, gpu, is_taken):
    assert bool(plug(gpu).users()) == is_taken


@pytest.mark.parametrize(
    ("fault", "first", "last"),
    [("faulty_rows", 0, 2), ("lost", 0, "GPU-2"), ("gone", 0, "GPU-2"), ("mig", "GPU-0", "GPU-2")],
)
def test_cuda_gets_numbers_wherever_they_are_safe(plug, fault, first, last):
    plug({}, {}, {})
    gpus = plug({}, {fault: 1}, {})
    assert [*gpus.for_cuda([0]), *gpus.for_cuda([2])] == [first, last]
    assert gpus.for_cuda([2], among=[0, 2]) == [1]


def test_docker_is_given_the_device_files_too_and_podman_the_names_that_it_knows(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(passthrough, "DEVICES", tmp_path)
    monkeypatch.setattr(passthrough, "CDI_FOLDERS", [tmp_path])
    for name in ("nvidia3", "nvidia4", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    gpus = [Gpu(1, "GPU-b", 3)]
    files = [f"--device={tmp_path}/{name}" for name in ("nvidia3", "nvidiactl", "nvidia-uvm")]
    assert passthrough.gpu_options("docker", gpus) == ['--gpus="device=GPU-b"', *files]
    assert passthrough.gpu_options("podman", gpus)[1:] == ["--device=nvidia.com/gpu=1"]
    (tmp_path / "nvidia.yaml").write_text("kind: nvidia.com/gpu\ndevices: [{name: GPU-b}]")
    assert passthrough.gpu_options("podman", gpus)[1:] == ["--device=nvidia.com/gpu=GPU-b"]


def test_a_container_gets_the_fabrics_that_its_user_could_open(tmp_path, monkeypatch):
    monkeypatch.setattr(passthrough, "DEVICES", tmp_path)
    assert passthrough.fabric_options("docker", 5, [5]) == []
    files = ["infiniband/uverbs0", "nvidia-caps-imex-channels/channel0"]
    for name in files:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).symlink_to(os.devnull)
    closed = (each for each in Path("/dev").iterdir() if each.is_char_device())
    if only_roots := next((d for d in closed if not d.stat().st_mode & stat.S_IROTH), None):
        (tmp_path / "infiniband/umad0").symlink_to(only_roots)
    expected = [*(f"--device={tmp_path}/{name}" for name in files), "--ulimit=memlock=-1:-1"]
    assert passthrough.fabric_options("docker", 54321, [54321]) == expected


@pytest.mark.parametrize(
    ("cdi", "podman", "has_hook", "chosen"),
    [
        (None, "4.9.3", True, "docker"),
        ("0.7.0", "4.9.3", True, "docker"),
        ("0.7.0", "5.4.0", True, "podman"),
        ("0.5.0", "4.3.1", True, "podman"),
        (None, "4.9.3", False, "podman"),
    ],
)
def test_an_engine_that_can_give_gpus_is_preferred(
    tmp_path, monkeypatch, cdi, podman, has_hook, chosen
):
    for name in ("podman", "docker", *["nvidia-container-runtime-hook"] * has_hook):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name} version {podman}\n")
        (tmp_path / name).chmod(0o755)
    if cdi:
        (tmp_path / "nvidia.yaml").write_text(f"cdiVersion: {cdi}\nkind: nvidia.com/gpu\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(passthrough, "CDI_FOLDERS", [tmp_path])
    assert engines.find_engine("auto", has_gpus=True) == str(tmp_path / chosen)
