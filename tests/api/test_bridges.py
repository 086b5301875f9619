"""What a bridge's token may post, and the changes that it reads."""

import asyncio
import json

from allotd.api.queries import bridges
from tests.support.builders import bridged, config, event, job, node, pods, report

CPU = {"cpu": 1}
CHANGES = "/v1/bridges/k/changes"


def pod_report(id, node, cluster="k", **data):
    return report(id, node, CPU, pod={"cluster": cluster}, **data)


async def test_a_bridge_speaks_only_for_its_own_cluster(cluster):
    token = await cluster.issue("east", "bridge", cluster="k")
    await cluster.step(node("metal", cpu=1), job("batch", CPU), bridged("theirs", "west", cpu=9))
    await cluster.step(pods("far", CPU, cluster="west"), pod_report("pod:far", "theirs", "west"))
    await cluster.step(bridged("held", cpu=0), event("node.drained", "held"))
    own = bridged("a", cpu=9), event("node.cordoned", "a", {"reason": "in Kubernetes: cordoned"})
    await cluster.post(*own, pods("p", CPU), pod_report("pod:p", "a", job="p"), token=token)
    await cluster.post(event("node.uncordoned", "a"), token=token)
    [task] = cluster.state.attempts["batch"]
    end = {"outcome": "stopped"}
    for forbidden in (
        *(bridged(name, cpu=1) for name in ("metal", "theirs")),
        *(node("new", cpu=1), bridged("new", "west", cpu=1)),
        *(event(type, "metal") for type in ("node.removed", "node.cordoned", "node.uncordoned")),
        *(event("node.uncordoned", "held"), event("node.drained", "a"), config()),
        *(job("j", CPU), pods("q", CPU, cluster="west"), event("job.cancelled", "p")),
        *(event("job.withdrawn", id, {"message": "no"}) for id in ("batch", "far")),
        *(event("allocation.ended", id, end) for id in (task, "pod:far", "unknown")),
        *(pod_report("pod:x", "metal"), pod_report("pod:x", "a", "west"), pod_report("x", "a")),
        *(pod_report(task, "a"), pod_report("pod:far", "a"), pod_report("pod:x", "a", job="batch")),
    ):
        assert (await cluster.try_post(forbidden, token=token)).status == 403, forbidden
    assert (await cluster.request("GET", "/v1/bridges/west/changes", token=token)).status == 403


async def test_no_other_role_speaks_for_a_cluster(cluster):
    agent, submitter = await cluster.issue("a", "agent"), await cluster.issue("s", "submitter")
    tries = (bridged("n", cpu=1), agent), (pod_report("x", "n"), agent), (pods("p", CPU), submitter)
    for forbidden, token in tries:
        assert (await cluster.try_post(forbidden, token=token)).status == 403


async def test_only_changes_are_sent_and_a_lost_answer_is_sent_again(cluster, monkeypatch):
    monkeypatch.setattr(bridges, "_IDS_AT_ONCE", 2)
    await cluster.step(*(bridged(name, cpu=1) for name in "abc"), node("metal", cpu=1))
    first = await cluster.get(CHANGES)
    rest = await cluster.get(CHANGES, cursor=first["cursor"])
    assert (first["reset"], first["more"], "more" in rest) == (True, True, False)
    assert [each.get("taken") for each in first["nodes"] + rest["nodes"]] == [None] * 3 + [True]

    news = asyncio.create_task(cluster.get("/v1/bridges/k/news", wait=30))
    await cluster.step(job("batch", CPU))
    assert not news.done()
    await cluster.step(pods("p", CPU), event("node.removed", "c"))
    assert await news == {"news": True}
    found = await cluster.get(CHANGES, cursor=rest["cursor"])
    assert ([each["uid"] for each in found["pods"]], found["gone_nodes"]) == (["p-0"], ["c"])
    assert "nodes" not in found
    assert await cluster.get(CHANGES, cursor=rest["cursor"]) == found | {"more": True}
    assert (await cluster.get(CHANGES, cursor="from before a restart"))["reset"]


async def test_more_nodes_are_no_help_to_a_job_that_a_quota_stops(cluster):
    await cluster.step(config(queues=[{"name": "small", "max": CPU}]), bridged("a", cpu=1))
    await cluster.step(pods("large", {"cpu": 2}), pods("both", {"cpu": 2}, queue="small"))
    body = {"jobs": ["large", "both", "unknown"]}
    waits = json.loads((await cluster.request("POST", "/v1/bridges/k/waits", json=body)).body)
    assert {id: wait["needs_nodes"] for id, wait in waits.items()} == {"large": True, "both": False}
