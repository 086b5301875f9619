"""Real daemons on a real database, each of which is killed, frozen or restarted."""

import asyncio
import signal
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager
from itertools import count

import asyncpg
import pytest

from allotd.api.client import Client
from allotd.events.facts import NodeUpdated
from tests.daemon.server.replication.probes import role, takes_a_write
from tests.support.agents import AgentProcess, public_folder, reaches, waiting_for
from tests.support.builders import config, event, node, path, shell_job
from tests.support.certificates import self_signed
from tests.support.postgres import PASSWORD, running_postgres
from tests.support.processes import ALLOTD, Server
from tests.support.waits import until

SHORT_LEASE = ("--lease", "2")


@asynccontextmanager
async def pair(tmp_path, database, *flags, **options):
    flags = ("--store", database, "--log-level", "debug", *flags)
    async with (
        Server(tmp_path / "a", *flags, **options) as leader,
        Server(tmp_path / "b", *flags, **options) as follower,
    ):
        follower.token = leader.token
        yield leader, follower


@asynccontextmanager
async def working(*daemons):
    """A node that polls and posts, starting at the first daemon. Gives what was acknowledged."""
    acknowledged = []

    async def post(client):
        for n in count():
            acknowledged.append(await client.send("other", NodeUpdated(labels={"n": str(n)})))
            await asyncio.sleep(0.02)

    async def poll(client):
        version = ""
        while True:
            version = (await client.assignments("n1", version, wait=0.3)).version

    urls, token = [each.url for each in daemons], daemons[0].token
    await daemons[0].post(event("node.registered", "n1", {"capacity": {}, "heartbeat": 0.3}))
    async with Client(urls, token) as one, Client(urls, token) as two, asyncio.TaskGroup() as group:
        tasks = [group.create_task(post(one)), group.create_task(poll(two))]
        await until(lambda: acknowledged)
        yield acknowledged
        for task in tasks:
            task.cancel()


async def writes_resume(acknowledged):
    before = len(acknowledged)
    await until(lambda: len(acknowledged) > before + 1)  # One answer may have been on its way.


async def assert_logged_once(daemon, acknowledged):
    records = await daemon.items("/v1/events", limit=10_000)
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert [records[each.seq - 1]["id"] for each in acknowledged] == [a.id for a in acknowledged]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_a_follower_takes_over_and_no_acknowledged_write_is_lost(tmp_path, database, fault):
    """The client starts at the daemon that fails."""
    async with pair(tmp_path, database, *SHORT_LEASE) as (leader, follower):
        await leader.post(config(node_timeout=2))
        async with working(leader, follower) as acknowledged:
            leader.process.send_signal(fault)
            assert (await follower.get(path("nodes", "n1")))["status"] == "ready"
            refused = await follower.try_post(node("early"))
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
            await writes_resume(acknowledged)
            if fault == signal.SIGSTOP:
                leader.process.send_signal(signal.SIGCONT)
                assert (await leader.get("/v1/cluster"))["seq"] >= acknowledged[-2].seq
                await until(lambda: takes_a_write(leader))
                assert await role(leader) == "follower"
        await assert_logged_once(follower, acknowledged)
        assert await follower.items("/v1/events", type="node.lost") == []


async def test_a_real_agent_leaves_a_frozen_leader_and_its_task_runs_once(tmp_path, database):
    async with pair(tmp_path, database, *SHORT_LEASE) as (leader, follower):
        await leader.post(config(node_timeout=4))
        flags = ("--url", f"{leader.url},{follower.url}", "--heartbeat", "1", "--cpu", "1")
        with public_folder() as public:
            async with AgentProcess(leader, tmp_path, "n1", *flags):
                script = f"echo once >> {public}/starts; {waiting_for(public / 'go')}"
                await leader.post(shell_job("before", script), shell_job("after", "true"))
                await reaches(leader, "before", "running")
                leader.process.send_signal(signal.SIGSTOP)
                (public / "go").touch()
                await reaches(follower, "before", "succeeded")
                await reaches(follower, "after", "succeeded")
            assert (public / "starts").read_text() == "once\n"
        assert await follower.items("/v1/events", type="node.lost") == []


