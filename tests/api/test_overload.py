"""Hostile input is refused in bounded memory, and hurts only its sender."""

import asyncio
import contextlib
import gzip
import json
import resource

import aiohttp
import psutil
import pytest
from yarl import URL

from allotd.api import app
from allotd.api.http import bodies, throttle
from allotd.daemon.server.writer import inbox
from allotd.events import limits
from tests.support.builders import job, node, report
from tests.support.waits import until

MIB = 2**20
ZIPPED = {"Content-Encoding": "gzip"}


@contextlib.asynccontextmanager
async def unfinished_post(remote, token, length, sent):
    """A request whose body stops after `sent`. Gives a task for its status."""
    url = URL(remote.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    head = f"POST /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
    writer.write(f"{head}Content-Length: {length}\r\n\r\n".encode() + sent)

    async def status():
        return int((await reader.readline()).split()[1])

    answer = asyncio.create_task(status())
    try:
        yield answer
    finally:
        answer.cancel()
        writer.transport.abort()


def filled(start, item, end, size=limits.BODY_BYTES):
    return start + item * ((size - len(start) - len(end)) // len(item)) + end


async def test_every_limit_is_refused_under_a_memory_cap(server):
    async def endless():
        for _ in range(64):
            yield b" " * MIB

    process = psutil.Process(server.process.pid)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 150 * MIB,) * 2)
    bomb = gzip.compress(b" " * 16 * MIB) * 64
    event = b'{"type":"node.registered","subject":"n1","data":{"capacity":'
    many_tasks = job("j1", {"cpu": 1}, count=limits.JOB_TASKS)
    many_tasks["data"]["tasks"] *= 4000
    for headers, body, status in [
        ({}, endless(), 413),
        (ZIPPED, bomb, 413),
        ({}, filled(b"[", b"0,", b"0]"), 413),
        ({}, filled(b"[", b"{},", b"{}]"), 413),
        ({"Content-Type": "application/x-ndjson"}, filled(b"", b"0\n", b""), 413),
        ({}, filled(b"", b"[", b""), 400),
        ({}, filled(event + b'{"cpu":', b"9", b"}}}"), 413),
        ({}, filled(event + b'{"cpu":', b"9", b"}}}", limits.EVENT_BYTES), 400),
        ({}, event + b'{"cpu":"1e999999999"}}}', 400),
        ({}, filled(event, b"[", b"", limits.EVENT_BYTES), 400),
        ({}, json.dumps(many_tasks), 400),
        ({}, json.dumps(node("n" * 200_000)), 400),
        ({}, json.dumps(node("n1", gpu=10**9)), 400),
        ({}, json.dumps(node("n1", **{f"r{n}": 1 for n in range(15_000)})), 400),
        ({"ce-type": "node.removed", "ce-subject": "n1"}, filled(b"[", b"0,", b"0]"), 413),
    ]:
        if isinstance(body, bytes) and not headers:
            headers, body = ZIPPED, gzip.compress(body, 1)
        answer = await server.request("POST", "/v1/events", headers=headers, data=body)
        assert answer.status == status, answer.body
    bombs = (server.request("POST", "/v1/events", headers=ZIPPED, data=bomb) for _ in range(40))
    assert {answer.status for answer in await asyncio.gather(*bombs)} <= {413, 429}
    assert (await server.post(node("n1")))["seq"] == 3


async def test_a_body_that_is_declared_too_large_is_refused_before_it_is_sent(cluster):
    async with unfinished_post(cluster, cluster.token, limits.BODY_BYTES + 1, b"") as status:
        assert await status == 413


async def test_a_slow_sender_is_cut_off(cluster, monkeypatch):
    async def trickle():
        for _ in range(1000):
            yield b" "
            await asyncio.sleep(0.01)

    monkeypatch.setattr(bodies, "GRACE_SECONDS", 0.1)
    async with unfinished_post(cluster, cluster.token, 100, b"[") as status:
        assert await status == 408
    assert (await cluster.request("POST", "/v1/events", data=trickle())).status == 408


async def test_a_sender_that_never_ends_its_headers_is_cut_off(cluster, monkeypatch):
    monkeypatch.setitem(app.SERVER_OPTIONS, "keepalive_timeout", 0.5)
    await cluster.restart()
    url = URL(cluster.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)

    def dropped():
        writer.write(b"x")
        return reader.at_eof() or reader.exception()

    with contextlib.closing(writer):
        writer.write(b"POST /v1/events HTTP/1.1\r\nHost: ")
        await until(dropped)


