import pytest

from allotd.api.client import Client, IllegalChange
from allotd.events.errors import Invalid
from tests.support.agents import reaches
from tests.support.builders import config, event, job


@pytest.fixture
async def client(cluster):
    async with Client(cluster.url, cluster.token) as client:
        yield client


@pytest.fixture
async def bound(cluster):
    async with Client(cluster.url, await cluster.issue("n1", "agent", node="n1")) as client:
        yield await client.register("n1", {"cpu": 4}, heartbeat="15s")


async def test_a_nodes_life(client):
    node = await client.register("n1", {"cpu": 4}, labels={"rack": "a"})
    await node.update_resources({"cpu": 8}, usage={"cpu": "500m"})
    await node.update_status("cordoned", "new disks")
    view = await node.view()
    assert (view.capacity, view.usage, view.labels) == ({"cpu": 8}, {"cpu": 0.5}, {"rack": "a"})
    assert (view.status, view.reason) == ("cordoned", "new disks")
    with pytest.raises(IllegalChange):
        await node.update_status("lost")
    with pytest.raises(Invalid, match="lots"):
        await node.update_resources({"cpu": "lots"})
    await node.unregister()
    assert (await node.view()).status == "removed"
    with pytest.raises(IllegalChange):
        await node.create_instance({"cpu": 1})


async def test_an_instances_life_is_watched(cluster, client):
    node = await client.register("n1", {"cpu": 4, "gpu": 4})
    instance = await node.create_instance({"cpu": 1, "gpu": 1}, devices=[3], static=True)
    statuses = instance.watch()
    assert await anext(statuses) == "running"
    await instance.update_resources({"cpu": 3, "gpu": 1})
    await instance.change_status("running", "epoch 2")
    view = await instance.view()
    assert (view.resources["cpu"], view.devices, view.static) == (3, (3,), True)
    assert view.message == "epoch 2"
    await node.stop_instance(instance)
    assert await anext(statuses) == "stopping"
    await node.kill_instance(instance)
    requests = await cluster.items("/v1/events", type="allocation.stop_requested")
    assert [each["data"].get("signal", "stop") for each in requests] == ["stop", "kill"]
    await instance.end("stopped", exit_code=137)
    assert [status async for status in statuses] == ["stopped"]
    assert (await node.view()).available["cpu"] == 4


async def test_an_illegal_change_raises_and_sends_nothing(cluster, bound):
    running, ended = [await bound.create_instance({"cpu": 1}) for _ in range(2)]
    await ended.change_status("failed", "crashed")
    seq = (await cluster.settle())["seq"]
    for change in (
        running.change_status("starting"),
        running.change_status("placed"),
        running.change_status("resting"),
        running.end("running"),
        ended.change_status("running"),
        ended.update_resources({"cpu": 2}),
        ended.end(),
    ):
        with pytest.raises(IllegalChange):
            await change
    assert cluster.state.seq == seq


async def test_an_agent_of_ones_own(cluster, bound):
    assignments = bound.assignments()
    await cluster.post(config(), job("j", {"cpu": 2}, on_lost="wait"))
    instance = await anext(assignments)
    assert (instance.status, instance.assignment.job) == ("placed", "j")
    await instance.change_status("starting", "pulling")
    await instance.change_status("running")
    await reaches(cluster, "j", "running")
    statuses = instance.watch()
    assert await anext(statuses) == "running"

    await cluster.advance(61)
    assert (await anext(assignments)).status == "lost"
    await instance.update_resources({"cpu": 2})
    assert (await anext(assignments)).status == "running"

    await cluster.post(event("job.cancelled", "j"))
    assert await anext(assignments) is instance
    assert (instance.status, instance.assignment.signal) == ("stopping", "stop")
    await instance.end("stopped")
    assert [status async for status in statuses] == ["stopped"]
    await cluster.post(event("node.removed", "n1"))
    assert [each async for each in assignments] == []
