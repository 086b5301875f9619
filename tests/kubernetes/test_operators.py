"""The pods and groups that other projects' operators make, written here as their sources do."""

import pytest

from tests.kubernetes.objects import batch_job, node, pod
from tests.kubernetes.site import until_holds
from tests.support.builders import config

VOLCANO = "scheduling.volcano.sh/v1beta1"
JOBSET, LWS = "jobset.sigs.k8s.io", "leaderworkerset.sigs.k8s.io"


@pytest.fixture
async def volcano(kube, bridges):
    await kube.define(VOLCANO, "PodGroup")
    await bridges().start()

    async def phases():
        groups = (await kube.request("GET", f"/apis/{VOLCANO}/podgroups"))["items"]
        return {each["metadata"]["name"]: each.get("status", {}).get("phase") for each in groups}

    yield phases
    await kube.define(VOLCANO, "PodGroup")


def member(name, group, **more):
    return pod(name, annotations={"scheduling.k8s.io/group-name": group}, **more)


async def test_a_group_without_pods_is_admitted_when_its_queue_has_room(kube, server, volcano):
    await server.post(config(queues=[{"name": "lab", "max": {"cpu": 2}}]))
    await kube.create(node("a", 8))
    needs = {"cpu": "2", "requests.cpu": "2", "limits.cpu": "64", "pods": "2", "count/pods": "2"}
    for name in ("first", "second"):
        await kube.custom(
            VOLCANO, "PodGroup", name, {"minMember": 2, "minResources": needs, "queue": "lab"}
        )
    await kube.custom(VOLCANO, "PodGroup", "free", {"minMember": 2})
    await kube.custom(VOLCANO, "PodGroup", "lost", {"minResources": needs, "queue": "none"})
    expected = {"first": "Inqueue", "second": "Pending", "free": "Inqueue", "lost": "Pending"}
    await until_holds(volcano, expected)
    await kube.create(member("p0", "first"), member("p1", "first"))
    await until_holds(volcano, expected := expected | {"first": "Running"})
    await kube.delete("p0")
    await kube.delete("p1")
    await until_holds(volcano, expected | {"second": "Inqueue"})


async def test_only_as_many_spark_drivers_start_as_can_have_their_executors(kube, volcano):
    await kube.create(node("a", 4))
    for n in range(4):
        await kube.custom(
            VOLCANO, "PodGroup", f"app{n}", {"minMember": 1, "minResources": {"cpu": "3"}}
        )
        await kube.create(member(f"driver{n}", f"app{n}"))
    await until_holds(kube.reasons, {"WaitingForGang": 3})
    [driver] = await kube.until_count(1)
    await kube.create(*(member(f"executor{n}", f"app{driver[-1]}") for n in range(2)))
    for name in await kube.until_count(3):
        await kube.delete(name)
    await until_holds(kube.reasons, {"WaitingForGang": 2})


async def test_a_hard_network_topology_waits_unless_a_label_stands_for_it(kube, volcano):
    spec = {"minMember": 2, "networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    await kube.create(*(node(name, 1, labels={"rack": name[0]}) for name in ("a1", "b1", "b2")))
    await kube.custom(VOLCANO, "PodGroup", "bare", spec)
    await kube.custom(VOLCANO, "PodGroup", "told", spec, annotations={"allotd/within": "rack"})
    await kube.create(
        *(member(f"{group}{n}", group) for group in ("bare", "told") for n in range(2))
    )
    await kube.until_waits("bare0", "Unsupported", "networkTopology")
    assert set((await kube.until_count(2)).values()) == {"b1", "b2"}


async def job_set(kube, **more):
    jobs = [
        {"name": "lead", "template": {"spec": {}}},
        {"name": "work", "replicas": 2, "template": {"spec": {"parallelism": 1}}},
    ]
    owner = await kube.custom(
        "jobset.x-k8s.io/v1alpha2", "JobSet", "set", {"replicatedJobs": jobs, **more}
    )
    pods = []
    for n, role in enumerate(("lead", "work", "work")):
        labels = {f"{JOBSET}/jobset-name": "set", f"{JOBSET}/replicatedjob-name": role}
        job = batch_job(f"set-{n}", 1, pod("any"))
        job["metadata"]["ownerReferences"] = [owner]
        await kube.create(job)
        uid = (await kube.get(f"set-{n}", "Job"))["metadata"]["uid"]
        own = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": f"set-{n}",
            "uid": uid,
            "controller": True,
        }
        pods.append(pod(f"p{n}", labels=labels, owner=own))
    return pods


