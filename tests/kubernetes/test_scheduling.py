"""Pods are scheduled, on a real API server with the real Job and disruption controllers."""

import asyncio

import pytest

from tests.kubernetes.objects import (
    HOST,
    batch_job,
    foreign,
    gang,
    named,
    node,
    pod,
    required,
    using,
)
from tests.kubernetes.site import ENDS, logged, until_charged, until_holds
from tests.support.builders import config, event
from tests.support.builders import node as agents_node
from tests.support.waits import until

pytestmark = pytest.mark.usefixtures("bridge")


async def test_a_job_with_more_completions_than_its_gang_runs_them_all(
    kube, server, controllers, kubelets
):
    [template] = gang("train", 1, minimum=4, cpu=0.5)
    template["metadata"]["annotations"][ENDS] = "Succeeded"
    job = batch_job("train", 4, template)
    job["spec"]["completions"] = 6  # The last two can run only because four have succeeded.
    await kube.create(node("a", 1), node("b", 1), job)

    async def succeeded():
        return (await kube.get("train", "Job"))["status"].get("succeeded")

    async def statuses():
        return {job["status"] for job in await server.items("/v1/jobs")} - {"cancelled"}

    await until_holds(succeeded, 6)
    await until_holds(statuses, {"succeeded"})
    assert len((await logged(server, "job.placed"))[0]["data"]["allocations"]) == 4
    await until_charged(kube, server)
    assert "Scheduled" in {each["reason"] for each in await kube.all("Event")}


async def test_a_gang_is_bound_whole_or_not_at_all(kube, server):
    *first, last = gang("g", 3, cpu=2)
    await kube.create(node("a"), *first)
    await kube.until_waits("g-0", "WaitingForGang", "needs 3 pods at once, and has 2")
    await kube.create(last)
    assert "3 tasks placed together" in await kube.until_waits("g-0", "Unschedulable")
    assert await kube.bound() == {}
    assert (await server.get("/v1/jobs/default%2Fg-1/why"))["reason"] == "gang"
    await kube.create(node("b"))
    await kube.until_bound("g-0", "g-1", "g-2")
    names = [each["pod"] for each in await server.items("/v1/allocations")]
    assert sorted(names) == ["default/g-0", "default/g-1", "default/g-2"]


async def test_a_gang_takes_more_than_its_minimum_and_replaces_a_pod_alone(kube, server):
    pods = gang("g", 5, minimum=2)
    await kube.create(node("a", 3), *pods)
    await until_holds(lambda: count_bound(kube), 3)
    gone = min(await kube.bound())
    await kube.delete(gone)
    await until_holds(lambda: count_bound(kube), 3)
    await until_charged(kube, server)
    assert not await logged(server, "job.requeued")


async def count_bound(kube):
    return len(await kube.bound())


@pytest.mark.parametrize(
    ("api", "key"),
    [
        ("scheduling.volcano.sh/v1beta1", "scheduling.k8s.io/group-name"),
        ("scheduling.x-k8s.io/v1alpha1", "scheduling.x-k8s.io/pod-group"),
        ("scheduling.run.ai/v2alpha2", "pod-group-name"),
    ],
)
async def test_a_pod_group_gives_the_minimum(kube, api, key):
    name = "made-later"
    await kube.create(node("a", 3), *(pod(f"p{n}", 2, annotations={key: name}) for n in range(2)))
    await kube.until_waits("p0", "WaitingForGang", f"PodGroup {name} does not exist")
    await kube.define(api, "PodGroup")
    await kube.custom(api, "PodGroup", name, {"minMember": 2})
    await kube.until_waits("p0", "Unschedulable", "2 tasks placed together")
    await kube.create(node("b"))
    await kube.until_bound("p0", "p1")


