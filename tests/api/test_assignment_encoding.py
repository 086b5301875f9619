"""The two forms of a node's list."""

import asyncio

from allotd.api.client import Client
from allotd.events.headers import COMPACT_HEADER
from tests.support.builders import event, node, path

LIST = path("nodes", "n1", "assignments")
BULKY = {"BULK": "x" * 250_000}


def submitted(name, count=1, **task):
    return event(
        "job.submitted", name, {"tasks": [{"resources": {"cpu": 1}, "count": count, **task}]}
    )


async def test_the_compact_form_has_each_spec_once(cluster):
    await cluster.step(node("n1", cpu=101), submitted("a", 100, env=BULKY), submitted("b"))
    answer = await cluster.request("GET", LIST, headers={COMPACT_HEADER: "2"})
    assert len(answer.body) < 300_000
    async with Client(cluster.url, cluster.token) as client:
        items = (await client.assignments("n1")).items
    assert sorted((i.job, i.spec.env == BULKY) for i in items) == [("a", True)] * 100 + [
        ("b", False)
    ]


async def test_the_plain_form_has_each_tasks_whole_spec(cluster):
    await cluster.step(
        node("n1", cpu=5),
        submitted("bulky", 3, env=BULKY),
        submitted("plain", entrypoint=["sh"], command=["f"]),
        submitted("boxed", entrypoint=["sh"], image="debian"),
    )
    listing = await cluster.get(LIST)
    assert "specs" not in listing
    assert not [item for item in listing["items"] if "spec_index" in item]
    assert {item["job"]: item["spec"] for item in listing["items"]} == {
        "bulky": {"resources": {"cpu": 1}, "count": 3, "env": BULKY},
        "plain": {"resources": {"cpu": 1}, "entrypoint": ["sh"], "command": ["f"]},
        "boxed": {"resources": {"cpu": 1}, "entrypoint": ["sh"], "image": "debian"},
    }


async def test_the_plain_form_is_sent_in_bounded_memory(server):
    await server.post(node("n1", cpu=400), submitted("a", 400, env=BULKY))
    await server.settle()
    before = server.peak_memory()

    async def size():
        async with server.open("GET", LIST) as response:
            return sum([len(piece) async for piece in response.content.iter_any()])

    assert min(await asyncio.gather(size(), size())) > 100e6
    assert server.peak_memory() - before < 30e6
