"""Every route against every role, and each role's rules for what it posts and sees."""

import json

import pytest

from allotd.api.routes import TABLE
from tests.api.test_stream import STREAM, receive
from tests.support.builders import config, event, job, node, path, report

ROLES = ("admin", "viewer", "submitter", "auditor", "agent", "bridge", "login")
READERS = {"admin", "viewer", "submitter", "auditor"}

# Written out apart from the route table, so that a wrong role there fails here.
# A route that is not named is one that reads state.
MAY = {
    "GET /v1/nodes/{id}/assignments": {"admin", "agent", "auditor"},
    "POST /v1/nodes/{id}/reads/{read}": {"admin", "agent"},
    "GET /v1/allocations/{id}/output": {"admin", "submitter", "auditor"},
    "POST /v1/nodes/{id}/tails": {"admin", "agent"},
    "GET /v1/nodes/{id}/streams/{stream}": {"admin", "agent"},
    "GET /v1/allocations/{id}/stream": {"admin", "submitter"},
    "POST /v1/attachments": {"admin", "submitter"},
    "GET /v1/attachments/{digest}": {"admin", "submitter", "agent"},
    "POST /v1/events": {"admin", "submitter", "agent", "bridge"},
    "GET /v1/bridges/{cluster}/changes": {"admin", "bridge"},
    "GET /v1/bridges/{cluster}/news": {"admin", "bridge"},
    "POST /v1/bridges/{cluster}/waits": {"admin", "bridge"},
    "POST /v1/bridges/{cluster}/admissions": {"admin", "bridge"},
    "GET /v1/bridges/{cluster}/queues": {"admin", "bridge"},
    "POST /v1/tokens": {"admin"},
    "POST /v1/clock/follow": {"admin"},
    "DELETE /v1/tokens/{name}": {"admin"},
    "GET /v1/tokens": {"admin", "auditor"},
    "GET /v1/export": {"admin", "auditor"},
    "GET /v1/whoami": set(ROLES),
    "GET /v1/clock": set(ROLES),
    "POST /v1/sessions": {"login"},
    "POST /v1/forecast": {"admin", "submitter"},
}
OPEN = {"GET /v1/sign-in", "POST /v1/sign-in"}


async def statuses(cluster, token, *events):
    return [(await cluster.try_post(one, token=token)).status for one in events]


async def test_every_route_against_every_role(cluster):
    tokens = {role: await cluster.issue(f"the-{role}", role) for role in ROLES}
    revoked = await cluster.issue("gone", "admin")
    await cluster.request("DELETE", "/v1/tokens/gone")
    for route in TABLE:
        name = f"{route.method} {route.path}"
        assert route.method == "GET" or name in MAY or name in OPEN

        async def status(token, route=route):
            # An unknown parameter stops every route just after its check of the role.
            url = route.path.replace("{", "").replace("}", "") + "?unheard_of=1"
            return (await cluster.request(route.method, url, token=token)).status

        if name in OPEN:
            assert await status("") == 400, name
            continue
        allowed = MAY.get(name, READERS)
        found = {role: await status(token) for role, token in tokens.items()}
        assert found == {role: 400 if role in allowed else 403 for role in ROLES}, name
        assert [await status(token) for token in ("", "wrong", revoked)] == [401] * 3, name


async def test_a_source_is_the_tokens_own_unless_it_is_an_admins(cluster):
    token = await cluster.issue("bridge", "agent")
    sources = ("bridge", "bridge/east", "bridges", "admin", "allotd")
    events = [{**node("n1"), "source": source} for source in sources]
    assert await statuses(cluster, token, *events) == [200, 200, 403, 403, 403]
    assert await statuses(cluster, None, *events) == [200, 200, 200, 200, 403]
    await cluster.post(node("n2"), token=token)
    [record] = await cluster.items("/v1/events", subject="n2")
    assert (record["source"], record["principal"]) == ("bridge", "bridge")


async def test_an_agent_posts_any_fact_and_no_command(cluster):
    token = await cluster.issue("bridge", "agent")
    facts = node("n1"), report("a", "n1", {"cpu": 1}, job="j1"), event("node.removed", "n2")
    assert await statuses(cluster, token, *facts) == [200] * 3
    commands = job("j1", {"cpu": 1}), event("node.cordoned", "n1"), config()
    assert await statuses(cluster, token, *commands) == [403] * 3


async def test_a_submitter_changes_only_its_own_jobs(cluster):
    ana, bo = await cluster.issue("ana", "submitter"), await cluster.issue("bo", "submitter")
    await cluster.post(config(actions=[]), node("n1", cpu=1), report("foreign", "n1", {}))
    await cluster.post(
        job("j1", {"cpu": 1}), event("job.updated", "j1", {"priority": 1}), token=ana
    )
    await cluster.post(report("task", "n1", {"cpu": 1}, job="j1"))
    changes = (
        event("job.updated", "j1", {"priority": 2}),
        event("allocation.stop_requested", "task"),
        event("job.cancelled", "j1"),
    )
    assert await statuses(cluster, bo, *changes) == [403] * 3
    assert (await cluster.try_post(job("j1", {"cpu": 1}), changes[2], token=bo)).status in (
        403,
        409,
    )
    assert await statuses(cluster, ana, *changes) == [200] * 3
    others = (
        node("n2"),
        event("node.cordoned", "n1"),
        config(),
        event("allocation.stop_requested", "foreign"),
        event("job.cancelled", "ghost"),
    )
    assert await statuses(cluster, ana, *others) == [403, 403, 403, 403, 422]


