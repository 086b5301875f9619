import asyncio
import contextlib
import json
import socket
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from allotd.api.client import Client, Unreachable
from allotd.api.client.credentials import parse_urls
from allotd.events.commands import JobCancelled
from allotd.events.config import Config
from allotd.events.envelope import Event
from allotd.events.errors import Conflict, Invalid, NotFound, Unauthenticated, Unprocessable
from allotd.projections.views import WhyView
from tests.support.builders import node
from tests.support.certificates import self_signed
from tests.support.cluster import Cluster

SPEC = {"tasks": [{"resources": {"cpu": 1}}]}


@contextlib.asynccontextmanager
async def fake(handler):
    async with RawTestServer(handler, host="127.0.0.1") as server:
        yield str(server.make_url(""))


def forgetful(cluster):
    """Passes a request on, and drops the connection in place of the answer."""

    async def handle(request):
        await cluster.request(request.method, request.raw_path, data=await request.read())
        request.transport.abort()
        return web.Response()

    return fake(handle)


@pytest.fixture
def closed():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unheard.getsockname()[1]}"


@pytest.fixture
def hanging():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        yield f"127.0.0.1:{deaf.getsockname()[1]}"


def test_it_loads_neither_numpy_nor_the_server():
    script = "import sys, allotd.api.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "aiohttp.web", "allotd.api.app", "allotd.projections.state.cluster"} & set(
        loaded
    )


async def test_any_id_is_read_back_and_lists_are_whole(cluster, monkeypatch):
    monkeypatch.setattr("allotd.api.client.client._PAGE_ITEMS", 2)
    names = sorted(["a/b", "50%", "a b+c", "?x=1#y", "ü", "%2F", "a&b=c"])
    await cluster.post(*(node(name, cpu=1) for name in names))
    async with Client(cluster.url, cluster.token) as client:
        assert [each.id async for each in client.nodes()] == names
        assert [(await client.node(name)).id for name in names] == names
        assert [each.subject async for each in client.events(subject="a b+c")] == ["a b+c"]


async def test_refusals_keep_their_kind_and_their_index(cluster):
    async with Client(cluster.url, cluster.token) as client:
        await client.submit("j", SPEC)
        with pytest.raises(Conflict):
            await client.submit("j", SPEC)
        with pytest.raises(NotFound):
            await client.job("k")
        with pytest.raises(Unprocessable) as refused:
            await client.post([Event("j", JobCancelled()), Event("k", JobCancelled())])
        assert refused.value.index == 1
    async with Client(cluster.url, "wrong") as client:
        with pytest.raises(Unauthenticated):
            await client.cluster()


async def test_it_moves_on_from_daemons_that_fail_and_logs_nothing_twice(
    cluster, closed, hanging, monkeypatch
):
    async with forgetful(cluster) as lossy:
        monkeypatch.setenv("ALLOTD_URL", f"{closed}, {hanging},{lossy},{cluster.url}/")
        async with Client(token=cluster.token, timeout=1) as client:
            assert (await client.submit("j", SPEC)).outcome == "duplicate"
            assert client.transport.url == cluster.url
    assert len(await cluster.items("/v1/events", type="job.submitted")) == 1


async def test_what_cannot_be_repeated_is_not(cluster, closed):
    async with forgetful(cluster) as lossy:
        async with Client([closed, cluster.url], cluster.token) as client:
            assert await client.issue_token("a", "viewer")
        async with Client([lossy, cluster.url], cluster.token) as client:
            with pytest.raises(Unreachable):
                await client.issue_token("b", "viewer")


@pytest.mark.parametrize("status", [429, 503])
async def test_it_waits_as_long_as_it_is_asked_to(status):
    arrivals = []

    async def busy_once(_):
        arrivals.append(asyncio.get_running_loop().time())
        if len(arrivals) > 1:
            return web.Response(text="signed")
        return web.json_response({"detail": "busy"}, status=status, headers={"Retry-After": "1"})

    async with fake(busy_once) as url, Client(url, "token") as client:
        assert await client.checkpoint() == "signed"
    assert arrivals[1] - arrivals[0] >= 1


@pytest.mark.parametrize("status", [200, 404])
async def test_another_kind_of_server_is_named_as_such(status):
    async def page(_):
        return web.Response(status=status, text="<html>")

    async with fake(page) as url, Client(url, "token") as client:
        with pytest.raises(Unreachable, match="not allotd"):
            await client.cluster()


async def test_it_gives_up_in_the_end(closed):
    async with Client(closed, "token", patience=0.1) as client:
        with pytest.raises(Unreachable, match=closed):
            await client.cluster()


@pytest.mark.parametrize("urls", ["", " , ", "ftp://a", "http://", "a:b", "http://ann:pw@a"])
def test_a_bad_url_is_refused(urls):
    with pytest.raises(Invalid):
        parse_urls(urls)


async def test_a_certificate_is_trusted_only_by_its_authority(tmp_path):
    cert, key = self_signed(tmp_path)
    async with Cluster(tmp_path / "data", tls_cert=cert, tls_key=key) as cluster:
        async with Client(cluster.url, cluster.token, ca_file=cert) as client:
            assert (await client.cluster()).seq
        async with Client(cluster.url, cluster.token) as client:
            with pytest.raises(Unreachable, match="not trusted"):
                await client.cluster()


def test_what_a_later_daemon_adds_is_ignored():
    def read(kind, **answer):
        return Client("localhost:1", "token")._decode(json.dumps(answer).encode(), kind)

    assert read(WhyView, job="j", status="pending", reason="eclipse", message="").reason is None
    config = read(Config, actions=["allocate", "teleport"], queues=[{"name": "a", "colour": 1}])
    assert (config.actions, config.queues[0].name) == (("allocate",), "a")
