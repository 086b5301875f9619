"""Nothing of a task stays on its node, however it ends: no process, and no copy of its inputs."""

import io
import json
import os
import signal
import tarfile

import psutil
import pytest

from tests.release.released import WHEEL_FOLDER, Release
from tests.support.agents import PYTHON, AgentProcess, is_gone, reaches
from tests.support.builders import config, event, shell_job
from tests.support.waits import until

SECRET = b"swordfish"
as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can run a task as another user")


@pytest.fixture
def release(tmp_path):
    return Release(WHEEL_FOLDER / "allotd-0.2.0-py3-none-any.whl", tmp_path / "release")


@pytest.fixture
async def inputs(cluster):
    """Sends an upload and an environment that hold the secret, and gives the task's fields."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo("key")
        member.size = len(SECRET)
        tar.addfile(member, io.BytesIO(SECRET))
    contents = {"upload": packed.getvalue(), "environment": b'{"KEY": "%s"}' % SECRET}

    async def send(token=None):
        answers = {
            field: await cluster.request("POST", "/v1/attachments", data=content, token=token)
            for field, content in contents.items()
        }
        return {field: answer.json["digest"] for field, answer in answers.items()}

    return send


async def give_tasks_whatever_its_version(cluster):
    await cluster.post(event("node.updated", "n1", {"labels": {}}))


def copies(data):
    kept = (file for file in data.glob("agents/n1/runs/*/*") if file.is_file())
    return [file for file in kept if file.name == "upload" or SECRET in file.read_bytes()]


def kill_supervisor(data):
    [started] = data.glob("agents/n1/runs/*/started")
    os.kill(json.loads(started.read_text())["supervisor"], signal.SIGKILL)


@pytest.mark.parametrize("hiding", ["env -i", "setsid -f env -i"])
async def test_a_killed_supervisors_task_is_dead_before_its_retry(
    cluster, tmp_path, public, hiding
):
    pid = public / "pid"
    retry = f"! grep -s '^State:.[^Z]' /proc/$(cat {pid})/status"
    first = f"{hiding} sh -c 'echo $$ >{pid}; exec sleep 60'; sleep 60"
    async with AgentProcess(cluster, tmp_path, "n1"):
        script = f"if [ -e {pid} ]; then {retry}; else {first}; fi"
        await cluster.post(config(retry_backoff=0), shell_job("j", script, retries=1))
        await reaches(cluster, "j", "running")
        orphan = psutil.Process(int(await until(lambda: pid.exists() and pid.read_text())))
        try:
            kill_supervisor(tmp_path)
            attempts = await reaches(cluster, "j", "succeeded")
        finally:
            if not is_gone(orphan.pid):
                orphan.kill()
    assert [each["cause"] for each in attempts[:-1]] == ["supervisor_killed"]


@as_root
@pytest.mark.parametrize("by_the_release", [False, True])
async def test_a_user_with_no_account_leaves_no_inputs(
    cluster, tmp_path, release, inputs, by_the_release
):
    token = await cluster.issue("guest", "submitter", user="no-such-user")
    agent = AgentProcess(cluster, tmp_path, "n1", "--cpu", "20")
    today, agent.program = agent.program, release.program if by_the_release else agent.program
    async with agent:
        await give_tasks_whatever_its_version(cluster)
        task = {"count": 20, **await inputs(token)}
        await cluster.post(shell_job("j", "true", task=task), token=token)
        await until(lambda: len(list(tmp_path.glob("agents/n1/runs/*/result"))) == 20)
        await reaches(cluster, "j", "failed")
        await until(lambda: not cluster.state.allocated)
        if by_the_release:
            assert len(copies(tmp_path)) == 40
            await agent.kill()
            agent.program = today
            agent.start()
            await until(lambda: not copies(tmp_path))
        assert copies(tmp_path) == []


async def test_a_supervisor_that_never_ran_leaves_no_inputs(cluster, tmp_path, inputs):
    async with AgentProcess(cluster, tmp_path, "n1") as agent:
        [launcher] = psutil.Process(agent.process.pid).children()
        launcher.suspend()
        await cluster.post(config(retry_backoff="1h"), shell_job("j", "true", task=await inputs()))
        await until(lambda: list(tmp_path.glob("agents/n1/runs/*/control")))
        launcher.kill()
        await until(lambda: cluster.items("/v1/events", type="allocation.ended"))
        await until(lambda: not copies(tmp_path))


async def test_a_very_deep_folder_is_deleted_and_loses_no_result(cluster, tmp_path, public, inputs):
    script = f'{PYTHON} -c \'import os\nfor _ in range(1500): os.mkdir("d"); os.chdir("d")\''
    async with AgentProcess(cluster, tmp_path, "n1", "--scratch", public):
        await cluster.post(shell_job("j", script, task=await inputs()))
        await reaches(cluster, "j", "succeeded")
    assert list(public.iterdir()) == []
