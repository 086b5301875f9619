"""`allotd doctor`, with real tasks. NVML and CUDA are stood in for."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support import nvml, podman
from tests.support.agents import QUIET_NODE, environment, public_folder
from tests.support.outside import IN_CI

needs_gcc = pytest.mark.skipif(not (IN_CI or shutil.which("gcc")), reason="it needs gcc")


async def doctor(env, *flags, before=()):
    command = [*before, sys.executable, nvml.__file__, "doctor", "--node=n1", *flags]
    command += [] if "--engine=podman" in flags else QUIET_NODE
    done = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)
    verdicts = {
        line[7:].partition(":")[0]: line[:7].strip()
        for line in done.stdout.splitlines()
        if line[0] != " "
    }
    return done.returncode, verdicts, done.stdout + done.stderr


@pytest.fixture
async def env(cluster, tmp_path):
    token = await cluster.issue("n1", "agent", node="n1")
    return environment(
        cluster, ALLOTD_TOKEN=token, TEST_GPUS=str(tmp_path / "gpus"), ALLOTD_DATA=str(tmp_path)
    )


def with_gpus(env, public, gpus, *flags):
    """The command under which tasks find that CUDA, as they inherit no variable."""
    named = [{"uuid": f"GPU-{uuid.UUID(int=n)}", **gpu} for n, gpu in enumerate(gpus)]
    Path(env["TEST_GPUS"]).write_text(json.dumps(named))
    source = Path(__file__).with_name("cuda.c")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", *flags, source, "-o", public / "libcuda.so.1"], check=True
    )
    folder = next(Path("/usr/lib").glob("*-linux-gnu"))
    layer = f"mount -t overlay none -o lowerdir={public}:{folder} {folder}"
    return "unshare", "--mount", "sh", "-c", f'{layer} && exec "$@"', "sh"


async def test_a_sound_node_passes_and_the_cluster_logs_nothing(cluster, env):
    before = cluster.state.seq
    code, verdicts, said = await doctor(env)
    assert (code, verdicts) == (0, dict.fromkeys(("daemon", "clock", "task", "memory"), "ok")), said
    assert cluster.state.seq == before


async def test_each_failure_says_what_to_do(cluster, env):
    code, verdicts, said = await doctor(
        env | {"ALLOTD_TOKEN": "wrong"}, "--prolog=echo no disk; false"
    )
    assert (code, verdicts) == (1, {"daemon": "FAILED", "task": "FAILED"}), said
    assert "allotd token --node" in said
    assert "no disk" in said


async def test_a_clock_that_is_off_and_another_nodes_token_are_found(cluster, env):
    cluster.clock.advance(600)
    other = await cluster.issue("n2", "agent", node="n2")
    _, verdicts, said = await doctor(env | {"ALLOTD_TOKEN": other}, "--prolog=false")
    assert (verdicts["daemon"], verdicts["clock"]) == ("FAILED", "FAILED"), said


@needs_gcc
@pytest.mark.skipif(os.getuid() != 0, reason="only root can lay a library over the system's")
@pytest.mark.parametrize(
    ("second", "flags", "expected"),
    [
        ({}, (), ["ok", "ok"]),
        ({"faulty_rows": 1}, (), ["ok", "FAILED"]),
        ({}, ["-DIGNORES_IT"], ["FAILED"] * 2),
    ],
)
async def test_each_gpu_is_tried_by_a_task_that_must_see_it_alone(
    env, public, second, flags, expected
):
    _, verdicts, said = await doctor(env, before=with_gpus(env, public, [{}, second], *flags))
    assert [verdicts.get(f"GPU {n}") for n in range(2)] == expected, said


@pytest.mark.skipif(
    os.getuid() != 0 or not (IN_CI or shutil.which("podman")), reason="it needs podman, as root"
)
async def test_a_real_podman_runs_a_container_and_without_cdi_cannot_give_it_a_gpu(env):
    with public_folder() as storage:
        env |= podman.set_up(storage)
        flags = "--engine=podman", "--image=localhost/busybox"
        assert (await doctor(env, *flags))[1]["container"] == "ok"
        Path(env["TEST_GPUS"]).write_text("[{}]")  # noqa: ASYNC240
        _, verdicts, said = await doctor(env, *flags)
    assert verdicts["container with GPU 0"] == "FAILED", said
    assert "nvidia-ctk cdi generate" in said