async def test_a_queues_max_spans_pods_and_agents_jobs_and_so_does_usage(kube, server):
    task = {"resources": {"cpu": 2}, "tolerations": ["*"]}
    await server.post(config(queues=[{"name": "vision", "max": {"cpu": 5}}]))
    await kube.create(node("a", 64))
    await server.post(event("job.submitted", "batch", {"queue": "vision", "tasks": [task]}))
    await kube.create(pod("first", 2, namespace="vision"))
    await kube.until_bound("first")
    assert "only Kubernetes' pods" in (await server.get("/v1/jobs/batch/why"))["message"]
    await server.post(agents_node("metal", cpu=64))
    await server.settle()
    await kube.create(pod("second", 2, labels={"allotd/queue": "vision"}))
    await kube.until_waits("second", "QueueLimit", "max")
    assert {each["node"] for each in await server.items("/v1/allocations")} == {"a", "metal"}
    rows = (await server.get("/v1/usage", by="queue,user"))["items"]
    users = {(row["queue"], row["user"]) for row in rows}
    assert users == {("vision", "admin"), ("vision", "namespace:vision")}
    [allocation] = await server.items("/v1/allocations", job="batch")
    await server.post(event("allocation.ended", allocation["id"], {"outcome": "succeeded"}))
    await kube.until_bound("second")


async def test_work_on_agents_nodes_counts_towards_a_queues_fair_share(kube, server):
    queues = [{"name": "vision"}, {"name": "speech"}]
    job = {"queue": "vision", "tasks": [{"resources": {"cpu": 4}}]}
    await server.post(config(queues=queues), agents_node("metal", cpu=4))
    await server.post(event("job.submitted", "batch", job))
    names = [(f"{team}-{n}", team) for team in ("vision", "speech") for n in range(4)]
    await kube.create(*(pod(name, namespace=team) for name, team in names))
    await kube.until_waits("speech-3", "Unschedulable", namespace="speech")
    await kube.create(node("a", 4))
    assert (await kube.until_bound(*(f"speech-{n}" for n in range(4)))).keys() == {
        f"speech-{n}" for n in range(4)
    }


async def test_a_queue_says_which_namespaces_may_use_it(kube, server):
    await server.post(config(queues=[{"name": "gold", "namespaces": ["speech"]}]))
    gold, unknown = {"allotd/queue": "gold"}, {"kueue.x-k8s.io/queue-name": "new"}
    await kube.create(node("a"), pod("out", labels=gold), pod("lost", labels=unknown))
    await kube.create(pod("in", labels=gold, namespace="speech"))
    await kube.until_waits("out", "Refused", "default is not among the `namespaces` of queue gold")
    await kube.until_waits("lost", "Refused", "unknown `queue` 'new'")
    await server.post(config(queues=[{"name": "gold"}, {"name": "new"}]))
    await kube.until_bound("in", "out", "lost")


async def test_a_higher_priority_evicts_no_more_than_it_needs(kube, server, kubelets):
    await server.post(config(preemption_delay=0))
    await kube.create(node("a", 4), *(pod(f"low-{n}") for n in range(4)))
    await kube.until_bound(*(f"low-{n}" for n in range(4)))
    await kube.create(pod("patient", priorityClassName="patient"))
    await kube.until_waits("patient", "Unschedulable")
    assert not await logged(server, "allocation.preempted")
    await kube.delete("patient")
    await kube.create(pod("urgent", 2, priorityClassName="high"))
    assert len(await kube.until_bound("urgent")) == 3
    assert len(await logged(server, "allocation.preempted")) == 2
    await until_charged(kube, server)


