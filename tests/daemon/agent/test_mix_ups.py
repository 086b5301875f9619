"""Real agents that meet a twin, or a daemon whose log was restored."""

import shutil

from tests.support.agents import AgentProcess, allotd, environment, is_gone, reaches, waiting_for
from tests.support.builders import path, shell_job
from tests.support.waits import until


async def test_a_second_agent_under_a_live_nodes_name_harms_nothing(cluster, tmp_path, public):
    async with AgentProcess(cluster, tmp_path, "n1", "--cpu", "2") as first:
        await cluster.post(shell_job("j", waiting_for(public / "go")))
        await reaches(cluster, "j", "running")
        second = AgentProcess(cluster, tmp_path / "other", "n1", "--cpu", "7")
        second.token = first.token
        second.start()
        try:
            await until(lambda: "another agent, with other --data, runs the node n1" in second.log)
            (public / "go").touch()
            assert len(await reaches(cluster, "j", "succeeded")) == 1
            assert (await cluster.get(path("nodes", "n1")))["capacity"]["cpu"] == 2
        finally:
            await second.kill()


async def test_after_a_restore_unknown_tasks_stop_and_their_ids_are_free(cluster, tmp_path, public):
    async def log(command):
        arguments = ("log", command, tmp_path / "backup.sqlite", "--data", cluster.data)
        assert (await allotd(*arguments, env=environment()))[0] == 0

    async with AgentProcess(cluster, tmp_path, "n1", "--cpu", "2"):
        await log("backup")
        pids = [public / name for name in ("reused", "unknown")]
        await cluster.post(*(shell_job(p.name, f"echo $$ >{p}; exec sleep 600") for p in pids))
        await until(lambda: all(pid.exists() and pid.read_text() for pid in pids))
        await cluster.stop()
        shutil.rmtree(cluster.data / "cache", ignore_errors=True)
        for file in cluster.data.glob("log.sqlite*"):
            file.unlink()
        await log("restore")
        await cluster.start()

        await cluster.post(shell_job("reused", f"touch {public}/ran"))
        await until(lambda: all(is_gone(pid.read_text()) for pid in pids))
        assert len(await reaches(cluster, "reused", "succeeded")) == 1
        assert (public / "ran").exists()
