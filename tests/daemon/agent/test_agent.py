"""Agents and daemons as real processes, which are killed in mid-task."""

import asyncio
import contextlib
import json
import os
import pwd
import signal
import subprocess
import sys
import sysconfig

import pytest

from tests.support.agents import (
    PYTHON,
    QUIET_NODE,
    AgentProcess,
    allotd,
    environment,
    is_gone,
    kill_tasks,
    reaches,
    spawn,
    waiting_for,
)
from tests.support.builders import config, event, path, shell_job
from tests.support.certificates import self_signed
from tests.support.processes import ALLOTD
from tests.support.waits import until


@pytest.fixture
async def agent(cluster, tmp_path):
    async with AgentProcess(cluster, tmp_path, "n1", "--cpu", "2", "--survey", "0.2") as agent:
        yield agent


async def line_of(stream):
    return (await asyncio.wait_for(stream.readline(), 30)).decode()


async def test_up_then_run_and_a_second_machine_joins(tmp_path):
    env = environment(ALLOTD_DATA=str(tmp_path), PATH=os.defpath)
    flags = ("--listen", "127.0.0.1:0", "--ignore-foreign", "--engine", "none")
    processes = [await spawn("up", "--node", "n1", *flags, env=env)]
    try:
        url, token = [(await line_of(processes[0].stdout)), (tmp_path / "admin.token").read_text()]
        assert url == f"Dashboard: {(tmp_path / 'url').read_text().strip()}/#token={token}"
        assert (await line_of(processes[0].stdout)).startswith(f"Try: {ALLOTD} run ")
        script = "print(1); raise SystemExit(3)"
        code, out, _ = await allotd("run", "--cpu", "1", "--", PYTHON, "-c", script, env=env)
        assert (code, out) == (3, "1\n")

        printed = (await allotd("token", "--node", "n2", env=env))[1].splitlines()[1].split()
        variables = dict(word.split("=") for word in printed[:2])
        elsewhere = environment(ALLOTD_DATA=str(tmp_path / "other"), **variables)
        processes.append(await spawn(*printed[3:], *flags[2:], "--label", "a=b", env=elsewhere))
        where = ("run", "--select", "a=b", "sh", "-ec", "printenv ALLOTD_NODE")
        assert (await allotd(*where, env=env))[:2] == (0, "n2\n")
    finally:
        for process in processes:
            process.terminate()
        codes = [await process.wait() for process in processes]
        kill_tasks(tmp_path)
    assert codes == [0, 0]


async def test_up_with_tls_is_found_by_its_certificates_name(tmp_path):
    self_signed(tmp_path, "c", valid_for="DNS:localhost")
    where = {"env": environment(ALLOTD_DATA=".", ALLOTD_CA_FILE="c.pem"), "cwd": tmp_path}
    up = ("up", *QUIET_NODE, "--tls-cert", "c.pem", "--tls-key", "c.key", "--listen")
    code, _, errors = await allotd(*up, "127.0.0.1:0", **where)
    assert code == 1
    assert "give --url with the certificate's name" in errors

    port = (tmp_path / "url").read_text().strip().rpartition(":")[2]
    process = await spawn(*up, f"127.0.0.1:{port}", "--url", f"https://localhost:{port}", **where)
    try:
        await line_of(process.stdout)
        assert f"ALLOTD_URL=https://localhost:{port} " in (await allotd("token", **where))[1]
    finally:
        process.terminate()
        await process.wait()


async def test_each_failure_is_told_once_with_its_cause(cluster, agent):
    await cluster.post(config(retry_backoff=0))
    env = environment(cluster)
    code, _, errors = await allotd("run", "--name", "j", "--retries", "1", "ls | wc", env=env)
    assert code == 127
    assert errors.count("j failed on n1 with exit code 127") == 1
    assert errors.endswith("run: sh -c 'COMMAND'\n")
    for _, _, errors in await asyncio.gather(
        allotd("logs", "j", env=env), allotd("logs", "-f", "j", env=env)
    ):
        assert errors.count("can't run 'ls | wc'") == 2


