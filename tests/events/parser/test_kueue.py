"""Kueue's cohorts, ClusterQueues and LocalQueues."""

import json

import pytest

from tests.events.parser.reading import GIB, Read, refused
from tests.events.parser.test_kubernetes_jobs import KUEUE, job


def manifest(kind, name, namespace=None, **spec):
    about = {"name": name, **({"namespace": namespace} if namespace else {})}
    found = {"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": kind, "metadata": about, "spec": spec}
    return json.dumps(found) + "\n"


def cluster_queue(name, *flavors, **spec):
    groups = [{"flavors": [{"name": "f", "resources": quotas} for quotas in flavors]}]
    return manifest("ClusterQueue", name, resourceGroups=groups, **spec)


def gpus(nominal, **more):
    return {"name": "nvidia.com/gpu", "nominalQuota": nominal, **more}


def test_a_queue_outside_a_cohort_has_its_quota_and_no_more():
    read = Read(cluster_queue("a", [gpus(8), {"name": "memory", "nominalQuota": "2Gi"}]))
    [queue], quota = read.config["queues"], {"gpu": 8, "memory": 2 * GIB}
    assert (queue["guarantee"], queue["max"], read.warnings) == (quota, quota, [])


def test_a_cohort_lends_what_its_queues_have_up_to_each_ones_limit():
    first = cluster_queue("a", [gpus(8, borrowingLimit=2)], cohort="lab")
    second = cluster_queue("b", [gpus(4)], cohort="lab", fairSharing={"weight": "1500m"})
    [lab] = Read(first + second).config["queues"]
    a, b = lab["queues"]
    assert (lab["name"], lab["max"]) == ("lab", {"gpu": 12})
    assert (a["guarantee"], a["max"]) == ({"gpu": 8}, {"gpu": 10})
    assert (b["guarantee"], b.get("max", {}), b["weight"]) == ({"gpu": 4}, {}, 1.5)


def test_a_limit_beyond_all_that_the_cohort_has_is_the_cohorts():
    [lab] = Read(cluster_queue("a", [gpus(8, borrowingLimit=100)], cohort="lab")).config["queues"]
    assert lab["queues"][0]["max"] == lab["max"] == {"gpu": 8}


def test_a_local_queue_takes_its_namespaces_jobs_whatever_the_order():
    local = [manifest("LocalQueue", "main", each, clusterQueue="a") for each in ("y", "x")]
    read = Read(job({"labels": {KUEUE: "main"}}) + "".join(local) + cluster_queue("a", [gpus(1)]))
    assert read.config["queues"][0]["queues"] == [{"name": "main", "namespaces": ["x", "y"]}]
    assert read.data["queue"] == "a.main"


def test_what_has_no_counterpart_is_named():
    flavors = [gpus(1, lendingLimit=0)], [gpus(2)]
    read = Read(cluster_queue("a", *flavors, queueingStrategy="StrictFIFO", stopPolicy="None"))
    assert read.config["queues"][0]["guarantee"] == {"gpu": 3}
    assert read.warned("flavors", "lendingLimit", "queueingStrategy")
    assert not read.warned("stopPolicy")


def test_a_missing_queue_and_a_ring_of_cohorts_are_refused():
    refused(manifest("LocalQueue", "main", "x", clusterQueue="a"), 1, "no ClusterQueue")
    refused(manifest("Cohort", "a", parentName="a"), 1, "never end")


@pytest.mark.parametrize("key", ["allotd/within", "kueue.x-k8s.io/podset-required-topology"])
def test_a_required_topology_keeps_a_job_within_one_domain(key):
    read = Read(job(pod={"annotations": {key: "rack", "allotd/preemptible": "false"}}))
    assert (read.data["within"], read.data["preemptible"], read.warnings) == ("rack", False, [])