async def test_a_takeover_loses_only_the_nodes_that_stay_silent(tmp_path, database):
    """Leaving a frozen daemon takes the agent longer than `node_timeout` and the lease together."""
    async with pair(tmp_path, database, "--lease", "1.5") as (leader, follower):
        async with working(leader, follower):
            silent = event("node.registered", "silent", {"capacity": {}, "heartbeat": 0.3})
            await leader.post(config(node_timeout=1), silent)
            leader.process.send_signal(signal.SIGSTOP)
            lost = await until(lambda: follower.items("/v1/events", type="node.lost"))
        assert [record["subject"] for record in lost] == ["silent"]


async def test_a_database_restart_loses_no_write_and_reads_go_on(tmp_path, postgres, database):
    async with pair(tmp_path, database, *SHORT_LEASE) as (leader, follower):
        async with working(follower, leader) as acknowledged:
            with postgres.down():
                for daemon in (leader, follower):
                    refused = await daemon.try_post(node("early"))
                    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
                    assert PASSWORD not in refused.body.decode()
                    assert (await daemon.get(path("nodes", "n1")))["status"] == "ready"
            await writes_resume(acknowledged)
        await assert_logged_once(follower, acknowledged)
        assert "the database can't be used" in leader.log
        assert PASSWORD not in leader.log + follower.log


@pytest.mark.usefixtures("postgres")
async def test_daemons_move_to_a_promoted_standby_though_the_old_primary_is_silent(tmp_path):
    with running_postgres() as primary, running_postgres(primary) as standby:
        both = primary.new_log().replace("/postgres?", f",127.0.0.1:{standby.port}/postgres?")
        async with pair(tmp_path, both, *SHORT_LEASE) as daemons, working(*daemons) as acknowledged:
            primary.crash()
            # Like a machine that is switched off, this neither answers nor refuses.
            with socket.create_server(("127.0.0.1", primary.port)):
                standby.promote()
                await writes_resume(acknowledged)
                await assert_logged_once(daemons[1], list(acknowledged))


async def test_a_daemon_stops_if_the_database_has_lost_a_commit(tmp_path, postgres, database):
    async with Server(tmp_path / "data", "--store", database, *SHORT_LEASE) as server:
        seq = (await server.post(node("n1")))["seq"]
        connection = await asyncpg.connect(database)
        await connection.execute(f"""
            DELETE FROM allotd_records WHERE seq >= {seq};
            UPDATE allotd_head SET seq = {seq - 1}
        """)
        await connection.close()
        with postgres.down():
            await server.try_post(node("n2"))
        await until(lambda: server.process.poll())
        assert f"no longer holds record {seq}" in server.log
        await server.kill()
        await server.start()
        assert await server.items("/v1/nodes") == []
        await server.post(node("n2"))


def certificate(folder, name):
    """The flags that serve a new one, which signs itself."""
    pem, key = self_signed(folder, name)
    return "--tls-cert", pem, "--tls-key", key


async def test_a_follower_passes_writes_on_over_tls(tmp_path, database):
    flags = certificate(tmp_path, "shared")
    trust = ssl.create_default_context(cafile=tmp_path / "shared.pem")
    async with pair(tmp_path, database, *flags, ssl=trust) as (leader, follower):
        await follower.post(node("n1"))
        assert (await leader.get(path("nodes", "n1")))["status"] == "ready"


async def test_a_follower_says_how_to_trust_the_leader(tmp_path, database, monkeypatch):
    def server(name):
        flags = certificate(tmp_path, name)
        trust = ssl.create_default_context(cafile=tmp_path / f"{name}.pem")
        return Server(tmp_path / name, "--store", database, *flags, ssl=trust)

    async with server("a") as leader, server("b") as follower:
        follower.token = leader.token
        assert "--peer-ca" in (await follower.try_post(node("n1"))).json["detail"]
        await follower.stop()
        monkeypatch.setenv("ALLOTD_CA_FILE", str(tmp_path / "a.pem"))
        await follower.start()
        await follower.post(node("n1"))


async def test_a_daemon_restarted_at_its_address_does_not_wait_for_its_own_lease(
    tmp_path, database
):
    async with Server(tmp_path / "data", "--store", database, "--lease", "3600") as server:
        await server.kill()
        await server.start()
        await server.post(node("n1"))


async def test_a_daemon_moves_to_postgresql_with_the_same_checkpoint(server, database):
    await server.post(node("n1"))
    await server.settle()
    checkpoint = (await server.request("GET", "/v1/checkpoint")).body
    await server.stop()
    command = [ALLOTD, "log", "restore", server.data, "--data", server.data, "--store", database]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    await server.start("--store", database)
    assert await role(server) == "leader"
    assert (await server.request("GET", "/v1/checkpoint")).body == checkpoint
