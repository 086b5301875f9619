"""Forecasts and checkpoints, from the command line and with real agents."""

import time
from datetime import UTC, datetime

import pytest

from tests.lab.commands import slurm, started
from tests.support.builders import eager, job, node
from tests.support.waits import until


async def run_slurm(lab, command, *words):
    async with started(lab.cluster, *slurm(command), *words) as process:
        out, errors = await process.communicate()
    return process.returncode, out.decode(), errors.decode()


async def test_each_command_that_tells_a_start_tells_the_same(lab):
    await lab.cluster.step(node("n1", cpu=1), job("first", {"cpu": 1}, time_limit="2h"))
    [first] = lab.cluster.state.allocations.values()
    start = datetime.fromtimestamp(first.started + 7200, UTC).astimezone()
    seq, day, minute = lab.cluster.state.seq, f"{start:%F}", f"{start:%H:%M}"
    assert f"likely to start at {day} {minute}" in await lab("run", "--dry-run", "true")
    code, _, errors = await run_slurm(lab, "sbatch", "--test-only", "--wrap", "true")
    assert (code, f"to start at {day}T{minute}" in errors) == (0, True), errors
    code, _, errors = await lab.attempt("run", "--dry-run", "--cpu", "2", "true")
    assert (code, "it can never start" in errors, lab.cluster.state.seq) == (1, True, seq)

    await lab("run", "-d", "--name", "j", "true")
    for words in ("why", "j"), ("jobs",), ("jobs", "j"):
        assert f"{day} {minute}" in await lab(*words)
    assert f"{day}T{minute}" in (await run_slurm(lab, "squeue", "--start"))[1]


async def test_a_task_that_saves_after_its_warning_is_stopped_at_once(lab):
    await lab.agent("n1")
    await lab.cluster.step(eager())
    script = "trap 'touch \"$ALLOTD_CHECKPOINT\"' TERM; echo up; while :; do sleep 0.1; done"
    await lab("run", "-d", "--name", "j", "--cpu", "32", "--grace", "1h", "sh", "-c", script)
    await until(lambda: lab("logs", "j"))
    assert await lab("run", "--priority", "1", "echo", "urgent") == "urgent\n"
    assert "saved its work" in await lab("history", "j")
    await lab("cancel", "j")


@pytest.mark.parametrize("has_folder", [True, False])
async def test_the_command_tells_the_agent_or_else_the_daemon(lab, has_folder):
    await lab.agent("n1")
    await lab("run", "-d", "--name", "j", "sh", "-c", "echo $ALLOTD_CHECKPOINT; sleep 600")
    marker = (await until(lambda: lab("logs", "j"))).strip()
    [task], began = lab.cluster.state.allocations.values(), time.time()
    env = {"ALLOTD_ALLOCATION": task.id}
    env |= {"ALLOTD_CHECKPOINT": marker, "ALLOTD_TOKEN": ""} if has_folder else {}
    await lab("checkpointed", env=env)
    assert (await until(lambda: task.saved)).time >= began - 1
    assert "not inside a task" in (await lab.attempt("checkpointed"))[2]
