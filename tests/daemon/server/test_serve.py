"""Starting and stopping the daemon."""

import asyncio
import contextlib
import itertools
import json
import ssl
import stat
import subprocess
import time
from collections import Counter

import aiohttp
import pytest

from allotd.daemon.server.serve import running
from allotd.daemon.server.settings import Settings
from allotd.daemon.server.writer import Writer
from allotd.events.errors import Invalid, StoreError
from tests.support.builders import config, job, node, report
from tests.support.certificates import self_signed
from tests.support.cluster import Cluster, Remote
from tests.support.processes import ALLOTD, Server
from tests.support.waits import until

BATCH = 7


async def load(server, sender, acknowledged):
    """Post batches until the daemon goes, noting each receipt."""
    with contextlib.suppress(aiohttp.ClientError):
        for number in range(5000):
            batch = f"{sender}-{number}"
            events = [report(f"{batch}/{n}", "n1", {"cpu": 1}) for n in range(BATCH)]
            answer = await server.try_post(*events)
            if answer.status != 200:
                return
            for event, result in zip(events, answer.json["results"], strict=True):
                acknowledged[event["subject"]] = result["seq"]


async def interrupt_load(server, interrupt, senders, acknowledged):
    goal = len(acknowledged) + 100 * BATCH
    loads = asyncio.gather(*(load(server, next(senders), acknowledged) for _ in range(8)))
    await until(lambda: len(acknowledged) > goal)
    outcome = await interrupt()
    with contextlib.suppress(RuntimeError):  # The session is closed under the senders.
        await loads
    return outcome


async def check_log(server, acknowledged):
    records = await server.items("/v1/events", type="allocation.reported", limit=10_000)
    logged = {record["subject"]: record["seq"] for record in records}
    assert acknowledged.items() <= logged.items()
    assert set(Counter(subject.split("/")[0] for subject in logged).values()) == {BATCH}
    assert (await server.get("/v1/nodes/n1"))["occupied"] == {"cpu": len(logged)}


async def test_kill_under_load_loses_no_acknowledged_event_and_tears_no_batch(server):
    await server.post(node("n1", cpu=8))
    acknowledged, senders = {}, itertools.count()
    for _ in range(3):
        await interrupt_load(server, server.kill, senders, acknowledged)
        await server.start()
        await check_log(server, acknowledged)


async def test_sigterm_under_load_with_an_open_stream_exits_cleanly_within_two_seconds(server):
    async def terminate():
        began = time.monotonic()
        return await server.stop(), time.monotonic() - began

    await server.post(node("n1", cpu=8))
    acknowledged = {}
    async with server.open("GET", "/v1/events/stream", params={"subject": "quiet"}):
        status, seconds = await interrupt_load(server, terminate, itertools.count(), acknowledged)
    assert (status, seconds < 2) == (0, True)
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert {line["level"] for line in lines} == {"info"}
    assert lines[-1]["event"] == "stopped"
    assert server.token not in server.log
    await server.start()
    await check_log(server, acknowledged)


async def test_every_read_is_the_same_after_a_restart(cluster):
    async def everything():
        await cluster.settle()
        lists = ("nodes", "allocations", "jobs", "queues", "parked", "events", "tokens")
        return [await cluster.get(f"/v1/{name}") for name in ("cluster", "config", *lists)]

    await cluster.post(node("n1", cpu=8), job("j1", {"cpu": 3}, 4), report("x", "n2", {"cpu": 1}))
    before = await everything()
    await cluster.restart()
    assert await everything() == before


async def test_it_listens_but_is_not_ready_while_state_is_rebuilt(tmp_path, monkeypatch):
    rebuilt, catch_up = asyncio.Event(), Writer.catch_up

    async def slowly(writer):
        await rebuilt.wait()
        await catch_up(writer)

    monkeypatch.setattr(Writer, "catch_up", slowly)
    cluster, early = Cluster(tmp_path), Remote()
    starting = asyncio.create_task(cluster.start())
    await until((tmp_path / "url").exists)
    early.url = (tmp_path / "url").read_text().strip()
    async with aiohttp.ClientSession() as early.session:
        routes = ("/healthz", "/readyz", "/v1/cluster")
        assert [(await early.request("GET", route)).status for route in routes] == [200, 503, 503]
        rebuilt.set()
        await starting
        assert [(await early.request("GET", route)).status for route in routes] == [200, 200, 401]
    await cluster.stop()


async def test_a_lost_admin_token_is_replaced_only_on_request(cluster):
    file, old = cluster.data / "admin.token", cluster.token
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    await cluster.restart()
    assert cluster.token == old
    await cluster.restart(new_admin_token=True)
    assert (await cluster.get("/v1/whoami"))["role"] == "admin"
    assert (await cluster.request("GET", "/v1/whoami", token=old)).status == 401
    assert cluster.token not in json.dumps(await cluster.items("/v1/events"))


async def test_a_config_file_is_logged_only_when_it_has_changed(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("placement: spread\nqueues: [{name: a, max: {memory: 1Gi}}]\n")
    async with Cluster(tmp_path / "data", config=file) as cluster:
        assert (await cluster.get("/v1/config"))["placement"] == "spread"
        await cluster.post(config(placement="binpack"))
        await cluster.restart()
        assert (await cluster.get("/v1/config"))["placement"] == "binpack"
        file.write_text("placement: lookahead\n")
        await cluster.restart()
        assert (await cluster.get("/v1/config"))["placement"] == "lookahead"


async def test_tls(tmp_path):
    cert, key = self_signed(tmp_path)
    trust = ssl.create_default_context(cafile=cert)
    async with Server(tmp_path / "data", "--tls-cert", cert, "--tls-key", key, ssl=trust) as server:
        assert server.url.startswith("https://")
        assert (await server.post(node("n1")))["results"][0]["outcome"] == "applied"
        with pytest.raises(aiohttp.ClientError):
            await server.session.get(server.url.replace("https", "http") + "/healthz")


async def test_a_start_that_cannot_work_says_why(cluster, tmp_path):
    (tmp_path / "bad.yaml").write_text("actions: [alocate]\n")
    for wrong, cause in [
        ({"data": cluster.data}, "in use"),
        ({"listen": cluster.url.removeprefix("http://")}, "already in use"),
        ({"listen": "7480"}, "HOST:PORT"),
        ({"config": tmp_path / "bad.yaml"}, "line 1"),
        ({"tls_key": tmp_path / "key.pem"}, "--tls-cert"),
        ({"tls_cert": tmp_path / "bad.yaml"}, "PEM"),
    ]:
        settings = Settings(**{"data": tmp_path / "other", "listen": "127.0.0.1:0", **wrong})
        with pytest.raises((Invalid, StoreError), match=cause):
            async with running(settings):
                pass


def test_the_command_reports_a_bad_start_in_one_line(tmp_path):
    (tmp_path / "file").touch()
    command = [ALLOTD, "serve", "--data", tmp_path / "file", "--listen", "127.0.0.1:0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "data folder" in done.stderr) == (1, True)
    assert "Traceback" not in done.stderr
