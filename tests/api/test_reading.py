"""The state routes: ids, pages, filters and errors."""

import pytest

from tests.support.builders import config, event, job, node, path, report


@pytest.fixture(autouse=True)
async def only_books(cluster):
    queues = [{"name": "a", "queues": [{"name": "x"}]}, {"name": "ab"}]
    await cluster.post(config(actions=[], queues=queues))


async def ids(cluster, route, **query):
    return [item["id"] for item in await cluster.items(route, **query)]


@pytest.mark.parametrize("id", ["a/b", "50%", "%2F", "{x} ?#&+", "nœud/../é", "why"])
async def test_any_id_can_be_addressed(cluster, id):
    await cluster.post(node(id, cpu=1), job(id, {"cpu": 1}), report(id, id, {"cpu": 1}))
    for kind in ("nodes", "jobs", "allocations"):
        assert (await cluster.get(path(kind, id)))["id"] == id
    assert await ids(cluster, "/v1/allocations", node=id) == [id]


async def test_a_list_that_changes_between_pages_skips_and_repeats_nothing(cluster):
    await cluster.post(*(node(f"n{n}") for n in (4, 1, 3, 2, 5)))
    first = await cluster.get("/v1/nodes", limit=2)
    await cluster.post(event("node.removed", "n1"), event("node.removed", "n2"), node("n0"))
    assert await ids(cluster, "/v1/nodes", limit=2, after=first["next"]) == ["n3", "n4", "n5"]
    assert await ids(cluster, "/v1/nodes", status="removed") == ["n1", "n2"]
    assert (await cluster.get("/v1/nodes", limit=4))["next"] is None


async def test_jobs_are_listed_by_submission_and_filtered(cluster):
    queues = {"Train-2": "a.x", "eval": "ab", "train-1": "a.x", "misc": "default"}
    await cluster.post(*(job(id, {"cpu": 1}, queue=queue) for id, queue in queues.items()))
    await cluster.post(job("hers", {"cpu": 1}), token=await cluster.issue("ana", "submitter"))
    await cluster.step(event("job.cancelled", "train-1"))
    everything = [*queues, "hers"]
    for query, expected in [
        ({}, everything),
        ({"order": "newest"}, everything[::-1]),
        ({"queue": "a"}, ["Train-2", "train-1"]),
        ({"queue": "a.x", "status": "cancelled,failed"}, ["train-1"]),
        ({"search": "TRAIN", "order": "newest"}, ["train-1", "Train-2"]),
        ({"owner": "ana"}, ["hers"]),
    ]:
        assert await ids(cluster, "/v1/jobs", limit=1, **query) == expected


async def test_allocations_are_filtered(cluster):
    await cluster.post(
        node("n1", cpu=8),
        node("n2", cpu=8),
        report("a", "n1", {"cpu": 1}, job="j1"),
        report("b", "n2", {"cpu": 1}, job="j1"),
        report("c", "n1", {"cpu": 1}),
        event("allocation.ended", "c", {"outcome": "failed"}),
    )
    for query, expected in [
        ({}, "abc"),
        ({"node": "n1"}, "ac"),
        ({"node": "n1", "active": True}, "a"),
        ({"node": "n9", "active": True}, ""),
        ({"active": False}, "c"),
        ({"status": "running"}, "ab"),
        ({"job": "j1", "node": "n2"}, "b"),
    ]:
        assert await ids(cluster, "/v1/allocations", limit=1, **query) == list(expected)


async def test_queues_parked_facts_and_the_config(cluster):
    await cluster.post(*(report(id, "unknown", {"cpu": 1}) for id in "zyx"))
    assert [fact["subject"] for fact in await cluster.items("/v1/parked", limit=2)] == list("zyx")
    names = [queue["name"] for queue in await cluster.items("/v1/queues", limit=3)]
    assert names == ["a", "a.x", "ab", "default"]
    assert (await cluster.get("/v1/queues/a.x"))["parent"] == "a"
    shown = await cluster.get("/v1/config")
    assert (shown["actions"], shown["node_timeout"]) == ([], 60)
    await cluster.post(config(**shown))
    assert await cluster.get("/v1/config") == shown


async def test_every_error_is_problem_json_that_names_its_cause(cluster):
    for method, route, status, cause in [
        ("GET", "/v1/nodes/ghost", 404, "ghost"),
        ("GET", "/v1/jobs/ghost", 404, "ghost"),
        ("GET", "/v1/jobs/ghost/why", 404, "ghost"),
        ("GET", "/v1/allocations/ghost", 404, "ghost"),
        ("GET", "/v1/queues/ghost", 404, "ghost"),
        ("GET", "/v1/allocations/n1/backup", 404, "%2F"),
        ("GET", "/v1/jobs/a%00b", 400, "control"),
        ("PUT", "/v1/events", 405, "POST"),
        ("GET", "/v1/jobs?staus=running", 400, "staus"),
        ("GET", "/v1/jobs?status=runing", 400, "runing"),
        ("GET", "/v1/jobs?queue=a&queue=b", 400, "twice"),
        ("GET", "/v1/nodes?limit=10001", 400, "10000"),
        ("GET", "/v1/nodes?limit=0", 400, "limit"),
        ("GET", "/v1/events?after=-1", 400, "after"),
        ("GET", f"/v1/events?after={2**64}", 400, "after"),
        ("GET", "/v1/allocations?active=maybe", 400, "active"),
    ]:
        answer = await cluster.request(method, route)
        assert answer.headers["Content-Type"] == "application/problem+json"
        assert (answer.status, cause in answer.json["detail"]) == (status, True), answer.json


async def test_archived_work_can_be_read_and_is_still_its_owners(cluster):
    ana, bo = await cluster.issue("ana", "submitter"), await cluster.issue("bo", "submitter")
    here = await cluster.issue("here", "agent", node="n1")
    there = await cluster.issue("there", "agent", node="n2")
    await cluster.step(config(retention="1m"), node("n1", cpu=1))
    await cluster.step(job("j1", {"cpu": 1}), token=ana)
    [task] = await ids(cluster, "/v1/allocations")
    end = event("allocation.ended", task, {"outcome": "succeeded", "exit_code": 0})
    await cluster.step(end, token=here)
    routes = ["/v1/jobs/j1", path("allocations", task), "/v1/allocations?job=j1"]
    before = [await cluster.get(route) for route in routes]

    await cluster.advance(3600)
    assert await ids(cluster, "/v1/jobs") == await ids(cluster, "/v1/allocations") == []
    assert [await cluster.get(route) for route in routes] == before
    assert [(await cluster.try_post(end, token=t)).status for t in (here, there)] == [200, 403]
    assert (await cluster.try_post(event("job.cancelled", "j1"), token=bo)).status == 403


async def test_the_open_routes_need_no_token_and_answer_head(cluster):
    for route in ("/healthz", "/readyz", "/openapi.json", "/"):
        for method in ("GET", "HEAD"):
            assert (await cluster.request(method, route, token="")).status == 200
