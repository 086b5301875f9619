"""A real agent stays with its tasks, whatever goes wrong around it."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.agents import AgentProcess, is_gone, reaches, waiting_for
from tests.support.builders import config, event, path, shell_job
from tests.support.outside import IN_CI
from tests.support.waits import until

# The agent's command, in which a function raises while a file exists.
FAULTY = """
import inspect, os, pkgutil, sys
from allotd.daemon.entry.main import main
owner, name, trigger = pkgutil.resolve_name(sys.argv.pop(1)), sys.argv.pop(1), sys.argv.pop(1)
real = getattr(owner, name)
def faulty(*arguments, **options):
    if os.path.exists(trigger):
        os.unlink(trigger)
        raise MemoryError
    return real(*arguments, **options)
setattr(owner, name, faulty)
main()
"""


@pytest.fixture
def disk(tmp_path):
    """A small file system, which holds the folder of the agent n1."""
    if not (IN_CI or os.getuid() == 0):
        pytest.skip("only root can mount a file system")
    (point := tmp_path / "agents").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,nr_inodes=200", "x", point], check=True)
    yield point
    subprocess.run(["umount", "--lazy", point], check=True)


def take_blocks(filler):
    with contextlib.suppress(OSError):
        (filler / "blocks").write_bytes(bytes(2**23))


def take_inodes(filler):
    with contextlib.suppress(OSError):
        for number in range(200):
            (filler / str(number)).touch()


async def problem_of(cluster):
    return (await cluster.get(path("nodes", "n1"))).get("health_problem")


@pytest.mark.parametrize("fill", [take_blocks, take_inodes])
@pytest.mark.parametrize("restart", [False, True])
async def test_on_a_full_disk_ends_are_reported_and_the_node_is_sick(
    cluster, tmp_path, public, disk, fill, restart
):
    script = f"echo once >>{public}/starts; {waiting_for(public / 'go')}; echo late; exit 3"
    async with AgentProcess(cluster, tmp_path, "n1", "--cpu", "2", "--survey", "0.2") as agent:
        await cluster.post(shell_job("j", script), shell_job("stopped", "sleep 600"))
        await reaches(cluster, "j", "running")
        await reaches(cluster, "stopped", "running")
        if restart:
            await agent.kill(signal.SIGTERM)
        (filler := disk / "filler").mkdir()
        fill(filler)
        if restart:
            agent.start()
        assert "can't write to" in await until(lambda: problem_of(cluster))

        (public / "go").touch()
        assert [each["exit_code"] for each in await reaches(cluster, "j", "failed")] == [3]
        await cluster.post(event("job.cancelled", "stopped"), shell_job("next", "true"))
        await until(lambda: not cluster.state.allocated)
        assert await cluster.items("/v1/allocations", job="next") == []

        shutil.rmtree(filler)
        await reaches(cluster, "next", "succeeded")
        assert agent.process.poll() is None
        assert await problem_of(cluster) is None
    assert (public / "starts").read_text() == "once\n"
    assert len(await cluster.items("/v1/events", type="allocation.ended")) == 3


async def test_a_task_that_cannot_be_recorded_is_not_started(cluster, tmp_path, public, disk):
    async with AgentProcess(cluster, tmp_path, "n1", "--survey", "1h") as agent:
        take_blocks(disk)
        await cluster.post(config(retry_backoff=0), shell_job("j", f"echo once >>{public}/starts"))
        await until(lambda: problem_of(cluster))
        await until(lambda: cluster.items("/v1/events", type="allocation.ended"))
        assert not (public / "starts").exists()
        await agent.kill()
        (disk / "blocks").unlink()
        agent.start()
        attempts = await reaches(cluster, "j", "succeeded")
    assert attempts[0]["cause"] == "node_fault"
    assert (public / "starts").read_text() == "once\n"


@pytest.mark.parametrize(
    "function",
    [
        "allotd.daemon.agent.hardware.sensor:Sensor measure",
        "allotd.daemon.agent.hardware.gpus:Gpus refresh",
        "allotd.daemon.agent.runs.folder read",
        "allotd.daemon.agent.service.tasks make_plan",
        "allotd.api.client:Client assignments",
        "allotd.api.client:Client post",
    ],
)
async def test_the_agent_outlives_an_error(cluster, tmp_path, public, function):
    program = sys.executable, "-Pc", FAULTY, *function.split(), (trigger := tmp_path / "fault")
    async with AgentProcess(cluster, tmp_path, "n1", "--survey", "0.2", program=program) as agent:
        trigger.touch()
        await cluster.post(config(retry_backoff=0), shell_job("j", waiting_for(public / "go")))
        await until(lambda: not trigger.exists())
        (public / "go").touch()
        await reaches(cluster, "j", "succeeded")
        await cluster.post(shell_job("next", "true"))
        await reaches(cluster, "next", "succeeded")
        assert agent.process.poll() is None


async def test_an_agent_that_was_replaced_stops_its_tasks(cluster, tmp_path, public):
    """The other has reported them gone, so they run again."""
    async with AgentProcess(cluster, tmp_path, "n1") as first:
        await cluster.post(shell_job("j", f"echo $$ >>{public}/pids; exec sleep 600"))
        await reaches(cluster, "j", "running")
        pid = (await until((public / "pids").read_text)).split()[0]
        await first.kill()
        await cluster.post(config(node_timeout=3))
        await cluster.advance(10)
        second = AgentProcess(cluster, tmp_path / "other", "n1", "--heartbeat", "1s")
        second.token = first.token
        second.start()
        try:
            await until(lambda: '"connected"' in second.log)
            await cluster.post(config(node_timeout=600))
            first.start()
            await until(lambda: is_gone(pid))
        finally:
            await second.__aexit__()
