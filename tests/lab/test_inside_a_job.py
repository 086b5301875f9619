import asyncio
import contextlib
import hashlib
import os
import re
import signal
import subprocess

import aiohttp
import pytest

from allotd.api.client import Client
from allotd.api.client.streams import DATA
from allotd.events.errors import Forbidden
from allotd.projections.views.streams import Closed, Eof, Open
from tests.lab.conftest import Lab
from tests.support.agents import PYTHON, is_gone, reaches, spawn, waiting_for
from tests.support.builders import config, path
from tests.support.cluster import Cluster
from tests.support.terminals import Terminal
from tests.support.waits import until

SHELL = ("env", "PS1=ready$ ", "bash", "--norc")
SERVER = """
import http.server as h
server = h.HTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
print(server.server_port)
server.serve_forever()
"""


async def running(lab, *command, flags=(), **options):
    await lab("run", "-d", "--name", "j", *flags, *(command or ("sleep", "600")), **options)
    return (await reaches(lab.cluster, "j", "running"))[0]["id"]


async def use_a_shell(env):
    async with Terminal("run", "-it", "--", *SHELL, env=env) as terminal:
        await terminal.expect("ready")
        terminal.type("stty size\r")
        await terminal.expect("24 80")
        terminal.resize(50, 132)
        terminal.type('until [ "$(stty size)" = "50 132" ]; do :; done; echo re$((1))sized\r')
        await terminal.expect("re1sized")
        terminal.type("sh -c 'echo sl$((3))eping; exec sleep 600'\r")
        await terminal.expect("sl3eping")
        terminal.type("\x03")
        await terminal.expect("ready")
        terminal.type(f"{PYTHON} -c $'x = 6\\nbreakpoint()\\nprint(x * 7)'\r")
        await terminal.expect(r"\(Pdb\)")
        terminal.type("x = 7\rc\r")
        await terminal.expect("49")
        terminal.type("exit 5\r")
        assert await terminal.exit_code() == 5
        assert not terminal.is_raw


async def reach_a_server(env, port):
    process = await spawn("forward", "j", f"0:{port}", env=env)
    try:
        local = re.search(rb":(\d+) to", await process.stdout.readline())[1].decode()
        async with aiohttp.ClientSession() as session:
            for _ in range(3):
                async with session.get(f"http://127.0.0.1:{local}/page") as response:
                    assert await response.read() == b"x" * 5_000_000
    finally:
        process.terminate()
        await process.communicate()


async def test_run_gives_a_real_terminal(lab):
    await lab.agent()
    await use_a_shell(lab.env)


async def test_a_step_has_its_tasks_user_variables_folder_and_devices(lab, public):
    await lab.agent("n1", "--gpu", "2")
    look = 'id -u; pwd; echo "$COLOUR $CUDA_VISIBLE_DEVICES $ALLOTD_TASK_INDEX"'
    flags = ("--count", "2", "--gpu", "1", "-e", "COLOUR=red", "--workdir", public)
    await running(lab, "sh", "-c", f"{look}; exec sleep 600", flags=flags)
    own = await until(lambda: lab("logs", "j", "--index", "1"))
    code, out, errors = await lab.attempt(
        "exec", "j", "--index", "1", "--", "sh", "-c", f"{look}; echo oops >&2; exit 9"
    )
    assert (code, errors) == (9, "oops\n")
    assert out == own.replace("[1] ", "")
    assert "admin ran sh -c" in await lab("history", "j")
    code, _, errors = await lab.attempt("exec", "j", "--", "no-such-program")
    assert (code, "not on the PATH" in errors) == (127, True)


@pytest.mark.parametrize("command", [("exec", "j", "-i", "--"), ("run", "-i", "--")])
async def test_bytes_pass_both_ways_unchanged(lab, command):
    await lab.agent()
    await running(lab)
    data = os.urandom(20 * 2**20)
    process = await spawn(*command, "cat", env=lab.env, stdin=subprocess.PIPE)
    out, errors = await process.communicate(data)
    assert (process.returncode, errors) == (0, b"")
    assert hashlib.sha256(out).digest() == hashlib.sha256(data).digest()


