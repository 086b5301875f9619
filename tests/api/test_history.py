import pytest

from allotd.api.queries import history
from allotd.events.log import Entry, open_store
from allotd.events.record import encode_record
from tests.support.builders import config, event, node, path
from tests.support.cluster import Cluster
from tests.support.records import (
    archived,
    at,
    ended,
    logged,
    placed,
    registered,
    reported,
    submitted,
)

LOG = [
    at(0, "config.changed", "cluster", actions=[], retention="never"),
    registered(0, "n1", cpu=8),
    registered(0, "n2", cpu=8),
    at(0.5, "node.lost", "n2"),
    at(0.6, "node.returned", "n2"),
    submitted(1, "low", {"cpu": 8}, count=2, principal="ada"),
    at(1, "job.admitted", "low"),
    placed(1, "low", {"low/0": "n1", "low/1": "n2"}, cpu=8),
    at(1.1, "allocation.status", "low/0", status="running"),
    at(1.2, "allocation.status", "low/0", status="running", usage={"cpu": 7}),
    at(1.3, "node.updated", "n1", usage={"cpu": 7}),
    submitted(2, "high", {"cpu": 8}, priority=5),
    at(2, "allocation.preempted", "low/0", by="high", rule="priority"),
    at(3, "node.lost", "n2"),
    ended(2.5, "low/0", "stopped"),
    placed(3, "high", {"high/0": "n1"}, cpu=8),
    ended(4, "high/0"),
    at(4, "job.finished", "high", status="succeeded"),
    at(5, "node.drained", "n1", reason="new disks"),
    reported(6, "backup", "n1", cpu=1),
    reported(7, "backup", "n2", cpu=1),
    ended(8, "backup"),
    *archived(9, "high", "high/0"),
    at(10, "job.cancelled", "low", principal="ada"),
]


@pytest.fixture(params=["index", "scan"])
async def told(request, tmp_path, monkeypatch):
    if request.param == "scan":
        monkeypatch.setattr(history, "INDEXED_BYTES", 1200)
    store = await open_store(tmp_path / "data")
    await store.append([Entry.of(encode_record(record)) for record in logged(LOG)])
    await store.close()
    async with Cluster(tmp_path / "data") as cluster:

        async def told(id, **query):
            lines = await cluster.items(path("history", id), **query)
            return [
                f"{line['subject']} {line['text']}"
                + (f" +{line['late']:g}" if line["late"] else "")
                for line in lines
                if line["seq"] <= len(LOG)
            ]

        yield told


async def test_a_job(told):
    history_lines = [
        "low submitted by ada to queue default: 2 tasks of 8 cpu",
        "low admitted",
        "low placed: low/0 on n1; low/1 on n2",
        "low/0 running",
        "low/0 evicted for job high, which has a higher priority",
        "n2 lost: its heartbeats stopped",
        "low/0 stopped +1800",
        "low cancelled by ada",
    ]
    assert await told("low") == history_lines
    assert await told("low", limit=3) == history_lines


async def test_an_archived_job_with_its_victim(told):
    assert await told("high") == [
        "high submitted by admin to queue default: 1 task of 8 cpu, priority 5",
        "low/0 evicted for job high, which has a higher priority",
        "high placed: high/0 on n1",
        "high/0 succeeded",
        "high succeeded",
        "high archived",
    ]


async def test_allocations(told):
    assert await told("low/1") == [
        "low placed: low/1 on n2",
        "n2 lost: its heartbeats stopped",
        "low cancelled by ada",
    ]
    assert await told("high/0") == [
        "high placed: high/0 on n1",
        "high/0 succeeded",
        "high/0 archived",
    ]


async def test_a_node(told):
    assert await told("n1") == [
        "n1 registered: 8 cpu",
        "low placed: low/0 on n1",
        "low/0 evicted for job high, which has a higher priority",
        "low/0 stopped +1800",
        "high placed: high/0 on n1",
        "high/0 succeeded",
        "n1 drained by admin: new disks",
        "backup reported on n1: 1 cpu",
        "backup reported on n2: 1 cpu",
    ]


