"""The agent, commands and client of each release, against this daemon and this agent."""

import json

import pytest

from tests.agents import AgentProcess, allotd, environment, reaches, shell_job, waiting_for
from tests.harness import config, event, until
from tests.processes import ALLOTD, Server
from tests.release.released import WHEELS, Release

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


@pytest.fixture(params=WHEELS, ids=lambda wheel: wheel.name.split("-")[1])
def release(request, tmp_path):
    return Release(request.param, tmp_path / "release")


@pytest.fixture
def first(tmp_path):
    """0.1.0, which knows none of the later fields."""
    return Release(WHEELS[0], tmp_path / "release")


async def test_it_is_the_released_code_that_runs(release, cluster, tmp_path):
    source = "from allotd.events import commands; print(commands.__file__)"
    assert (await release.script(cluster, source)).startswith(str(tmp_path))


async def test_its_agent_commands_and_client_work_with_this_daemon(release, cluster, tmp_path):
    async with AgentProcess(cluster, tmp_path / "agent", "n1", program=release.program):
        assert await release.allotd(cluster, "run", "--name", "a", "echo", "hello") == "hello\n"
    assert await release.script(cluster, CLIENT) == "a None\n"


async def test_this_agent_adopts_the_tasks_of_a_released_one(release, cluster, tmp_path, public):
    script = f"echo before; echo >> {public}/starts; {waiting_for(public / 'go')}; echo after"
    async with AgentProcess(cluster, tmp_path / "agent", "n1", program=release.program) as agent:
        await cluster.post(shell_job("ends", script), shell_job("stopped", "sleep 600"))
        await reaches(cluster, "ends", "running")
        await reaches(cluster, "stopped", "running")
        await agent.kill()
        agent.program = (ALLOTD,)
        agent.start()
        await until(lambda: "agent.version" in cluster.state.nodes["n1"].labels)

        await cluster.post(event("job.cancelled", "stopped"))
        (public / "go").touch()
        (task,) = await reaches(cluster, "ends", "succeeded")
        assert (task["exit_code"], (public / "starts").read_text()) == (0, "\n")
        assert await allotd("logs", "ends", env=environment(cluster)) == (0, "before\nafter\n", "")
        await until(lambda: not cluster.state.jobs["stopped"].active)


async def test_a_running_cluster_is_upgraded_by_the_documented_steps(release, tmp_path, public):
    async def log(*arguments):
        code, _, errors = await allotd("log", *arguments, "--data", server.data, env=environment())
        assert code == 0, errors

    async with (
        Server(tmp_path / "data", program=release.program) as server,
        AgentProcess(server, tmp_path / "agent", "n1", program=release.program) as agent,
    ):
        script = f"echo >> {public}/starts; {waiting_for(public / 'go')}; exit 7"
        await server.post(shell_job("long", script))
        await reaches(server, "long", "running")
        await log("backup", tmp_path / "before.sqlite")
        await log("prepare")

        await server.stop()
        server.program = (ALLOTD,)
        await server.start()
        await server.post(shell_job("between", "true"))
        await reaches(server, "between", "succeeded")

        await agent.kill()
        agent.program = (ALLOTD,)
        agent.start()
        (public / "go").touch()
        (task,) = await reaches(server, "long", "failed")
        assert (task["exit_code"], (public / "starts").read_text()) == (7, "\n")


async def test_released_commands_read_a_job_with_later_fields(first, cluster, tmp_path):
    async with AgentProcess(cluster, tmp_path / "agent", "n1", program=first.program):
        task = {"resources": {}, "entrypoint": ["echo"], "command": ["hello"]}
        await cluster.post(event("job.submitted", "new", {"tasks": [task]}))
        await reaches(cluster, "new", "succeeded")
        (job,) = json.loads(await first.allotd(cluster, "jobs", "--json"))
        assert job["tasks"][0]["command"] == ["echo", "hello"]
        assert "succeeded" in await first.allotd(cluster, "jobs", "new")
        assert await first.allotd(cluster, "logs", "new") == "hello\n"


async def test_released_commands_read_a_config_with_later_fields(first, cluster):
    later = {"users": {"ada": {"gpu": 1}}, "user_max_jobs": 2}
    await cluster.step(config(queues=[{"name": "a", "queues": [{"name": "b", **later}]}]))
    read = json.loads(await first.allotd(cluster, "config", "--json"))
    assert read["queues"] == [{"name": "a", "queues": [{"name": "b"}]}]
    _, out, _ = await allotd("config", "--json", env=environment(cluster))
    assert json.loads(out)["queues"][0]["queues"] == [{"name": "b", **later}]


async def test_released_programs_work_beside_later_kinds_of_job(first, cluster, tmp_path):
    def later(name, task=(), **spec):
        return shell_job(name, "sleep 600", task={"resources": {}, **dict(task)}, **spec)

    async with AgentProcess(cluster, tmp_path / "agent", "old", program=first.program):
        await cluster.step(
            later("sweep", {"indices": "3,5"}, on_failure="continue", max_running=1),
            later("warned", warning={"signal": "USR1", "before": 5}),
            later("tomorrow", not_before="1d"),
        )
        await reaches(cluster, "sweep", "running")
        assert "needs a newer agent" in await first.allotd(cluster, "why", "warned")
        code, _, errors = await allotd("exec", "sweep", "--", "true", env=environment(cluster))
        assert (code, "too old" in errors) == (1, True)
        assert await first.allotd(cluster, "run", "echo", "hello") == "hello\n"
        async with AgentProcess(cluster, tmp_path / "agent", "new"):
            (task,) = await reaches(cluster, "warned", "running")
            assert task["node"] == "new"
            reasons = (await first.script(cluster, CLIENT)).splitlines()
            assert reasons[:3] == ["sweep queue_max", "warned None", "tomorrow held"]
            for command in (("jobs",), ("jobs", "sweep"), ("history", "warned"), ("usage",)):
                assert await first.allotd(cluster, *command)
    waiting = (await cluster.get("/v1/summary/waiting"))["reasons"]
    assert {each["reason"] for each in waiting} == {"queue_max", "held"}