async def test_a_bound_agent_speaks_only_for_its_node(cluster):
    token = await cluster.issue("agent-1", "agent", node="n1")
    await cluster.post(
        config(actions=[]),
        node("n2", cpu=8),
        report("here", "n1", {"cpu": 1}, job="j1"),
        report("there", "n2", {"cpu": 1}, job="j1"),
        report("n1/named-like-its-own", "n2", {"cpu": 1}, job="j1"),
        report("foreign", "n1", {"cpu": 1}),
    )
    ended = {"outcome": "succeeded"}
    allowed = (
        node("n1", cpu=8),
        event("allocation.status", "n1/not-reported-yet", {"status": "running"}),
        report("n1/backup", "n1", {"cpu": 1}),
        report("here", "n1", {"cpu": 2}),
        report("here", "n1", {"cpu": 2}, job="j1"),
        event("allocation.ended", "here", ended),
    )
    refused = (
        node("n2"),
        event("node.removed", "n10"),
        event("node.cordoned", "n1"),
        report("n1/backup", "n2", {"cpu": 1}),
        report("n1/backup", "n1", {"cpu": 1}, job="j1"),
        report("here", "n1", {"cpu": 1}, job="j2"),
        report("here", "n1", {"cpu": 1}, task="another"),
        report("there", "n1", {"cpu": 1}),
        report("n10/backup", "n1", {"cpu": 1}),
        event("allocation.ended", "there", ended),
        event("allocation.ended", "n1/named-like-its-own", ended),
        event("allocation.ended", "foreign", ended),
        event("allocation.ended", "unknown", ended),
    )
    assert await statuses(cluster, token, *allowed) == [200] * len(allowed)
    assert await statuses(cluster, token, *refused) == [403] * len(refused)
    assert (await cluster.try_post(allowed[0], refused[0], token=token)).json["index"] == 1


async def test_a_fact_from_a_bound_agent_is_a_heartbeat(cluster, monkeypatch):
    heard = []
    monkeypatch.setattr(cluster.writer, "heartbeat", heard.append)
    await cluster.post(node("n1"), token=await cluster.issue("bridge", "agent"))
    await cluster.post(node("n2"), token=await cluster.issue("bound", "agent", node="n2"))
    assert heard == ["n2"]


@pytest.mark.parametrize("key", ['"env"', '"\\u0065nv"'])
async def test_env_is_shown_only_to_admins_auditors_and_the_owner(cluster, key):
    roles = {"ana": "submitter", "bo": "submitter", "eye": "viewer", "law": "auditor"}
    tokens = {name: await cluster.issue(name, role) for name, role in roles.items()}
    task = {"resources": {"cpu": "500m"}, "command": ["env"], "env": {"KEY": "hunter2"}}
    head, _, tail = json.dumps(event("job.submitted", "j1", {"tasks": [task]})).rpartition('"env"')
    await cluster.request("POST", "/v1/events", token=tokens["ana"], data=head + key + tail)

    for name, token in {**tokens, "admin": cluster.token}.items():
        only = {"type": "job.submitted", "after": 0}
        async with cluster.open("GET", STREAM, token=token, params=only) as stream:
            specs = [
                (await receive(stream))["data"],
                (await cluster.items("/v1/events", token=token, **only))[0]["data"],
                (await cluster.items("/v1/jobs", token=token))[0],
                await cluster.get(path("jobs", "j1"), token=token),
            ]
        assert [spec["tasks"][0]["command"] for spec in specs] == [["env"]] * 4
        assert ["hunter2" in str(spec) for spec in specs] == [name in ("ana", "law", "admin")] * 4


async def test_tokens_are_listed_checked_and_revoked(cluster):
    secret = await cluster.issue("ana", "submitter", user="ana")
    me = {"name": "ana", "role": "submitter", "node": None, "user": "ana", "identity": "user/ana"}
    assert await cluster.get("/v1/whoami", token=secret) == me
    assert [token["name"] for token in await cluster.items("/v1/tokens", limit=1)] == [
        "admin",
        "ana",
    ]
    for body, status, cause in [
        ({"name": "ana", "role": "viewer"}, 409, "ana"),
        ({"name": "a/b", "role": "viewer"}, 400, "/"),
        ({"name": "allotd", "role": "viewer"}, 400, "allotd"),
        ({"name": "x", "role": "king"}, 400, "role"),
        ({"name": "x", "role": "viewer", "node": "n1"}, 400, "node"),
        ({"name": "x", "role": "submitter", "user": "-rf"}, 400, "user"),
        ({"name": "x", "role": "viewer", "expires": "soon"}, 400, "expires"),
    ]:
        answer = await cluster.request("POST", "/v1/tokens", json=body)
        assert (answer.status, cause in answer.json["detail"]) == (status, True)
    for status in (200, 404):
        assert (await cluster.request("DELETE", "/v1/tokens/ana")).status == status
    assert await cluster.issue("ana", "viewer") != secret
    assert (await cluster.request("GET", "/v1/whoami", token=secret)).status == 401