async def pytorch(kube):
    replicas = {"Master": {}, "Worker": {"replicas": 2}}
    owner = await kube.custom(
        "kubeflow.org/v1", "PyTorchJob", "torch", {"pytorchReplicaSpecs": replicas}
    )
    return [
        pod(f"p{n}", labels={"training.kubeflow.org/job-name": "torch"}, owner=owner)
        for n in range(3)
    ]


async def mpi_with_a_late_launcher(kube):
    spec = {"mpiReplicaSpecs": {"Launcher": {}, "Worker": {"replicas": 3}}}
    spec["launcherCreationPolicy"] = "WaitForWorkersReady"
    owner = await kube.custom("kubeflow.org/v2beta1", "MPIJob", "mpi", spec)
    return [
        pod(f"p{n}", labels={"training.kubeflow.org/job-name": "mpi"}, owner=owner)
        for n in range(3)
    ]


async def leader_workers(kube, **more):
    spec = {"replicas": 2, "leaderWorkerTemplate": {"size": 3}, **more}
    await kube.custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve", spec)
    labels = {f"{LWS}/name": "serve", f"{LWS}/group-index": "1"}
    return [pod(f"p{n}", labels=labels | {f"{LWS}/worker-index": str(n)}) for n in range(3)]


async def ray(kube):
    groups = [{"replicas": 5, "minReplicas": 1, "numOfHosts": 2}, {"replicas": 9, "suspend": True}]
    spec = {"enableInTreeAutoscaling": True, "workerGroupSpecs": groups}
    owner = await kube.custom("ray.io/v1", "RayCluster", "ray", spec)
    return [
        pod(f"p{n}", labels={"ray.io/node-type": "worker" if n else "head"}, owner=owner)
        for n in range(3)
    ]


KINDS = {
    job_set: ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    pytorch: ("kubeflow.org/v1", "PyTorchJob"),
    mpi_with_a_late_launcher: ("kubeflow.org/v2beta1", "MPIJob"),
    leader_workers: ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
    ray: ("ray.io/v1", "RayCluster"),
}


@pytest.mark.parametrize("make", KINDS)
async def test_an_operators_pods_are_a_gang_with_no_label_of_ours(kube, bridge, make):
    await kube.define(*KINDS[make])
    *first, last = await make(kube)
    await kube.create(node("a", 2), *first)
    await kube.until_waits("p0", "WaitingForGang", "needs 3 pods at once, and has 2")
    await kube.create(last)
    await until_holds(kube.reasons, {"Unschedulable": 3})
    await kube.create(node("b", 1))
    await kube.until_count(3)


@pytest.mark.parametrize(
    ("make", "policy"),
    [(job_set, {"startupPolicyOrder": "InOrder"}), (leader_workers, "LeaderReady")],
)
async def test_a_leader_that_must_run_first_goes_alone_and_the_rest_together(
    kube, bridge, make, policy
):
    await kube.define(*KINDS[make])
    leader, *rest = await make(kube, startupPolicy=policy)
    await kube.create(node("a", 2), leader)
    await kube.until_count(1)
    await kube.create(*rest)
    await until_holds(kube.reasons, {"Unschedulable": 2})
    await kube.create(node("b", 1))
    await kube.until_count(3)


async def test_sparks_executors_follow_their_driver_and_are_evicted_before_it(
    kube, server, bridge, kubelets
):
    def spark(name, role, labels=None):
        return pod(
            name, labels={"spark-app-selector": "spark-1", "spark-role": role, **(labels or {})}
        )

    await server.post(config(preemption_delay=0, queues=[{"name": "lab"}]))
    lab = {"allotd/queue": "lab"}
    await kube.create(node("a", 3), spark("driver", "driver", lab))
    await kube.until_count(1)
    await kube.create(spark("e0", "executor"), spark("e1", "executor"))
    await kube.until_count(3)
    assert {job["queue"] for job in await server.items("/v1/jobs")} == {"lab"}
    await kube.create(pod("urgent", 2, labels=lab, priorityClassName="high"))
    assert (await kube.until_bound("urgent")).keys() == {"driver", "urgent"}