async def test_run_says_why_it_waits_streams_and_is_cancelled_by_ctrl_c(cluster, agent):
    await cluster.post(event("allocation.reported", "x", {"node": "n1", "resources": {"cpu": 2}}))
    command = ("run", "--name", "j", "--", "sh", "-c", "echo $$; exec sleep 60")
    run = await spawn(*command, env=environment(cluster), cwd="/")
    assert "j waits (resources)" in await line_of(run.stderr)
    assert await line_of(run.stderr) == "  nodes: 1 short of cpu\n"
    await cluster.post(event("allocation.ended", "x", {"outcome": "succeeded"}))
    pid = await line_of(run.stdout)
    run.send_signal(signal.SIGINT)
    assert await run.wait() == 130
    assert is_gone(pid)
    await until(lambda: not cluster.state.allocated)
    assert [each["status"] for each in await reaches(cluster, "j", "cancelled")] == ["stopped"]


MEMBER = """
import os, socket, time
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
first = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if rank == 0:
    server = socket.create_server(first)
    print("heard", sorted(int(server.accept()[0].recv(9)) for _ in range(size - 1)))
for _ in range(500 if rank else 0):
    try:
        socket.create_connection(first).sendall(b"%d" % rank)
        break
    except ConnectionRefusedError:
        time.sleep(0.02)
print(os.environ["ALLOTD_NODE"], os.environ["CUDA_VISIBLE_DEVICES"], end="")
"""


async def test_a_gangs_members_find_each_other(cluster, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        agents = [AgentProcess(cluster, tmp_path, name, "--gpu", "2") for name in "abc"]
        await asyncio.gather(*map(stack.enter_async_context, agents))
        command = ("run", "--nodes", "3", "--gpu", "2", "--", PYTHON, "-c", MEMBER)
        code, out, errors = await allotd(*command, env=environment(cluster))
    assert code == 0, errors
    lines = out.splitlines()
    lines.remove("[0] heard [1, 2]")
    assert sorted(line[:3] for line in lines) == ["[0]", "[1]", "[2]"]
    assert sorted(line[4:] for line in lines) == ["a 0,1", "b 0,1", "c 0,1"]


async def test_nothing_is_lost_when_agent_and_daemon_are_killed(server, tmp_path, public):
    def script(name, code):
        return f"echo {name} | tee -a {public}/starts; {waiting_for(public / name)}; exit {code}"

    async with AgentProcess(server, tmp_path, "n1", "--cpu", "3") as agent:
        codes = {"spooled": 3, "unwatched": 4, "adopted": 5}
        await server.post(*(shell_job(name, script(name, code)) for name, code in codes.items()))
        following = await spawn("logs", "-f", "adopted", env=environment(server))
        assert await line_of(following.stdout) == "adopted\n"
        for name in codes:
            await reaches(server, name, "running")

        await server.kill()
        (public / "spooled").touch()
        await until(lambda: "task ended" in agent.log)
        await agent.kill()
        (public / "unwatched").touch()
        await until(lambda: len(list(tmp_path.glob("agents/n1/runs/*/result"))) == 2)
        agent.start()
        await server.start()

        await reaches(server, "unwatched", "failed")
        (public / "adopted").touch()
        for name, code in codes.items():
            assert [each["exit_code"] for each in await reaches(server, name, "failed")] == [code]
        assert (await following.communicate())[0] == b""
        assert following.returncode == 0
        assert (await allotd("logs", "spooled", env=environment(server)))[1] == "spooled\n"
    assert sorted((public / "starts").read_text().split()) == sorted(codes)
    assert len(await server.items("/v1/events", type="allocation.ended")) == 3
    times = [each["time"] for each in await server.items("/v1/events", source="n1")]
    assert times == sorted(set(times))


async def test_a_node_that_returns_keeps_what_waited_and_stops_what_was_replaced(
    cluster, agent, public
):
    await cluster.post(config(node_timeout=3), shell_job("moved", "sleep 60"))
    await cluster.post(shell_job("awaited", waiting_for(public / "go"), on_lost="wait"))
    [old] = await reaches(cluster, "moved", "running")
    await reaches(cluster, "awaited", "running")
    agent.process.send_signal(signal.SIGSTOP)
    await cluster.post(event("node.registered", "n2", {"capacity": {"cpu": 2}}))
    await cluster.advance(10)
    await reaches(cluster, "moved", "scheduled")
    agent.process.send_signal(signal.SIGCONT)
    await until(lambda: cluster.state.allocations[old["id"]].status == "stopped")
    await until(lambda: cluster.state.nodes["n1"].tasks == 1)
    (public / "go").touch()
    assert len(await reaches(cluster, "awaited", "succeeded")) == 1
    assert (await cluster.get(path("jobs", "moved")))["failures"] == 0


async def test_a_task_over_its_memory_is_stopped_and_its_end_says_so(cluster, agent):
    hog = f"{PYTHON} -c 'import time; held = b\"x\" * 2**27; time.sleep(60)'"
    await cluster.post(shell_job("hog", hog, task={"resources": {"memory": "32Mi"}}))
    [task] = await reaches(cluster, "hog", "failed")
    assert task["message"] == "out of memory: it used more than its 32 MiB memory"


async def test_a_node_that_cannot_start_tasks_is_cordoned(cluster, agent, tmp_path):
    runs = tmp_path / "agents/n1/runs"
    runs.touch()
    await cluster.post(config(retry_backoff=0), shell_job("j", "true", retries=99))
    await until(lambda: cluster.state.nodes["n1"].status == "cordoned")
    assert "failed to start" in (await cluster.get(path("nodes", "n1")))["reason"]
    first, *_ = await cluster.items("/v1/allocations", job="j")
    assert "Not a directory" in first["message"]


async def test_secrets_and_output_stay_out_of_the_log(cluster, agent, public):
    (public / "env").write_text("KEY=swordfish\n")
    await cluster.post(shell_job("j", "env", task={"env_file": str(public / "env")}))
    await reaches(cluster, "j", "succeeded")
    out = (await allotd("logs", "j", env=environment(cluster)))[1]
    assert "KEY=swordfish" in out
    assert agent.token not in out
    assert "AGENTS_SECRET" not in out
    assert "swordfish" not in json.dumps(await cluster.items("/v1/events"))


async def test_a_colleagues_process_is_reported_until_it_ends(cluster, tmp_path):
    script = "import sys; held = b'x' * (2**30 + 2**24); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    colleague = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, **pipes, process_group=0
    )
    await colleague.stdout.readline()

    async def reported():
        listed = await cluster.items("/v1/allocations", node="n1", active=True)
        return [each for each in listed if f".{colleague.pid}/" in each["id"]]

    async def ended():
        return not await reported()

    flags = ("--survey", "0.2", "--engine", "none")
    async with AgentProcess(cluster, tmp_path, "n1", *flags, quiet=False):
        try:
            [stray] = await until(reported, timeout=60)
        finally:
            await colleague.communicate(b"")
        assert stray["job"] is None
        assert stray["resources"]["memory"] >= 2**30
        await until(ended, timeout=60)


