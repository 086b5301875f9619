"""Sick GPUs, health checks, windows and topology, with real agents and the command line."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import nvml
from tests.support.builders import node
from tests.support.outside import CLIENTS, IN_CI
from tests.support.waits import until

TOPOLOGY = """# Two racks
SwitchName=s0 Nodes=n[1-2]
switchname=s1 nodes=n3,n4 LinkSpeed=100
SwitchName=top \\
    Switches=s[0-1]
"""


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Sets what NVML tells the agents of `with_gpus`."""
    monkeypatch.setenv("TEST_GPUS", str(tmp_path / "gpus.json"))

    def put(*devices):
        (tmp_path / "draft").write_text(json.dumps(devices))
        (tmp_path / "draft").replace(tmp_path / "gpus.json")

    return put


async def with_gpus(lab):
    flags = "--engine", "none", "--ignore-foreign", "--survey", "50ms"
    return await lab.agent("n1", *flags, quiet=False, program=(sys.executable, "-P", nvml.__file__))


async def becomes(lab, get, expected):
    async def holds():
        return get(await lab.cluster.get("/v1/nodes/n1")) == expected

    await until(holds)


def sick(view):
    return [each["index"] for each in view["devices"] if not each["healthy"]]


async def test_a_lost_gpu_gets_no_work_and_the_others_go_on(lab, gpus):
    eight = [{"link": number // 4} for number in range(8)]
    gpus(*eight)
    agent = await with_gpus(lab)
    await becomes(lab, lambda view: view["device_groups"], [[0, 1, 2, 3], [4, 5, 6, 7]])
    gpus({"lost": True}, *eight[1:])
    await becomes(lab, sick, [0])
    await agent.kill()
    seq = lab.cluster.state.seq
    agent.start()
    await until(lambda: lab.cluster.state.seq > seq)
    await becomes(lab, lambda view: (view["available"]["gpu"], sick(view)), (7, [0]))
    devices = await lab("run", "--gpu", "4", "printenv", "CUDA_VISIBLE_DEVICES")
    assert devices.split() == ["GPU-4,GPU-5,GPU-6,GPU-7"]
    await lab("run", "-d", "--name", "all", "--gpu", "8", "true")
    assert "until an unhealthy GPU is mended, on n1" in " ".join((await lab("why", "all")).split())
    gpus(*eight)
    await lab("wait", "all")


async def test_gpus_are_found_once_the_driver_loads_but_none_with_mig(lab, gpus):
    agent = await with_gpus(lab)
    gpus({"cpus": [0]}, {"cpus": [0], "mig": 1}, {"cpus": [1], "faulty_rows": 1}, {"cpus": [1]})
    await becomes(lab, sick, [1, 2])
    view = await lab.cluster.get("/v1/nodes/n1")
    assert (view["labels"]["gpu.model"], view["device_groups"]) == ("H100", [[0, 1], [2, 3]])
    assert "MIG is on" in agent.log


async def test_a_failing_health_check_keeps_work_off_and_follows_a_failed_task(lab, public):
    check = f"echo checking; ! cat {public}/problem 2>/dev/null"
    agent = await lab.agent("n1", "--health-check", check, "--health-interval", "1h")
    await lab.attempt("run", "sh", "-c", f"echo the disk is full > {public}/problem; exit 1")
    await becomes(lab, lambda view: view["reason"], "its health check fails: the disk is full")
    await lab("run", "-d", "--name", "j", "true")
    assert "says: the disk is full" in " ".join((await lab("why", "j")).split())
    await agent.kill()
    (public / "problem").unlink()
    agent.start()
    await lab("wait", "j")


async def test_a_task_is_told_how_many_threads_and_processes_to_start(lab):
    await lab.agent("n1", "--gpu", "4")
    told = "sh", "-c", "echo $OMP_NUM_THREADS ${PET_NPROC_PER_NODE-}"
    assert (await lab("run", "--cpu", "3", *told)).split() == ["3"]
    assert (await lab("run", "--cpu", "8", "--gpu", "4", *told)).split() == ["2", "4"]
    assert (await lab("run", "--cpu", "3", "--env", "OMP_NUM_THREADS=7", *told)).split() == ["7"]


@pytest.mark.skipif(
    not (IN_CI or (CLIENTS / "bin/python").exists()), reason="it needs `make clients`"
)
async def test_lightning_starts_a_process_for_each_gpu_of_each_node(lab, public):
    for name in ("n1", "n2"):
        await lab.agent(name, "--gpu", "2")
    shutil.copy(Path(__file__).parents[1] / "slurm/programs/with_lightning.py", public)
    flags = "--nodes", "2", "--gpu", "2", "--env", "GLOO_SOCKET_IFNAME=lo"
    said = await lab("run", *flags, CLIENTS / "bin/python", "with_lightning.py", cwd=public)
    assert "Starting with 4 processes" in said


async def test_windows_are_opened_listed_and_closed(lab):
    await lab.agent("n1")
    await lab("window", "open", "firmware", "--nodes", "n1", "--start", "1h", "--end", "2h")
    assert "maintenance  n1" in await lab("window")
    await lab("run", "--time-limit", "30m", "true")
    await lab("run", "-d", "--name", "long", "true")
    assert "window firmware" in " ".join((await lab("why", "long")).split())
    backwards = "--all", "--start", "2h", "--end", "1h"
    assert "end before it starts" in (await lab.attempt("window", "open", "w", *backwards))[2]
    unknown = await lab.attempt("window", "open", "w", "--selector", "rak=1", "--end", "1h")
    assert "label rak, which no node has" in unknown[2]
    await lab("window", "close", "firmware")
    await lab("wait", "long")


async def test_slurms_topology_labels_nodes_and_sets_the_config(lab, tmp_path):
    (file := tmp_path / "topology.conf").write_text(TOPOLOGY)
    await lab.agent("n1", "--topology", file)
    await lab.cluster.post(node("n3", {"own": "label"}, cpu=1))
    await lab("import", file)
    assert lab.cluster.state.config.topology == ("switch1", "switch0")
    n1, n3 = (each["labels"] for each in await lab.cluster.items("/v1/nodes"))
    assert n1.items() >= {("switch0", "s0"), ("switch1", "top")}
    assert n3 == {"own": "label", "switch0": "s1", "switch1": "top"}
    seq = lab.cluster.state.seq
    await lab("import", file)
    assert lab.cluster.state.seq == seq