async def test_an_end_that_overtook_its_report_is_told(cluster):
    await cluster.step(
        node("n1", cpu=1),
        event("allocation.ended", "a", {"outcome": "failed", "exit_code": 3, "message": "no disk"}),
        event("allocation.reported", "a", {"node": "n1", "resources": {}, "job": "j"}),
    )
    assert [line["text"] for line in await cluster.items(path("history", "j"))] == [
        "failed with exit code 3: no disk",
        "reported on n1 for job j: nothing",
    ]


@pytest.mark.parametrize("is_archived", [False, True])
async def test_a_past_event_names_the_node_that_its_allocation_was_on(tmp_path, is_archived):
    last = {"status": "succeeded", "resources": {}, "node": "n3", "job": "j", "index": 0}
    log = [
        at(0, "config.changed", "cluster", actions=[], retention="never"),
        *(registered(0, name) for name in ("n1", "n2", "n3")),
        submitted(1, "j"),
        placed(1, "j", {"a": "n1"}, cpu=1),
        at(2, "allocation.status", "a", status="starting"),
        reported(3, "a", "n2", cpu=1),
        reported(5, "a", "n3", cpu=1),
        at(4, "allocation.status", "a", status="running"),
        ended(6, "a"),
        *[at(7, "allocation.archived", "a", **last)] * is_archived,
    ]
    store = await open_store(tmp_path / "data")
    await store.append([Entry.of(encode_record(record)) for record in logged(log)])
    await store.close()
    async with Cluster(tmp_path / "data") as cluster:
        for route in ("/v1/history", path("history", "a")):
            lines = [line for line in await cluster.items(route) if line["subject"] == "a"][:5]
            nodes = [[e["id"] for e in line["related"] if e["kind"] == "node"] for line in lines]
            assert nodes == [["n1"], ["n2"], ["n3"], ["n2"], ["n3"]]


async def test_env_is_shown_only_to_those_who_may_see_it(cluster):
    roles = {"ada": "submitter", "bob": "submitter", "eye": "viewer", "audit": "auditor"}
    tokens = {name: await cluster.issue(name, role) for name, role in roles.items()}
    task = {"resources": {"cpu": 1}, "env": {"KEY": "hunter2"}}
    await cluster.post(event("job.submitted", "j", {"tasks": [task]}), token=tokens["ada"])
    seen = {
        name: "hunter2" in str(await cluster.items(path("history", "j"), token=token))
        for name, token in tokens.items()
    }
    assert seen == {"ada": True, "bob": False, "eye": False, "audit": True}


async def test_unknown_and_shared_ids(cluster):
    await cluster.step(node("x", cpu=1), event("allocation.ended", "x", {"outcome": "failed"}))
    shared = await cluster.request("GET", path("history", "x"))
    assert (shared.status, "node or allocation" in shared.json["detail"]) == (409, True)
    (line,) = await cluster.items(path("history", "x"), kind="allocation")
    assert line["type"] == "allocation.ended"
    for id, query in (("y", {}), ("admin", {}), ("x", {"kind": "job"})):
        assert (await cluster.request("GET", path("history", id), params=query)).status == 404


async def test_the_whole_log_is_told_in_words(cluster):
    eye = await cluster.issue("eye", "viewer")
    secret = {"tasks": [{"resources": {"cpu": 1}, "env": {"KEY": "hunter2"}}]}
    await cluster.step(config(), node("n1", cpu=1), event("job.submitted", "j1", secret))
    query = {"order": "newest", "limit": 2, "stale": "1h"}
    assert "hunter2" in str(await cluster.items("/v1/history", **query))
    told = await cluster.items("/v1/history", token=eye, **query)
    records = await cluster.items("/v1/events", order="newest")
    assert [line["seq"] for line in told] == [record["seq"] for record in records]
    assert all(line["text"] != line["type"] for line in told)
    assert told[-3]["text"] == "token issued by admin, with the role viewer"
    assert "hunter2" not in str(told)