async def test_forward_reaches_the_jobs_own_ports_and_no_other(lab, public):
    await lab.agent()
    (public / "page").write_bytes(b"x" * 5_000_000)
    id = await running(lab, PYTHON, "-c", SERVER, flags=("--workdir", public))
    await reach_a_server(lab.env, int(await until(lambda: lab("logs", "j"))))
    assert len(await lab.cluster.items("/v1/events", type="allocation.entered")) == 1
    daemons_port = int(lab.cluster.url.rpartition(":")[2])
    async with Client(lab.cluster.url, lab.cluster.token) as client:
        with pytest.raises(Exception, match="no process of the task listens"):
            await client.enter(id, Open(port=daemons_port))


async def test_all_of_it_works_through_a_follower(database, tmp_path, public):
    async with (
        Cluster(tmp_path / "leader", store=database) as leader,
        Cluster(tmp_path / "follower", store=database) as follower,
        contextlib.AsyncExitStack() as stack,
    ):
        follower.token = leader.token
        lab = Lab(follower, tmp_path, public, stack)
        await lab.agent()
        await use_a_shell(lab.env)
        (public / "page").write_bytes(b"x" * 5_000_000)
        await running(lab, PYTHON, "-c", SERVER, flags=("--workdir", public))
        await reach_a_server(lab.env, int(await until(lambda: lab("logs", "j"))))
        assert await lab("run", "--export-env", "printenv", "A", env={"A": "b"}) == "b\n"
        stranger = {"ALLOTD_TOKEN": await leader.issue("eve", "submitter")}
        assert "belongs to" in (await lab.attempt("exec", "j", "--", "true", env=stranger))[2]


async def test_only_the_owner_and_an_admin_get_in(lab):
    await lab.agent()
    ada, eve = [await lab.cluster.issue(name, "submitter") for name in ("ada", "eve")]
    id = await running(lab, env={"ALLOTD_TOKEN": ada})
    assert await lab("exec", "j", "--", "echo", "in", env={"ALLOTD_TOKEN": ada}) == "in\n"
    for command in (("exec", "j", "--", "true"), ("forward", "j", "0:80"), ("signal", "j", "HUP")):
        code, _, errors = await lab.attempt(*command, env={"ALLOTD_TOKEN": eve})
        assert (code, "belongs to ada" in errors) == (1, True)
    await lab.cluster.request("DELETE", path("tokens", "ada"))
    impostor = await lab.cluster.issue("ada", "submitter", user="eve")
    for token in (eve, impostor, await lab.cluster.issue("v", "auditor")):
        async with Client(lab.cluster.url, token) as client:
            with pytest.raises(Forbidden):
                await client.enter(id, Open())


@pytest.mark.parametrize("breaking", ["client", "token", "daemon", "agent"])
async def test_a_broken_connection_leaves_no_process_and_does_not_end_the_job(lab, breaking):
    agent = await lab.agent()
    env = {"ALLOTD_TOKEN": await lab.cluster.issue("ada", "submitter")}
    await running(lab, env=env)
    script = "trap '' HUP TERM; setsid sleep 600 & echo $$ $!; sleep 600"
    process = await spawn("exec", "j", "--", "sh", "-c", script, env=lab.env | env)
    pids = (await process.stdout.readline()).split()
    if breaking == "client":
        process.kill()
    elif breaking == "token":
        await lab.cluster.request("DELETE", path("tokens", "ada"))
    else:
        await (lab.cluster.restart() if breaking == "daemon" else agent.kill())
    await process.communicate()
    assert process.returncode in (255, -signal.SIGKILL)
    await until(lambda: all(map(is_gone, pids)))
    assert lab.cluster.state.jobs["j"].status == "running"