async def test_a_flooding_token_is_turned_away_and_others_are_served(cluster, monkeypatch):
    monkeypatch.setattr(bodies, "TOKEN_BYTES", 3 * MIB + MIB // 2)
    flooder = await cluster.issue("flooder", "agent")
    large = [node(f"n{n}", {"note": "x" * 100_000}) for n in range(20)]
    async with contextlib.AsyncExitStack() as stack:
        posts = [unfinished_post(cluster, flooder, 2 * MIB, b" " * MIB) for _ in range(5)]
        statuses = [await stack.enter_async_context(post) for post in posts]
        await until(lambda: sum(status.done() for status in statuses) >= 2)
        assert {status.result() for status in statuses if status.done()} == {429}
        refused = await cluster.try_post(*large, token=flooder)
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        await cluster.post(*large)

    async def forgiven():
        return (await cluster.try_post(*large, token=flooder)).status == 200

    await until(forgiven)


async def test_when_many_tokens_flood_a_small_request_still_gets_through(cluster, monkeypatch):
    async def in_two_parts():
        yield b"["
        await asyncio.sleep(0.01)
        yield json.dumps(node("n1")).encode() + b"]"

    monkeypatch.setattr(bodies, "TOTAL_BYTES", 0)
    async with unfinished_post(cluster, cluster.token, 2 * MIB, b" " * MIB) as status:
        assert await status == 429
    assert (await cluster.request("POST", "/v1/events", data=in_two_parts())).status == 200


async def test_a_flood_of_costly_reads_does_not_hold_up_heartbeats_or_other_callers(server):
    await server.post(*(node(f"n{n}", cpu=1, gpu=8) for n in range(1000)))
    flooder, agent = await server.issue("flooder", "viewer"), await server.issue("a", "agent")
    flood = [
        asyncio.create_task(server.request("GET", "/v1/nodes", token=flooder)) for _ in range(200)
    ]
    await asyncio.wait(flood, return_when=asyncio.FIRST_COMPLETED)
    await server.get("/v1/nodes/n1/assignments", token=agent)
    await server.post(node("new"), token=agent)
    await server.get("/v1/nodes/new")
    answered = sum(read.done() for read in flood)
    for read in flood:
        read.cancel()
    await asyncio.wait(flood)
    assert answered < 50


async def test_answers_that_are_not_read_pile_up_only_so_far_and_are_dropped(cluster, monkeypatch):
    monkeypatch.setattr(throttle, "UNSENT_BYTES", MIB)
    monkeypatch.setattr(throttle, "GRACE_SECONDS", 0.5)
    await cluster.post(*(node(f"n{n}", {"note": "x" * 200_000}) for n in range(75)))
    lazy = await cluster.issue("lazy", "viewer")
    async with cluster.open("GET", "/v1/nodes", token=lazy) as unread:
        held_back = asyncio.create_task(cluster.get("/v1/cluster", token=lazy))
        await cluster.get("/v1/cluster")
        assert not held_back.done()
        await held_back
        with pytest.raises(aiohttp.ClientError):
            await unread.read()


async def test_a_full_inbox_turns_away_only_the_token_that_filled_it(cluster, monkeypatch):
    flooder, other = await cluster.issue("flooder", "agent"), await cluster.issue("b", "agent")
    store, disk_is_free = cluster.writer.store, asyncio.Event()
    append = store.append

    async def slow_append(*arguments):
        await disk_is_free.wait()
        return await append(*arguments)

    monkeypatch.setattr(store, "append", slow_append)
    monkeypatch.setattr(inbox, "CALLER_BYTES", 20_000)
    async with asyncio.TaskGroup() as group:
        flood = []
        while not any(post.done() for post in flood):
            flood.append(group.create_task(cluster.try_post(node(f"n{len(flood)}"), token=flooder)))
            await cluster.get("/v1/nodes/n0/assignments", token=flooder)
        group.create_task(cluster.post(node("other"), token=other))
        await cluster.get("/v1/cluster")
        disk_is_free.set()
    refused = [post.result() for post in flood if post.result().status != 200]
    assert {(each.status, each.headers["Retry-After"]) for each in refused} == {(429, "1")}
    assert len(await cluster.items("/v1/nodes")) == len(flood) - len(refused) + 1


async def test_parked_facts_are_limited_for_each_token(cluster, monkeypatch):
    monkeypatch.setattr(limits, "PARKED_PER_TOKEN", 3)
    token = await cluster.issue("bridge", "agent")
    early = [report(f"a{n}", "n1", {"cpu": 1}) for n in range(5)]
    await cluster.post(*early[:3], token=token)
    refused = await cluster.try_post(early[3], token=token)
    assert (refused.status, "parked" in refused.json["detail"]) == (429, True)
    await cluster.post(early[4])
    await cluster.post(node("n1", cpu=8), token=token)
    await cluster.post(early[3], report("next", "n2", {}), token=token)