async def test_a_disruption_budget_is_respected(kube, server, controllers, kubelets):
    budget = {"minAvailable": 2, "selector": {"matchLabels": {"app": "db"}}}
    await server.post(config(preemption_delay=0))
    await kube.create(node("a", 2), *gang("db", 2, labels={"app": "db"}))
    await kube.create(named("PodDisruptionBudget", "db", spec=budget))

    async def healthy():
        return (await kube.get("db", "PodDisruptionBudget"))["status"]["currentHealthy"]

    await until_holds(healthy, 2)
    await kube.create(pod("urgent", 2, priorityClassName="high"))
    await until(lambda: logged(server, "job.released"))
    await kube.until_waits("urgent", "Unschedulable")
    refusals = await logged(server, "allocation.eviction_refused")
    assert "disruption budget" in refusals[0]["data"]["message"]
    assert {each["status"] for each in await server.items("/v1/allocations")} == {"running"}

    await kube.create(node("b", 2), pod("other", 2, nodeName="b"))
    await kube.delete("urgent")
    await kube.create(pod("urgent", 2, priorityClassName="high"))
    assert (await kube.until_bound("urgent")).keys() >= {"db-0", "db-1"}
    assert len(await logged(server, "allocation.eviction_refused")) == 2


async def test_foreign_pods_occupy_their_nodes_and_are_resized_in_place(kube, server):
    await kube.create(node("a", 4, pods=2), foreign("other", "a", 3))
    await until_charged(kube, server)
    await kube.create(pod("ours", 2))
    await kube.until_waits("ours", "Unschedulable", "have 1 cpu free")
    [before] = await server.items("/v1/allocations")
    smaller = {"name": "main", "resources": {"requests": {"cpu": "1"}}}
    await kube.patch("other/resize", {"spec": {"containers": [smaller]}})
    await kube.until_bound("ours")
    after = await server.get(f"/v1/allocations/{before['id'].replace('/', '%2F')}")
    assert (after["resources"], after["job"]) == ({"cpu": 1}, None)
    await kube.create(pod("third", 0))
    await kube.until_waits("third", "Unschedulable", "as many tasks as it takes")


async def test_a_wait_names_its_cause(kube):
    shy = required(
        "podAntiAffinity", {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "db"}}}
    )
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await kube.create(
        node("a"),
        foreign("db", "a", labels={"app": "db"}, ports=[{"containerPort": 80, "hostPort": 80}]),
        named("PersistentVolumeClaim", "later", spec=claim),
    )
    causes = {
        "shy": (
            {"affinity": shy},
            "Unschedulable",
            f"share a {HOST} with tasks with app in db",
        ),
        "web": ({"ports": [{"containerPort": 1, "hostPort": 80}]}, "Unschedulable", "TCP/80"),
        "huge": ({"gpu": 8}, "Unschedulable", "can never start"),
        "fresh": ({"volumes": using("later")}, "WaitingForVolume", "not bound to a volume"),
        "dra": (
            {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
            *("WaitingForClaim", "resource claim gpu does not exist"),
        ),
        "loose": ({"labels": {"allotd/gang": "g"}}, "Refused", "allotd/min-available"),
    }
    await kube.create(pod("gated", schedulingGates=[{"name": "test/gate"}]))
    await kube.create(*(pod(name, **spec) for name, (spec, _, _) in causes.items()))
    await asyncio.gather(*(kube.until_waits(name, *why) for name, (_, *why) in causes.items()))

    async def warned():
        events = await kube.all("Event")
        failures = (each for each in events if each["reason"] == "FailedScheduling")
        return {each["involvedObject"]["name"] for each in failures} & {"gated", *causes}

    await until_holds(warned, set(causes))
    assert await kube.bound() == {"db": "a"}
    await kube.patch("gated", {"spec": {"schedulingGates": None}})
    await kube.delete("db")
    await kube.until_bound("gated", "shy", "web")


async def test_cordons_follow_kubernetes_and_an_admins_drain_evicts(kube, server, kubelets):
    async def status():
        return [each["status"] for each in await server.items("/v1/nodes")]

    await kube.create(node("a", unschedulable=True), pod("p"))
    await until_holds(status, ["cordoned"])
    await kube.patch("a", {"spec": {"unschedulable": False}}, "Node")
    await kube.until_bound("p")
    await server.post(event("node.drained", "a", {"deadline": 0}))
    await until_holds(kube.all, [])
    assert await status() == ["draining"]
    await kube.delete("a", "Node")
    await until_holds(status, [])