async def test_an_interactive_job_ends_with_its_connection(lab):
    await lab.agent()
    async with Terminal("run", "--name", "j", "-it", "--", *SHELL, env=lab.env) as terminal:
        await terminal.expect("ready")
        terminal.type("nohup sleep 600 >/dev/null & echo pid=$!\r")
        pid = (await terminal.expect(r"pid=(\d+)\s"))[1]
    await reaches(lab.cluster, "j", "failed")
    assert is_gone(pid)


async def test_a_step_ends_with_its_task(lab, public):
    await lab.agent()
    await running(lab, "sh", "-c", waiting_for(public / "go"))
    code, *_ = await lab.attempt("exec", "j", "--", "sh", "-c", f"touch {public}/go; sleep 600")
    assert code == 128 + signal.SIGTERM
    await reaches(lab.cluster, "j", "succeeded")


async def test_a_reader_that_stalls_holds_up_the_step_and_then_gets_all(lab, public):
    await lab.agent()
    id = await running(lab)
    script = f"head -c 64000000 /dev/zero; touch {public}/written"
    async with (
        Client(lab.cluster.url, lab.cluster.token) as client,
        await client.enter(id, Open(("sh", "-c", script))) as stream,
    ):
        await lab("exec", "j", "--", "true")
        assert not (public / "written").exists()
        size = 0
        while not isinstance(item := await stream.read(), Closed):
            size += len(item[1])
    assert (size, item.code) == (64_000_000, 0)


async def test_a_step_that_lingers_is_resumed_after_the_agent_restarts(lab):
    agent = await lab.agent()
    id = await running(lab)
    request = Open(("sh", "-c", "read word; echo $word; exit 4"), step="ab", linger=60)
    async with Client(lab.cluster.url, lab.cluster.token) as client:
        async with await client.enter(id, request) as stream:
            await agent.kill()
            await asyncio.wait_for(stream.ended.wait(), 20)
        agent.start()
        async with await client.enter(id, Open(step="ab", resume=True)) as stream:
            await stream.write(b"again\n")
            await stream.send(Eof())
            assert [await stream.read() for _ in range(2)] == [(DATA, b"again\n"), Closed(4)]


async def test_a_job_token_acts_as_a_submitter_and_ends_with_its_task(lab, public):
    await lab.agent()
    await lab.cluster.step(config(queues=[{"name": "default", "max_priority": 0}]))
    script = f"cd {public}; echo $ALLOTD_TOKEN > t; mv t token; {waiting_for('go')}"
    await running(lab, "sh", "-c", script, flags=("--job-token",))
    await until((public / "token").exists)
    env = {"ALLOTD_TOKEN": (public / "token").read_text().strip()}
    assert await lab("exec", "j", "--", "echo", "step", env=env) == "step\n"
    assert await lab("run", "--name", "child", "echo", "child", env=env) == "child\n"
    child = lab.cluster.state.jobs["child"]
    assert (child.owner, child.by_admin) == ("admin", False)
    for command in (("run", "--priority", "1", "true"), ("cordon", "n1"), ("token", "x")):
        assert (await lab.attempt(*command, env=env))[0] == 1
    await lab("requeue", "j", env=env)
    await until(lambda: (public / "token").read_text().strip() != env["ALLOTD_TOKEN"])
    assert "revoked" in (await lab.attempt("jobs", env=env))[2]
    assert env["ALLOTD_TOKEN"] not in await lab("log", "export")


async def test_a_job_token_ends_with_its_owners(lab, public):
    await lab.agent()
    ada = {"ALLOTD_TOKEN": await lab.cluster.issue("ada", "submitter")}
    await running(lab, "sh", "-c", "echo $ALLOTD_TOKEN; sleep 600", flags=("--job-token",), env=ada)
    token = (await until(lambda: lab("logs", "j"))).strip()
    assert (await lab.cluster.get("/v1/whoami", token=token))["name"] == "ada"
    await lab.cluster.request("DELETE", path("tokens", "ada"))
    await lab.cluster.issue("ada", "submitter")
    assert (await lab.cluster.request("GET", "/v1/whoami", token=token)).status == 401
