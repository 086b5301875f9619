"""A gang is one thing for all its life, and whatever it asks for is honoured or named."""

import pytest

from tests.kubernetes.objects import GPU, batch_job, foreign, gang, named, node, pod
from tests.kubernetes.site import logged, until_charged, until_holds
from tests.support.builders import config, eager, event
from tests.support.waits import until

pytestmark = pytest.mark.usefixtures("bridge")


def racks(cpu):
    return [node(name, cpu, labels={"rack": name[0]}) for name in ("a1", "a2", "b1", "b2")]


async def until_running(kube, count):
    async def running():
        return sum(each["status"]["phase"] == "Running" for each in await kube.all())

    await until_holds(running, count)


async def test_a_quota_in_kubernetes_words_binds_and_only_what_fits_it_asks_for_nodes(kube, server):
    await server.post(config(queues=[{"name": "default", "max": {GPU: 2}}]))
    await kube.create(node("a", 8), *(pod(f"p{n}", gpu=1) for n in range(6)))
    await until_holds(kube.reasons, {"Unschedulable": 2, "QueueLimit": 4})
    await kube.create(node("b", 8, 8))
    await kube.until_count(2)
    await until_holds(kube.reasons, {"QueueLimit": 4})


async def test_a_second_run_under_one_name_waits_whole(kube, controllers):
    [template] = gang("nightly", 1, minimum=4)
    await kube.create(
        node("a", 6), batch_job("first", 4, template), batch_job("second", 4, template)
    )
    await until_holds(kube.reasons, {"Unschedulable": 4})
    assert len({name.partition("-")[0] for name in await kube.until_count(4)}) == 1


async def test_a_launcher_and_its_workers_are_one_gang_over_two_jobs(kube, controllers):
    [template] = gang("mpi", 1, minimum=5)
    await kube.create(
        node("a", 4), batch_job("workers", 4, template), batch_job("launcher", 1, template)
    )
    await until_holds(kube.reasons, {"Unschedulable": 5})
    await kube.create(node("b", 1))
    await kube.until_count(5)


async def with_a_replacement(kube, server):
    await server.post(config(preemption_delay=0))
    pods = gang("g", 4, minimum=3)
    await kube.create(node("a", 3), *pods[:3])
    await kube.until_count(3)
    await kube.delete("g-0")
    await kube.create(pods[3])
    await kube.until_bound("g-3")


async def test_a_gang_with_a_replacement_is_evicted_whole(kube, server, kubelets):
    await with_a_replacement(kube, server)
    await kube.create(pod("urgent", priorityClassName="high"))
    assert (await kube.until_bound("urgent")).keys() == {"urgent"}
    await until_charged(kube, server)


async def test_and_is_cancelled_whole(kube, server, kubelets):
    await with_a_replacement(kube, server)
    [first] = [job for job in await server.items("/v1/jobs", active="true") if "gang" in job["id"]]
    await server.post(event("job.cancelled", first["id"]))
    await kube.until_count(0)


async def test_pods_beyond_its_minimum_go_alone(kube, server, kubelets):
    await server.post(config(preemption_delay=0))
    await kube.create(node("a", 4), *gang("g", 4, minimum=3))
    await kube.until_count(4)
    await kube.create(pod("urgent", priorityClassName="high"))
    assert len(await kube.until_bound("urgent")) == 4


async def test_a_budget_that_lets_only_some_go_keeps_the_gang_whole(
    kube, server, controllers, kubelets
):
    await server.post(eager(queues=[{"name": "vision", "guarantee": {"cpu": 4}}]))
    budget = {"minAvailable": 3, "selector": {"matchLabels": {"allotd/gang": "g"}}}
    await kube.create(
        node("a", 4), *gang("g", 4), named("PodDisruptionBudget", "most", spec=budget)
    )

    async def allowed():
        return (await kube.get("most", "PodDisruptionBudget"))["status"]["disruptionsAllowed"]

    await until_holds(allowed, 1)
    await kube.create(pod("claimant", 4, namespace="vision"))
    await until(lambda: logged(server, "job.released"))
    assert len(await kube.bound()) == 4
    assert (
        "lets 1 go, and not 4"
        in (await logged(server, "allocation.eviction_refused"))[0]["data"]["message"]
    )


