"""A request is judged by its own token, at its place in the log."""

import asyncio

import msgspec
import pytest

from allotd.events.envelope import decode_events
from tests.support.builders import event, job, node, path, report
from tests.support.waits import until


async def revoke(cluster, name):
    assert (await cluster.request("DELETE", path("tokens", name))).status == 200


async def half_sent(cluster, route, token, value, meanwhile):
    """The answer to a post whose body is finished only after `meanwhile` has run."""
    body, begun, go_on = msgspec.json.encode(value), asyncio.Event(), asyncio.Event()

    async def pieces():
        yield body[:5]
        begun.set()
        await go_on.wait()
        yield body[5:]

    sending = asyncio.create_task(cluster.request("POST", route, token=token, data=pieces()))
    await begun.wait()
    await cluster.get("/v1/cluster")
    await meanwhile()
    go_on.set()
    return await sending


@pytest.mark.parametrize("reissued_as", [None, "submitter", "admin"])
async def test_an_upload_dies_with_its_token(cluster, reissued_as):
    token = await cluster.issue("ana", "submitter", user="ana")

    async def meanwhile():
        await revoke(cluster, "ana")
        if reissued_as:
            await cluster.issue("ana", reissued_as)

    answer = await half_sent(cluster, "/v1/events", token, job("j", {"cpu": 1}), meanwhile)
    assert answer.status == 401
    assert not cluster.state.jobs


async def test_a_revoked_admin_issues_no_token(cluster):
    token = await cluster.issue("old", "admin")
    wanted = {"name": "heir", "role": "admin"}
    answer = await half_sent(cluster, "/v1/tokens", token, wanted, lambda: revoke(cluster, "old"))
    assert answer.status == 401
    assert "heir" not in cluster.state.tokens


async def in_one_commit(cluster, monkeypatch, *requests):
    """The answers to requests that reach the writer in this order, while it waits for its disk."""
    store, submit, arrived = cluster.writer.store, cluster.writer.submit, []
    append, disk = store.append, asyncio.Event()

    async def slow_append(entries):
        arrived.append("disk")
        await disk.wait()
        await append(entries)

    def noted_submit(*arguments):
        arrived.append("request")
        return submit(*arguments)

    await cluster.settle()
    monkeypatch.setattr(store, "append", slow_append)
    blocker = asyncio.create_task(cluster.post(node("blocker", cpu=0)))
    await until(lambda: arrived)
    monkeypatch.setattr(cluster.writer, "submit", noted_submit)
    tasks = []
    for request in requests:
        tasks.append(asyncio.create_task(request))
        await until(lambda: arrived.count("request") == len(tasks))
    disk.set()
    await blocker
    return [answer.status for answer in await asyncio.gather(*tasks)]


async def test_a_revocation_binds_what_follows_it_in_its_own_commit(cluster, monkeypatch):
    token = await cluster.issue("ana", "submitter")
    statuses = await in_one_commit(
        cluster,
        monkeypatch,
        cluster.try_post(job("before", {"cpu": 1}), token=token),
        cluster.request("DELETE", path("tokens", "ana")),
        cluster.try_post(job("after", {"cpu": 1}), token=token),
    )
    assert statuses == [200, 200, 401]
    assert {id: each.by_admin for id, each in cluster.state.jobs.items()} == {"before": False}


async def test_an_agent_loses_its_say_when_its_allocation_moves_ahead_of_it(cluster, monkeypatch):
    token = await cluster.issue("n1", "agent", node="n1")
    await cluster.step(node("n1", cpu=4), node("n2", cpu=4), report("a", "n1", {"cpu": 1}, job="j"))
    statuses = await in_one_commit(
        cluster,
        monkeypatch,
        cluster.try_post(report("a", "n2", {"cpu": 1})),
        cluster.try_post(event("allocation.ended", "a", {"outcome": "failed"}), token=token),
    )
    assert statuses == [200, 403]
    assert cluster.state.allocations["a"].active


async def test_a_job_without_a_token_is_no_admins(cluster):
    await cluster.writer.submit(decode_events(msgspec.json.encode(job("j", {"cpu": 1}))), "nobody")
    assert not cluster.state.jobs["j"].by_admin
