"""A stream gives every byte, or a failure that says so."""

import asyncio
import random
import signal

import pytest

from allotd.daemon.agent.runs import folder
from tests.lab.commands import slurm, started
from tests.support.agents import AgentProcess
from tests.support.processes import ALLOTD

MIB = 2**20


@pytest.fixture
async def agent(server, tmp_path):
    async with AgentProcess(server, tmp_path / "agents", "n1", "--cpu", "8", "--shared") as agent:
        yield agent


async def restart(victim, server, agent):
    if victim == "agent":
        await agent.kill()
        agent.start()
    else:
        await server.stop(signal.SIGKILL if victim == "daemon" else signal.SIGTERM)
        await server.start()


@pytest.mark.parametrize("victim", ["daemon", "stopped daemon", "agent"])
async def test_a_step_that_is_resumed_has_all_its_input_and_output(server, agent, victim):
    data = random.Random(0).randbytes(30 * MIB)
    async with started(server, *slurm("srun"), "cat") as srun:
        srun.stdin.write(data)
        srun.stdin.write_eof()
        out = b""
        for _ in range(2):
            out += await srun.stdout.readexactly(6 * MIB)
            await restart(victim, server, agent)
        rest, errors = await asyncio.gather(srun.stdout.read(), srun.stderr.read())
        assert (len(out + rest), await srun.wait()) == (len(data), 0), errors
    assert out + rest == data


async def test_errors_and_the_exit_code_wait_for_a_reader_over_a_restart(server, agent):
    script = "seq 400000 >&2; exit 3"
    async with started(server, *slurm("srun"), "sh", "-c", script) as srun:
        first = await srun.stderr.readuntil(b"\n1000\n")
        await restart("agent", server, agent)
        lines = (first + await srun.stderr.read()).decode().splitlines()
        assert await srun.wait() == 3
    assert [line for line in lines if line.isdecimal()] == list(map(str, range(1, 400_001)))


async def test_run_gives_a_slow_reader_every_byte(server, agent):
    size = 40 * MIB
    async with started(server, ALLOTD, "run", "head", "-c", str(size), "/dev/zero") as run:
        first = await run.stdout.readexactly(MIB)
        await restart("agent", server, agent)
        rest, errors = await run.communicate()
    assert (len(first + rest), run.returncode) == (size, 0), errors


async def test_run_fails_if_its_node_keeps_too_little_to_give_every_byte(server, tmp_path):
    async with (
        AgentProcess(server, tmp_path / "agents", "n1", "--task-output", "100"),
        started(server, ALLOTD, "run", "head", "-c", "4000", "/dev/zero") as run,
    ):
        out, errors = await run.communicate()
    assert (len(out) < 4000, run.returncode) == (True, 1)
    assert b"is missing here" in errors


def test_output_that_a_full_disk_lost_is_a_gap_to_its_readers(tmp_path):
    writer = folder.OutputWriter(tmp_path, MIB)
    (tmp_path / "output.0").symlink_to("/dev/full")
    writer.write(b"lost")
    (tmp_path / "output.0").unlink()
    writer.write(b"kept")
    assert folder.read_output(tmp_path, 0, MIB) == (4, b"kept")