@pytest.mark.parametrize(
    "spared",
    [
        {"priorityClassName": "system-cluster-critical"},
        {"annotations": {"allotd/preemptible": "false"}},
    ],
)
async def test_what_may_not_be_preempted_is_spared(kube, server, kubelets, spared):
    await server.post(eager(queues=[{"name": "vision"}]))
    await kube.create(node("a", 2), pod("kept-0", **spared), pod("kept-1", **spared))
    await kube.until_count(2)
    await kube.create(pod("other", namespace="vision"))
    await kube.until_waits("other", "Unschedulable", namespace="vision")
    await server.settle()
    assert not await logged(server, "allocation.preempted")


async def test_a_preemptor_names_its_node_and_anothers_nomination_is_left_alone(kube, server):
    await server.post(config(preemption_delay=0))
    await kube.create(node("a", 1), pod("low"))
    await kube.until_bound("low")
    await kube.create(pod("urgent", priorityClassName="high"))

    async def nominated():
        return (await kube.get("urgent"))["status"].get("nominatedNodeName")

    await until_holds(nominated, "a")
    await kube.delete("urgent")
    await kube.create(foreign("theirs", None, 2))
    await kube.patch("theirs/status", {"status": {"nominatedNodeName": "b"}})
    await kube.create(node("b", 2), pod("later", 2))
    await kube.until_waits("later", "Unschedulable")
    await kube.patch("theirs/status", {"status": {"nominatedNodeName": None}})
    await kube.until_bound("later")
    await kube.delete("later")
    await kube.request(
        "POST",
        "/api/v1/namespaces/default/pods/theirs/binding",
        {"metadata": {"name": "theirs"}, "target": {"name": "b"}},
    )
    await until_charged(kube, server)


@pytest.mark.parametrize("key", ["allotd/within", "kueue.x-k8s.io/podset-required-topology"])
async def test_a_job_stays_within_one_rack_and_so_does_a_replacement(kube, controllers, key):
    await kube.create(*racks(2), foreign("there", "a1", 2))
    await kube.create(batch_job("train", 4, pod("any", annotations={key: "rack"})))
    bound = await kube.until_count(5)
    assert {on[0] for name, on in bound.items() if name != "there"} == {"b"}
    gone = max(bound.keys() - {"there"})
    await kube.create(foreign("squatter", bound[gone], 1))
    await kube.delete(gone)
    await until_holds(kube.reasons, {"Unschedulable": 1})


async def test_a_queue_on_the_owner_counts_and_an_applications_own_label_does_not(
    kube, server, controllers
):
    lab = {
        "name": "lab",
        "max": {"cpu": 1},
        "queues": [{"name": "main", "namespaces": ["default"]}],
    }
    other = {"name": "other", "queues": [{"name": "main", "namespaces": ["vision"]}]}
    await server.post(config(queues=[lab, other]))
    await kube.create(
        node("a", 8), batch_job("j", 3, pod("any"), {"kueue.x-k8s.io/queue-name": "main"})
    )
    await kube.create(pod("mailer", labels={"queue": "emails"}))
    await until_holds(kube.reasons, {"QueueLimit": 2})
    assert "mailer" in await kube.until_count(2)


async def test_what_cannot_be_honoured_is_named(kube):
    asked = {
        "gpu-fraction": "0.5",
        "yunikorn.apache.org/task-groups": "[]",
        "volcano.sh/network-topology-mode": "hard",
        "allotd/preemptible": "perhaps",
    }
    await kube.create(
        node("a", 8, 8),
        *(pod(f"p{n}", annotations=dict([pair])) for n, pair in enumerate(asked.items())),
    )
    for n, key in enumerate(asked):
        await kube.until_waits(f"p{n}", "Unsupported", key)


async def test_soft_rules_outrank_packing_but_keep_no_pod_waiting(kube):
    leaving = [
        {"key": "DeletionCandidateOfClusterAutoscaler", "value": "1", "effect": "PreferNoSchedule"}
    ]
    cheap = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": "spot", "operator": "DoesNotExist"}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [cheap]}}
    await kube.create(
        node("leaving", 1, taints=leaving),
        node("spot", 1, labels={"spot": "yes"}),
        node("plain", 2),
    )
    for n, expected in enumerate(["plain", "plain", "spot", "leaving"]):
        await kube.create(pod(f"p{n}", affinity=affinity))
        assert (await kube.until_bound(f"p{n}"))[f"p{n}"] == expected


async def test_a_time_sliced_node_takes_as_many_as_it_has_replicas(kube, server):
    await kube.create(node("a", 8, 256), pod("most", gpu=200), pod("rest", gpu=56))
    await kube.until_count(2)
    await kube.create(pod("over", gpu=1))
    await kube.until_waits("over", "Unschedulable")
