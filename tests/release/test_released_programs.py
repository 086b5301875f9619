"""The agent, commands and client of the last release, against this daemon and this agent."""

import pytest

from allotd.events.facts import AGENT_PROTOCOL
from tests.release.released import Release, each_wheel
from tests.support.agents import AgentProcess, allotd, environment, reaches, waiting_for
from tests.support.builders import event, shell_job
from tests.support.processes import ALLOTD, Server

CLIENT = """
import asyncio
from allotd.api.client import Client

async def main():
    async with Client() as client:
        for job in [each async for each in client.jobs()]:
            print(job.id, (await client.why(job.id)).reason)
        assert [each async for each in client.allocations()]
        assert [each async for each in client.events()]

asyncio.run(main())
"""


pytestmark = each_wheel


@pytest.fixture
def release(wheel, tmp_path):
    return Release(wheel, tmp_path / "release")


async def test_it_is_the_released_code_that_runs(release, cluster, tmp_path):
    source = "from allotd.events import commands; print(commands.__file__)"
    assert (await release.script(cluster, source)).startswith(str(tmp_path))


async def test_its_commands_and_client_work_with_this_daemon(release, cluster, tmp_path):
    async with AgentProcess(cluster, tmp_path / "agent", "n1"):
        assert await release.allotd(cluster, "run", "--name", "a", "echo", "hello") == "hello\n"
    assert await release.script(cluster, CLIENT) == "a None\n"


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_running_cluster_is_upgraded_by_the_documented_steps(
    release, kind, request, tmp_path, public
):
    store = ("--store", request.getfixturevalue("postgres").new_log()) if kind != "sqlite" else ()

    async def run(*arguments):
        code, out, errors = await allotd(*arguments, env=environment(server))
        assert code == 0, errors
        return out

    async def log(*arguments):
        place = "--data", server.data, *store
        code, _, errors = await allotd("log", *arguments, *place, env=environment())
        assert code == 0, errors

    async with (
        Server(tmp_path / "data", *store, program=release.program) as server,
        AgentProcess(server, tmp_path / "agent", "n1", program=release.program) as agent,
    ):
        wait = waiting_for(public / "go")
        script = f"echo before; echo >> {public}/starts; {wait}; echo after; exit 7"
        await server.post(shell_job("long", script), shell_job("stopped", "sleep 600"))
        await reaches(server, "long", "running")
        await reaches(server, "stopped", "running")
        await log("backup", tmp_path / "before.sqlite")
        await log("prepare")

        await server.stop()
        server.program = (ALLOTD,)
        await server.start()
        await server.post(shell_job("between", "true"))
        await server.settle()
        if (await server.get("/v1/nodes/n1"))["labels"]["agent.version"] != str(AGENT_PROTOCOL):
            assert "older than the daemon" in await run("why", "between")
            assert "upgraded" in await run("nodes")
        assert await run("logs", "long") == "before\n"
        assert await run("exec", "long", "--", "echo", "inside") == "inside\n"

        await agent.kill()
        agent.program = (ALLOTD,)
        agent.start()
        await server.post(event("job.cancelled", "stopped"))
        await reaches(server, "between", "succeeded")
        assert await run("exec", "long", "--", "echo", "inside") == "inside\n"
        (public / "go").touch()
        (task,) = await reaches(server, "long", "failed")
        assert (task["exit_code"], (public / "starts").read_text()) == (7, "\n")
        assert await run("logs", "long") == "before\nafter\n"

        checkpoint, key = tmp_path / "checkpoint", server.data / "checkpoint.pub"
        (export := tmp_path / "export").write_text(
            await run("log", "export", "--checkpoint", checkpoint)
        )
        verdict = await run("log", "verify", export, "--checkpoint", checkpoint, "--key", key)
        assert "obey the rules" in verdict
