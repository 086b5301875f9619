"""Only under root's own `allotd up` does a task run as root."""

import asyncio
import contextlib
import json
import os
import signal

import pytest

from tests.support.agents import QUIET_NODE, allotd, environment, kill_tasks, spawn
from tests.support.waits import until

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can start root's `allotd up`")


@contextlib.asynccontextmanager
async def up(home, *flags):
    """Gives a function that runs a command in `home`, which only root may enter."""
    env = environment(ALLOTD_DATA=str(home / "data"))
    flags = "--listen", "127.0.0.1:0", "--node", "here", "--cpu", "4", *QUIET_NODE, *flags
    process = await spawn("up", "--log-level", "error", *flags, env=env)

    async def run(*words, **variables):
        _, out, errors = await allotd(*words, env=env | variables, cwd=home)
        return out.strip() or errors

    try:
        await asyncio.wait_for(process.stdout.readuntil(b"Try:"), 60)
        yield run
    finally:
        process.send_signal(signal.SIGTERM)
        await process.communicate()
        kill_tasks(home)


async def test_the_readmes_commands_work_in_a_folder_of_roots(tmp_path):
    async with up(tmp_path) as run:
        await run("run", "--", "touch", "x")
        assert (tmp_path / "x").exists()
        await run("slurm", "link", tmp_path / "bin")
        nested = "srun id -un; sbatch --wait --output=inner --wrap 'id -un' >/dev/null"
        path = f"{tmp_path}/bin:/usr/bin:/bin"
        sbatch = await asyncio.create_subprocess_exec(
            *("sbatch", "--wait", "--output=outer", "--wrap", nested),
            env=environment(ALLOTD_DATA=str(tmp_path / "data"), PATH=path),
            cwd=tmp_path,
        )
        assert await sbatch.wait() == 0
        assert [(tmp_path / name).read_text() for name in ("outer", "inner")] == ["root\n"] * 2


async def test_no_other_tokens_job_is_roots(tmp_path):
    async with up(tmp_path) as run:
        url = await until((tmp_path / "data/url").read_text)

        async def user_of(name, *flags):
            token = json.loads(await run("token", "create", name, "--json", *flags))["token"]
            return await run("run", "id", "-un", ALLOTD_URL=url.strip(), ALLOTD_TOKEN=token)

        assert await user_of("second", "--role", "admin") == "nobody"
        assert await user_of("third", "--role", "submitter") == "nobody"


async def test_a_user_that_is_named_takes_its_place(tmp_path):
    async with up(tmp_path, "--user", "nobody") as run:
        assert await run("run", "id", "-un") == "nobody"


async def test_an_agent_alone_never_runs_a_task_as_root(lab):
    await lab.agent()
    assert await lab("run", "id", "-un") == "nobody\n"
