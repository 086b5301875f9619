"""Several daemons in this process, on one real database."""

import asyncio
import gzip
from contextlib import AsyncExitStack
from itertools import count

import msgspec
import pytest

from allotd.api.client import Client
from allotd.events.errors import Invalid
from allotd.events.facts import NodeRemoved
from tests.daemon.server.replication.probes import role, takes_a_write
from tests.support.builders import event, job, node, path, report
from tests.support.cluster import Cluster
from tests.support.waits import until


@pytest.fixture
async def start(database, tmp_path):
    """Starts one more daemon, and hands it the admin token if it has none."""
    folders, started = count(), []
    async with AsyncExitStack() as stack:

        async def start(data=None, **settings):
            data = data or tmp_path / str(next(folders))
            daemon = await stack.enter_async_context(Cluster(data, store=database, **settings))
            started.append(daemon)
            daemon.token = daemon.token or started[0].token
            return daemon

        yield start


@pytest.fixture
async def leader(start):
    return await start()


@pytest.fixture
async def follower(start, leader):
    return await start()


async def test_a_write_through_any_daemon_is_read_at_once_from_any_other(leader, follower):
    assert [await role(leader), await role(follower)] == ["leader", "follower"]
    read = follower.writer.store.read

    async def slow_read(*range, **options):
        await asyncio.sleep(0.02)
        return await read(*range, **options)

    follower.writer.store.read = slow_read
    for n, (writer, reader) in enumerate([(leader, follower), (follower, follower)] * 3):
        await writer.post(node(f"n{n}", cpu=1))
        assert (await reader.get(path("nodes", f"n{n}")))["capacity"] == {"cpu": 1}
    assert await follower.settle() == await leader.settle()


async def test_a_client_reads_its_own_writes_though_a_deposed_leader_is_cut_off(start):
    deposed, successor = await start(lease=0.5), await start(lease=0.5)
    await deposed.post(node("n1"))
    await deposed.writer.store.close()
    async with Client([successor.url, deposed.url], deposed.token) as client:
        await client.send("n1", NodeRemoved())
        assert (await deposed.get(path("nodes", "n1")))["status"] == "ready"
        client.transport.url = deposed.url
        assert (await client.node("n1")).status == "removed"
    assert await role(deposed) == "cut-off"
    for written, status in [("1", 200), ("99", 503), ("-1", 400), ("9" * 5000, 400)]:
        answer = await deposed.request("GET", "/v1/nodes", headers={"Allotd-Written": written})
        assert answer.status == status


async def test_a_follower_knows_a_token_and_its_revocation_at_once(leader, follower):
    token = await leader.issue("wall", "viewer")
    await follower.get("/v1/cluster", token=token)
    assert (await follower.try_post(node("n1"), token=token)).status == 403
    await follower.request("DELETE", "/v1/tokens/wall")
    assert (await follower.request("GET", "/v1/cluster", token=token)).status == 401


async def test_a_follower_passes_on_bodies_and_refusals_as_they_are(leader, follower):
    batch = [report(f"a{n}", "n1", {"cpu": 1}) for n in range(5000)]
    plain = msgspec.json.encode(batch)
    for body, headers in [(plain, {}), (gzip.compress(plain), {"Content-Encoding": "gzip"})]:
        answer = await follower.request("POST", "/v1/events", data=body, headers=headers)
        assert len(answer.json["results"]) == 5000
    direct, passed = [
        await each.try_post(event("job.cancelled", "absent")) for each in (leader, follower)
    ]
    assert (passed.status, passed.body) == (422, direct.body)
    assert passed.headers["Content-Type"] == direct.headers["Content-Type"]


async def test_a_follower_streams_what_the_leader_logs(leader, follower):
    async with follower.open("GET", "/v1/events/stream", params={"subject": "n1"}) as stream:
        await leader.post(node("n1", cpu=1))
        await stream.content.readuntil(b"node.registered")


