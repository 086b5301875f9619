"""Sessions, tokens that expire, and what a config makes of a submission."""

import asyncio
import sys

import pytest

from allotd.api.client import Client
from allotd.daemon.clients.login import service
from tests.support.agents import allotd, environment
from tests.support.builders import config, event, job, node


async def vouch(cluster, login, user, *groups):
    body = {"user": user, "groups": groups}
    return await cluster.request("POST", "/v1/sessions", token=login, json=body)


async def session_of(cluster, user, *groups):
    login = await cluster.issue(f"login{cluster.state.seq}", "login")
    return (await vouch(cluster, login, user, *groups)).json["token"]


@pytest.mark.parametrize("role", ["agent", "submitter", "admin", "bridge", "viewer"])
async def test_only_a_login_token_vouches(audited, role):
    assert (await vouch(audited, await audited.issue("t", role), "ada")).status == 403


async def test_a_login_token_does_nothing_else_and_its_sessions_end_with_it(audited):
    login = await audited.issue("door", "login")
    assert (await vouch(audited, login, "root")).status == 403
    assert (await audited.try_post(job("j", {}), token=login)).status == 403
    assert (await audited.request("GET", "/v1/jobs", token=login)).status == 403
    session = (await vouch(audited, login, "ada")).json["token"]
    await audited.restart()
    await audited.step(job("j", {}), token=session)
    await audited.request("DELETE", "/v1/tokens/door")
    await audited.issue("door", "login")
    assert (await audited.request("GET", "/v1/jobs", token=session)).status == 401


async def test_work_belongs_to_a_user_however_they_signed_in(audited):
    session, token = (
        await session_of(audited, "ada"),
        await audited.issue("t", "submitter", user="ada"),
    )
    await audited.step(job("a", {}), token=session)
    await audited.step(job("b", {}), event("job.cancelled", "a"), token=token)
    await audited.step(event("job.cancelled", "b"), token=session)
    other = await session_of(audited, "bo")
    assert (await audited.try_post(event("job.cancelled", "b"), token=other)).status == 403


async def test_an_admin_is_one_only_while_the_config_lists_them(audited):
    await audited.step(config(admins=["@ops"]), node("n1", cpu=1))
    session = await session_of(audited, "ada", "ops")
    await audited.step(event("node.cordoned", "n1"), config(), token=session)
    assert (await audited.try_post(event("node.uncordoned", "n1"), token=session)).status == 403


async def test_a_token_can_expire(audited):
    token = await audited.issue("t", "viewer", expires="1h")
    await audited.get("/v1/jobs", token=token)
    await audited.advance(3601)
    assert "expired at" in (await audited.request("GET", "/v1/jobs", token=token)).json["detail"]


@pytest.mark.skipif(sys.platform != "linux", reason="the login service runs only on Linux")
async def test_a_client_renews_its_session_unseen(audited, public, monkeypatch):
    monkeypatch.setattr(service, "_person", lambda *_: service.Person("ada", ()))
    monkeypatch.setenv("ALLOTD_SOCKET", str(public / "s"))
    async with Client(audited.url, await audited.issue("door", "login")) as own:
        answer = service.LoginService(own).answer
        server = await asyncio.start_unix_server(answer, public / "s")

        async def work():
            async with Client() as client:
                await client.submit("a", {"tasks": [{"resources": {}}]})
                audited.clock.advance(7200)
                await client.cancel("a")

        await asyncio.to_thread(asyncio.run, work())
        server.close()
    assert len(audited.state.users.sessions) == 2


async def test_the_service_refuses_a_token_that_others_can_read(cluster, tmp_path):
    (file := tmp_path / "token").write_text(await cluster.issue("t", "agent"))
    words = "login-service", "--socket", tmp_path / "s", "--url", cluster.url, "--token-file", file
    assert "others can read" in (await allotd(*words, env=environment()))[2]
    file.chmod(0o600)
    assert "role agent, not login" in (await allotd(*words, env=environment()))[2]


async def test_a_job_that_names_no_queue_goes_to_the_first_that_lists_its_user(audited):
    closed = {"name": "a", "submitters": ["bo"], "queues": [{"name": "x", "submitters": ["ada"]}]}
    listing = [{"name": name, "submitters": ["@g"]} for name in "bc"]
    await audited.step(config(queues=[closed, {"name": "all", "submitters": ["*"]}, *listing]))
    ada, cy = await session_of(audited, "ada", "g"), await session_of(audited, "cy")
    await audited.step(job("own", {}), job("named", {}, queue="default"), token=ada)
    await audited.step(job("none", {}), token=cy)
    queues = {each["id"]: each["queue"] for each in await audited.items("/v1/jobs")}
    assert queues == {"own": "b", "named": "default", "none": "default"}


async def test_default_memory_is_for_each_core_and_gpu_and_a_repeat_is_still_one(audited):
    memory = {"cpu": "2Gi", "gpu": "32Gi"}
    lab = {
        "name": "lab",
        "default_memory": memory,
        "queues": [{"name": "x", "submitters": ["ada"]}],
    }
    await audited.step(config(queues=[lab]))
    ada, asked = await session_of(audited, "ada"), job("j", {"cpu": 2, "gpu": 0.5}) | {"id": "1"}
    await audited.step(asked, job("own", {"cpu": 1, "memory": "1Gi"}), token=ada)
    sizes = [each["tasks"][0]["resources"]["memory"] for each in await audited.items("/v1/jobs")]
    assert sizes == [20 * 2**30, 2**30]
    await audited.step(config(queues=[lab | {"default_memory": None}]))
    assert (await audited.try_post(asked, token=ada)).json["results"][0]["outcome"] == "duplicate"
    assert (await audited.try_post(job("j", {"cpu": 3}) | {"id": "1"}, token=ada)).status == 409


async def test_user_max_waiting_counts_each_users_waiting_tasks(audited):
    lab = {"name": "lab", "user_max_waiting": 3, "queues": [{"name": "x"}]}
    await audited.step(config(queues=[lab]), node("n1", cpu=1))

    def work(name, count, user="ada"):
        return job(name, {"cpu": 1}, count, queue="lab.x", user=user)

    await audited.step(work("a", 3), work("b", 3, "bo"))
    answer = await audited.try_post(work("c", 1), work("d", 1))
    assert (answer.status, answer.json["index"]) == (422, 1)
    assert "4 tasks waiting in queue lab" in answer.json["detail"]
    await audited.step(event("job.cancelled", "a"))
    await audited.step(work("c", 3))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"half_life": 0}, "half_life"),
        ({"admins": ["*"]}, "not *"),
        ({"groups": {"g": ["@h"]}}, "no @"),
        ({"pools": [{"name": "a,b"}]}, "letters"),
        ({"pools": [{"name": "p", "queues": ["x"]}]}, "unknown queue"),
        ({"pools": [{"name": "p", "nodes": ["a"], "selector": {}}]}, "not both"),
        ({"queues": [{"name": "q", "budget": {"per": "year"}}]}, "gpu_hours"),
        ({"queues": [{"name": "q", "default_memory": {"cpu": 2000}}]}, "write a unit"),
        ({"oidc": {"issuer": "http://id.example", "client_id": "a", "user_claim": "b"}}, "https"),
    ],
)
async def test_a_config_that_is_wrong_is_refused_with_its_cause(cluster, keys, cause):
    answer = await cluster.try_post(config(**keys))
    assert (answer.status, cause in answer.json["detail"]) == (400, True)
