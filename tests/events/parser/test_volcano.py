"""Volcano's queue trees, shares and retries."""

import json

import pytest

from tests.events.parser.reading import GIB, Read, refused

RESTART = {"event": "PodFailed", "action": "RestartJob"}


def queue(name, hierarchy=None, weights=None, status=None, **spec):
    given = {"volcano.sh/hierarchy": hierarchy, "volcano.sh/hierarchy-weights": weights}
    about = {"name": name, "annotations": {key: text for key, text in given.items() if text}}
    kind = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    return json.dumps({**kind, "metadata": about, "spec": spec, "status": status or {}}) + "\n"


def job(*tasks, about=None, pod=None, **spec):
    containers = [{"name": "c", "resources": {"requests": {"cpu": 1}}}]
    template = {"spec": {"containers": containers, **(pod or {})}}
    spec["tasks"] = [{"replicas": 1, "template": template, **task} for task in tasks or [{}]]
    kind = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}
    return json.dumps({**kind, "metadata": {"name": "j", **(about or {})}, "spec": spec})


def test_deserved_is_a_guarantee_unless_that_is_larger():
    guarantee = {"resource": {"cpu": 2, "memory": "1Gi", "nvidia.com/gpu": 4}}
    read = Read(queue("a", deserved={"cpu": "8500m", "nvidia.com/gpu": 1}, guarantee=guarantee))
    assert read.config["queues"][0]["guarantee"] == {"cpu": 8.5, "gpu": 4, "memory": GIB}
    assert read.warnings == []


def test_a_closed_queue_is_named():
    assert Read(queue("a", status={"state": "Closed"})).warned("queue a has `state: Closed`")
    assert Read(queue("a", state="Closing")).warned("queue a has `state: Closing`")
    assert Read(queue("a", state="Open", status={"state": "Open"})).warnings == []


@pytest.mark.parametrize("key", ["capability", "deserved"])
def test_a_number_of_pods_is_named_and_is_no_resource(key):
    read = Read(queue("a", **{key: {"pods": 10, "cpu": 1}}))
    assert {"cpu": 1} in read.config["queues"][0].values()
    assert read.warned("`pods` of queue a")


def test_the_hierarchy_annotations_make_a_weighted_tree():
    queues = queue("b", "root/a/b", "1/2/8", weight=1) + queue("root-a-c", "a/c", "2/0.5")
    read = Read(queues + queue("d", parent="b") + job(queue="root-a-c"))
    b = {"name": "b", "weight": 8, "queues": [{"name": "d"}]}
    c = {"name": "c", "weight": 0.5, "queues": [{"name": "root-a-c"}]}
    assert read.config == {"queues": [{"name": "a", "weight": 2, "queues": [b, c]}]}
    assert (read.data["queue"], read.warnings) == ("a.c.root-a-c", [])
    assert Read(job(queue="root-a-c"), config=read.reading.config).data == read.data


def test_weights_and_parents_that_disagree_are_named():
    queues = queue("b", "root/a/b", "1/2/8", weight=5) + queue("c", "root/a/c", "1/3/1")
    read = Read(queues + queue("d", "root/x/d", parent="b"))
    assert read.warned("outranks its `weight`", "a is given two weights", "`volcano.sh/hierarchy`")


@pytest.mark.parametrize("weights", ["1/2", "1/0/1", "1/x/1", "1/-1/1", "1/nan/1"])
def test_bad_weights_are_refused(weights):
    refused(queue("b", "root/a/b", weights), 1, "a number above 0 for each part")


@pytest.mark.parametrize(
    ("text", "retries", "warning"),
    [
        (job(), 0, None),
        (job(maxRetry=5), 0, "`maxRetry` has no effect"),
        (job(pod={"restartPolicy": "OnFailure"}), 0, "`restartPolicy`"),
        (job(policies=[{**RESTART, "event": "PodEvicted"}]), 0, None),
        (job(policies=[{"event": "TaskCompleted", "action": "CompleteJob"}]), 0, "CompleteJob"),
        (job(policies=[RESTART]), 3, None),
        (job({"policies": [{"events": ["*"], "action": "RestartTask"}]}, maxRetry=5), 5, None),
        (job({"policies": [RESTART]}, {}), 3, "every task is retried"),
        (job(policies=[{"exitCode": 3, "action": "RestartJob"}]), 3, "exit code 3"),
    ],
    ids=range(9),
)
def test_only_a_policy_gives_retries(text, retries, warning):
    read = Read(text)
    assert read.data.get("retries", 0) == retries
    assert read.warned(warning) if warning else not read.warnings


def test_a_jobs_scheduling_annotations_are_honoured_or_named():
    notes = {"volcano.sh/preemptable": "false", "volcano.sh/cooldown-time": "5m"}
    read = Read(job(about={"annotations": notes}))
    assert read.data["preemptible"] is False
    assert read.warned("the annotation `volcano.sh/cooldown-time`")