async def test_a_follower_serves_the_dashboard_and_its_data_while_none_leads(start):
    leader, follower = await start(lease=60), await start(lease=60)
    await leader.post(node("n1", cpu=1))
    await leader.writer.store.close()
    assert b"<html" in (await follower.request("GET", "/")).body
    assert (await follower.get("/v1/cluster"))["nodes"]["ready"] == 1
    assert (await follower.try_post(node("n2"))).status == 503


async def test_a_heartbeat_to_a_follower_reaches_the_leader(leader, follower):
    await leader.post(event("node.registered", "n/1", {"capacity": {}, "heartbeat": 1}))
    await leader.advance(61)
    assert (await follower.get(path("nodes", "n/1")))["status"] == "lost"
    await follower.get(path("nodes", "n/1", "assignments"))
    await leader.settle()
    assert (await follower.get(path("nodes", "n/1")))["status"] == "ready"


async def test_output_is_relayed_when_reader_and_agent_use_different_daemons(leader, follower):
    await leader.post(node("n1", cpu=1), job("j", {"cpu": 1}), report("a", "n1", {}, job="j"))
    poll = path("nodes", "n1", "assignments")
    await leader.get(poll, version="")
    reading = asyncio.create_task(follower.get(path("allocations", "a", "output")))

    async def asked():
        return (await leader.get(poll, version="stale"))["reads"]

    (read,) = await until(asked)
    output = {"data": "aGk=", "offset": 0, "ended": True}
    answer = await follower.request("POST", path("nodes", "n1", "reads", read["id"]), json=output)
    assert answer.json == {"passed": True}
    assert (await reading)["data"] == "aGk="


async def test_a_leader_that_stops_hands_over_without_waiting_for_its_lease(start):
    leader, follower = await start(lease=3600), await start(lease=3600)
    await leader.stop()
    await until(lambda: takes_a_write(follower))


async def test_no_node_is_blamed_for_a_long_outage_of_the_database(start, postgres):
    daemon = await start(lease=1)
    await daemon.step(event("node.registered", "n1", {"capacity": {}, "heartbeat": 1}))

    async def heartbeat_gets(status):
        return (await daemon.request("GET", path("nodes", "n1", "assignments"))).status == status

    with postgres.down():
        await until(lambda: heartbeat_gets(503))
        daemon.clock.advance(3600)
    await until(lambda: takes_a_write(daemon))
    await daemon.settle()
    assert await daemon.items("/v1/events", type="node.lost") == []
    await daemon.advance(61)
    assert (await daemon.get(path("nodes", "n1")))["status"] == "lost"


async def test_daemons_that_start_together_issue_one_admin_token(start):
    daemons = await asyncio.gather(start(), start(), start())
    assert sum((each.data / "admin.token").exists() for each in daemons) == 1
    assert sorted([await role(each) for each in daemons]) == ["follower", "follower", "leader"]


async def test_a_new_admin_token_and_config_take_effect_from_any_daemon(start, tmp_path):
    (tmp_path / "config.yaml").write_text("queues: [{name: research}]")
    first = await start(lease=0.5)
    second = await start(lease=0.5, new_admin_token=True, config=tmp_path / "config.yaml")
    assert (await first.request("GET", "/v1/cluster")).status == 401
    assert (await first.get("/v1/queues/research", token=second.token))["name"] == "research"


async def test_a_wrong_advertised_url_is_named_rather_than_followed_in_circles(start, database):
    leader, follower = await start(lease=3600), await start(lease=3600)
    redirect = "UPDATE allotd_head SET leader = $1"
    await leader.writer.store.channel().value(redirect, follower.url)
    await follower.get("/v1/cluster")
    answer = await follower.try_post(node("n1"))
    assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
    assert "--advertise" in answer.json["detail"]


@pytest.mark.parametrize("settings", [{"lease": 0}, {"advertise": "ftp://127.0.0.1"}])
async def test_bad_settings_are_refused(start, settings):
    with pytest.raises(Invalid):
        await start(**settings)
