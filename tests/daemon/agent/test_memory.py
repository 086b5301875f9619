"""Whose memory is whose, through a real agent."""

import contextlib
import os

import pytest

from allotd.api.client import Client
from allotd.projections.views.streams import Open
from tests.support.agents import PYTHON, AgentProcess, reaches, waiting_for
from tests.support.builders import shell_job
from tests.support.waits import until

MIB = 2**20
FLAGS = ("--cpu", "8", "--memory", "1Gi", "--survey", "0.2")


def holding(mib, then="time.sleep(600)"):
    return f"{PYTHON} -c 'import os, time; held = b\"x\" * {mib * MIB}; {then}'"


def promised(name, memory, script="sleep 600"):
    return shell_job(name, script, task={"resources": {"memory": memory}})


async def measured(cluster, name, memory="16Mi"):
    """Returns once the agent has looked at all that ran before, as it has then killed this."""
    await cluster.post(promised(name, memory, holding(32)))
    await reaches(cluster, name, "failed")


async def test_a_task_that_names_no_memory_cannot_take_what_is_promised(cluster, tmp_path):
    async with AgentProcess(cluster, tmp_path, "n1", *FLAGS):
        await cluster.post(promised("owner", "1Gi"), shell_job("small", "sleep 600"))
        await reaches(cluster, "owner", "running")
        await cluster.post(shell_job("hog", holding(200)))
        [hog] = await reaches(cluster, "hog", "failed")
        assert hog["cause"] == "out_of_memory"
        assert "names no `memory`" in hog["message"]
        assert [cluster.state.jobs[name].status for name in ("owner", "small")] == ["running"] * 2


async def test_such_tasks_share_the_rest_and_the_largest_gives_way(cluster, tmp_path, public):
    def job(name, mib, forks=""):
        ready = f'{forks}open("{public}/{name}", "w"); time.sleep(600)'
        return shell_job(name, holding(mib, ready))

    async with AgentProcess(cluster, tmp_path, "n1", *FLAGS):
        await cluster.post(job("large", 150), job("forked", 80, "os.fork(); os.fork(); "))
        await until(lambda: len(list(public.iterdir())) == 2)
        await cluster.post(promised("first", "624Mi"))
        await measured(cluster, "probe")
        assert [cluster.state.jobs[name].status for name in ("large", "forked")] == ["running"] * 2
        await cluster.post(promised("second", "200Mi"))
        await reaches(cluster, "large", "failed")
        await measured(cluster, "again")
        assert cluster.state.jobs["forked"].status == "running"


async def test_the_kernel_is_told_what_is_spare(cluster, tmp_path, public):
    """A plain folder stands in for the cgroup. `make test-machine` has the kernel's."""
    (parent := tmp_path / "cgroup").mkdir()
    (parent / "cgroup.controllers").write_text("memory")

    def limits():
        return {file.read_text() for file in parent.glob("*/memory.max")}

    async with AgentProcess(cluster, tmp_path, "n1", *FLAGS, "--cgroup", parent):
        await cluster.post(shell_job("j", f"cat /proc/$$/oom_score_adj >{public}/score; sleep 600"))
        await cluster.post(promised("owner", "700Mi", waiting_for(public / "go")))
        await until(lambda: limits() == {str(700 * MIB), str(324 * MIB)})
        (public / "go").touch()
        await until(lambda: limits() == {str(700 * MIB), "max"})
    assert (public / "score").read_text() == "1000\n"


async def test_shared_memory_is_counted(cluster, tmp_path):
    script = "import mmap, time; m = mmap.mmap(-1, 2**27); m[::4096] = bytes(2**15); time.sleep(99)"
    async with AgentProcess(cluster, tmp_path, "n1", *FLAGS):
        await cluster.post(promised("j", "64Mi", f"{PYTHON} -c '{script}'"))
        assert (await reaches(cluster, "j", "failed"))[0]["cause"] == "out_of_memory"


async def test_the_parents_of_steps_are_not_the_tasks(cluster, tmp_path, public):
    async with (
        AgentProcess(cluster, tmp_path, "n1", *FLAGS),
        Client(cluster.url, cluster.token) as client,
        contextlib.AsyncExitStack() as steps,
    ):
        await cluster.post(promised("j", "16Mi", f"mkfifo {public}/go; read _ <{public}/go"))
        [task] = await reaches(cluster, "j", "running")
        for _ in range(32):
            await steps.enter_async_context(await client.enter(task["id"], Open(("sleep", "600"))))
        await measured(cluster, "probe")
        assert cluster.state.jobs["j"].status == "running"
        (public / "go").write_text("\n")
        [task] = await reaches(cluster, "j", "succeeded")
    assert task["peak_memory"] < 8 * MIB
    assert task["cpu_seconds"] < 0.1


@pytest.mark.parametrize("command", ["true", "sleep 0.5"])
async def test_the_supervisor_is_not_in_a_tasks_peak(cluster, tmp_path, command):
    async with AgentProcess(cluster, tmp_path, "n1", *FLAGS):
        await cluster.post(shell_job("j", command))
        [task] = await reaches(cluster, "j", "succeeded")
    assert (task.get("peak_memory") or 0) < 2 * MIB


async def test_an_engine_that_pulls_an_image_is_not_the_task(
    cluster, tmp_path, public, monkeypatch
):
    wait = waiting_for(public / "go")
    pulling = holding(100, f'open("{public}/pulling", "w"); os.system("{wait}")')
    (engine := tmp_path / "docker").write_text(f'#!/bin/sh\n[ "$1" != run ] || {pulling}\n')
    engine.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    flags = (*FLAGS, "--ignore-foreign", "--engine", "docker", "--address", "127.0.0.1")
    async with AgentProcess(cluster, tmp_path, "n1", *flags, quiet=False):
        task = {"image": "debian", "resources": {"memory": "32Mi"}}
        await cluster.post(shell_job("j", "true", task=task))
        await until((public / "pulling").exists)
        await measured(cluster, "probe")
        (public / "go").touch()
        await reaches(cluster, "j", "succeeded")
