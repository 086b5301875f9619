"""Work belongs to a token's user, so a token can be rotated, and its name given to another."""

import pytest

from allotd.api.auth.callers import digest
from tests.support.agents import allotd, environment
from tests.support.builders import config, event, job, node, path

CPU = {"cpu": 1}
JOB_TOKEN = "allotd_of_a_task"


async def revoke(cluster, name):
    return (await cluster.request("DELETE", path("tokens", name))).json


async def upload(cluster, token):
    answer = await cluster.request("POST", "/v1/attachments", token=token, data=b"SECRET=1")
    return answer.json["digest"]


def submitted(name, **task):
    return event("job.submitted", name, {"tasks": [{"resources": CPU, **task}]})


@pytest.fixture
async def stored(audited):
    """The digest of the `environment` of ada's job `j`, which runs and has a job token."""
    token = await audited.issue("laptop", "submitter", user="ada")
    stored = await upload(audited, token)
    await audited.step(node("n", cpu=4))
    await audited.step(
        submitted("j", token=True, env={"A": "hush"}, environment=stored), token=token
    )
    (task,) = audited.state.allocations
    await audited.step(event("allocation.token_issued", task, {"sha256": digest(JOB_TOKEN)}))
    return stored


async def rights(cluster, token, stored):
    """What the token may do with `j`."""
    (task,) = cluster.state.attempts["j"]

    async def allowed(route):
        return (await cluster.request("GET", route, token=token)).status == 200

    async def shows_env(route):
        return b"hush" in (await cluster.request("GET", route, token=token)).body

    async def takes(posted):
        return (await cluster.try_post(posted, token=token)).status == 200

    return {
        await allowed(path("attachments", stored)),
        await allowed(path("allocations", task, "stream")),
        await shows_env(path("jobs", "j")),
        await shows_env("/v1/events"),
        await shows_env(path("history", "j")),
        await takes(event("job.updated", "j", {"held": False})),
        await takes(submitted(f"again{cluster.state.seq}", environment=stored)),
    }


async def test_rotation_harms_nothing(audited, stored):
    new = await audited.issue("desk", "submitter", user="ada")
    assert (await revoke(audited, "laptop"))["running"] == 0
    assert await rights(audited, new, stored) == await rights(audited, JOB_TOKEN, stored) == {True}


@pytest.mark.parametrize(("name", "user"), [("laptop", "bob"), ("laptop", None), ("ada", None)])
async def test_a_name_gives_nothing_of_another_users(audited, stored, name, user):
    await revoke(audited, "laptop")
    assert await rights(audited, await audited.issue(name, "submitter", user=user), stored) == {
        False
    }


async def test_a_job_token_stays_its_users_when_another_gets_the_old_name(audited, stored):
    await audited.issue("desk", "submitter", user="ada")
    await revoke(audited, "laptop")
    await audited.issue("laptop", "admin", user="bob")
    await audited.step(config(queues=[{"name": "bobs", "submitters": ["laptop"]}]))
    await audited.step(job("child", CPU), token=JOB_TOKEN)
    child = audited.state.jobs["child"]
    assert (child.user, child.by_admin) == ("ada", False)
    assert [each["id"] for each in await audited.items("/v1/jobs", user="ada")] == ["j", "child"]
    assert (await audited.try_post(job("x", CPU, queue="bobs"), token=JOB_TOKEN)).status == 403


async def test_revoking_a_last_token_ends_job_tokens_for_good_and_says_what_runs(audited, stored):
    code, out, errors = await allotd("token", "revoke", "laptop", env=environment(audited))
    assert (code, "1 running (j), and 0 waiting" in out + errors) == (0, True)
    new = await audited.issue("desk", "submitter", user="ada")
    assert (await audited.request("GET", "/v1/whoami", token=JOB_TOKEN)).status == 401
    assert await rights(audited, new, stored) == {True}


async def test_an_archived_job_stays_its_users(audited):
    old = await audited.issue("laptop", "submitter", user="ada")
    await audited.step(config(retention=1))
    await audited.step(submitted("j", env={"A": "hush"}), event("job.cancelled", "j"), token=old)
    await audited.advance(3600)
    assert "j" not in audited.state.jobs
    await revoke(audited, "laptop")
    for name, user in ("desk", "ada"), ("laptop", "bob"):
        token = await audited.issue(name, "submitter", user=user)
        shown = await audited.get(path("jobs", "j"), token=token)
        cancel = await audited.try_post(event("job.cancelled", "j"), token=token)
        assert ("hush" in str(shown), cancel.status != 403) == (user == "ada",) * 2


async def test_rules_see_a_users_tasks_under_any_of_their_tokens(audited):
    apart = {"labels": {"app": "db"}, "apart": [{"match": [{"label": "app", "values": ["db"]}]}]}
    await audited.step(node("n", cpu=4))
    for name, user in ("a", "ada"), ("b", "ada"), ("c", "bob"):
        token = await audited.issue(name, "submitter", user=user)
        await audited.step(submitted(name, **apart), token=token)
    assert sorted(each.job for each in audited.state.allocations.values()) == ["a", "c"]


@pytest.mark.parametrize(("place", "is_let_in"), [("laptop", True), ("shared", False)])
async def test_an_admins_job_token_enters_a_private_node_only_from_there(cluster, place, is_let_in):
    def on(name, where):
        tasks = [{"resources": {"cpu": 1}, "nodes": [where], "token": True}]
        return event("job.submitted", name, {"tasks": tasks})

    await cluster.step(node("laptop", {"agent.user": "ada"}, cpu=2), node("shared", cpu=1))
    await cluster.step(on("target", "laptop"), on("caller", place))
    [target], [caller] = cluster.state.attempts["target"], cluster.state.attempts["caller"]
    await cluster.step(event("allocation.token_issued", caller, {"sha256": digest("secret")}))
    answer = await cluster.request("GET", path("allocations", target, "stream"), token="secret")
    assert (answer.status != 403, answer.status != 401) == (is_let_in, True)
