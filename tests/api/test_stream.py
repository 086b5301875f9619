"""Reading the log: pages and the stream."""

import asyncio
import json

import aiohttp
import pytest

from allotd.api.routes import events as routes
from tests.support.builders import event, node
from tests.support.waits import until

STREAM = "/v1/events/stream"


async def receive(response):
    """The next record of a stream, or None at its end."""
    while block := await response.content.readuntil(b"\n\n"):
        if not block.startswith(b":"):
            fields = dict(line.split(": ", 1) for line in block.decode().strip().split("\n"))
            record = json.loads(fields["data"])
            assert int(fields["id"]) == record["seq"]
            return record
    return None


async def test_pages_of_events_have_no_gap_and_end_with_a_null(cluster):
    head = (await cluster.post(*(node(f"n{n % 3}", cpu=n) for n in range(599))))["seq"]
    for limit in (7, 256, head):
        records = await cluster.items("/v1/events", limit=limit)
        assert [record["seq"] for record in records] == list(range(1, head + 1))
    assert (await cluster.get("/v1/events", limit=head))["next"] is None
    found = await cluster.items("/v1/events", subject="n1", source="admin", limit=50)
    assert [record["data"]["capacity"]["cpu"] for record in found] == list(range(1, 599, 3))


async def test_a_stream_starts_from_now_and_filters(cluster):
    await cluster.post(node("old"))
    async with cluster.open("GET", STREAM, params={"type": "node.registered"}) as stream:
        assert stream.content_type == "text/event-stream"
        await cluster.post(event("node.removed", "old"), node("new"))
        assert (await receive(stream))["subject"] == "new"


async def test_a_resumed_stream_misses_and_repeats_nothing(cluster):
    first = (await cluster.post(*(node(f"a{n}") for n in range(600))))["results"][0]["seq"]
    resume = {"headers": {"Last-Event-ID": str(first)}, "params": {"after": 0}}
    async with cluster.open("GET", STREAM, **resume) as stream:
        last = (await cluster.post(node("b")))["seq"]
        seen = [(await receive(stream))["seq"] for _ in range(last - first)]
    assert seen == list(range(first + 1, last + 1))


async def test_a_bad_last_event_id_is_refused(cluster):
    answer = await cluster.request("GET", STREAM, headers={"Last-Event-ID": "soon"})
    assert (answer.status, "Last-Event-ID" in answer.json["detail"]) == (400, True)


async def test_revoking_a_token_ends_its_stream(cluster):
    token = await cluster.issue("watcher", "viewer")
    async with cluster.open("GET", STREAM, token=token) as stream:
        await cluster.request("DELETE", "/v1/tokens/watcher")
        await cluster.post(node("secret"))
        assert await receive(stream) is None


async def test_a_quiet_stream_is_kept_alive(cluster, monkeypatch):
    monkeypatch.setattr(routes, "KEEPALIVE_SECONDS", 0.01)
    async with cluster.open("GET", STREAM) as stream:
        await stream.content.readuntil(b": keep-alive\n\n")


async def test_a_stalled_reader_is_dropped_and_others_go_on(cluster, monkeypatch):
    monkeypatch.setattr(routes, "STALL_SECONDS", 0.2)
    large = [node(f"n{n}", {"note": "x" * 200_000}) for n in range(80)]
    async with cluster.open("GET", STREAM) as stalled:
        connections = {task for task in asyncio.all_tasks() if "_handle_request" in repr(task)}
        await cluster.post(*large)
        await until(lambda: connections and all(task.done() for task in connections))
        with pytest.raises(aiohttp.ClientError):
            await stalled.read()
    async with cluster.open("GET", STREAM) as stream:
        await cluster.post(node("after"))
        assert (await receive(stream))["subject"] == "after"


async def test_newest_first_finds_both_common_and_rare_matches(cluster):
    subjects = ["rare", *["common"] * 700, *["other"] * 1500, "rare", "common"]
    await cluster.post(*(event("node.removed", subject) for subject in subjects))
    for only in ({}, {"subject": "rare"}, {"subject": "common"}, {"subject": "none"}):
        newest = await cluster.items("/v1/events", order="newest", limit=300, **only)
        assert newest[::-1] == await cluster.items("/v1/events", **only)


async def test_every_sends_only_the_newest_record(cluster):
    async with cluster.open("GET", STREAM, params={"every": "10ms"}) as stream:
        await cluster.post(*(event("node.removed", f"n{n}") for n in range(10)))
        assert (await receive(stream))["subject"] == "n9"
    answer = await cluster.request("GET", STREAM, params={"every": "1s", "subject": "n1"})
    assert answer.status == 400