async def test_an_agent_that_cannot_work_says_why(cluster, agent, tmp_path):
    flags = ("agent", "--data", str(tmp_path), "--engine", "none", "--node")
    env = environment(cluster, ALLOTD_TOKEN=agent.token)
    twin, stranger = await asyncio.gather(
        allotd(*flags, "n1", env=env), allotd(*flags, "n2", env=env)
    )
    assert (twin[0], stranger[0]) == (1, 1)
    assert "an agent for n1 already runs" in twin[2]
    assert "this token is for the node n1, not n2" in stranger[2]


@pytest.fixture
def unprivileged(public):
    """A user who is not root, and how to start allotd as that user."""
    if os.getuid() != 0:
        return pwd.getpwuid(os.getuid()).pw_name, {}
    # This Python may be in root's home. The system's can use the same packages.
    packages = os.pathsep.join(each for each in sys.path if sys.base_prefix not in each)
    python = f"/usr/bin/python{sysconfig.get_python_version()}"
    borrowed = ("env", f"PYTHONPATH={packages}", python, "-m", "allotd.daemon.entry")
    popen = {"user": "nobody", "cwd": public}
    for program in ((ALLOTD,), borrowed):
        with contextlib.suppress(PermissionError, subprocess.CalledProcessError):
            subprocess.run([*program, "--version"], check=True, **popen)
            return "nobody", {"program": program, **popen}
    pytest.skip("allotd is installed where only root can run it")


async def test_an_agent_that_is_not_root_runs_only_its_users_jobs_and_admins(
    cluster, public, unprivileged
):
    user, popen = unprivileged
    own, other = [await cluster.issue(name, "submitter", user=name) for name in (user, "ann")]
    async with AgentProcess(cluster, public, "n1", **popen):
        for name, token in {"other": other, "own": own, "admin": None}.items():
            await cluster.post(shell_job(name, f"[ $(id -un) = {user} ]"), token=token)
        await reaches(cluster, "own", "succeeded")
        await reaches(cluster, "admin", "succeeded")
        assert await cluster.items("/v1/allocations", job="other") == []
