"""What a batch Job's labels, command and variables become."""

import json

import pytest

from allotd.events.config import Config, QueueConfig
from tests.events.parser.reading import Read, refused
from tests.events.parser.test_volcano import queue

KUEUE = "kueue.x-k8s.io/queue-name"


def job(about=None, pod=None, spec=None, **container):
    main = {"name": "c", "image": "i", "resources": {"requests": {"cpu": 1}}, **container}
    template = {"metadata": pod, "spec": {"containers": [main]}}
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j", **(about or {})}}
    return json.dumps({**manifest, "spec": {"template": template, **(spec or {})}})


def task(**container):
    return Read(job(**container)).data["tasks"][0]


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.parametrize(
    "places",
    [
        {"about": {"labels": {KUEUE: "team", "app": "x"}}},
        {"about": {"annotations": {KUEUE: "team"}}},
        {"pod": {"labels": {"queue": "root.team"}}},
        {"pod": {"annotations": {"yunikorn.apache.org/queue": "ROOT.Team"}}},
        {"pod": {"annotations": {"scheduling.volcano.sh/queue-name": "team"}}},
        {"about": {"labels": {"allotd/queue": "team"}}, "pod": {"labels": {"queue": "team"}}},
    ],
)
def test_a_label_names_the_queue(places):
    read = Read(job(**places))
    assert (read.data["queue"], read.warnings) == ("team", [])
    nested = Config(queues=(QueueConfig("lab", queues=(QueueConfig("team"),)),))
    assert Read(job(**places), config=nested).data["queue"] == "lab.team"


def test_the_queue_may_come_later_in_the_file():
    text = job({"labels": {KUEUE: "b"}}) + queue("b", parent="a") + queue("a")
    assert Read(text).data["queue"] == "a.b"


def test_other_labels_that_bear_on_scheduling_are_named():
    about = {"labels": {KUEUE: "team", "kueue.x-k8s.io/priority-class": "high", "app": "x"}}
    annotations = {"scheduling.k8s.io/group-name": "g", "example.com/volcano.sh": "x"}
    pod = {"labels": {"queue": "root.other"}, "annotations": annotations}
    read = Read(job(about, pod, {"suspend": True}))
    assert (read.data["queue"], read.data["held"], len(read.warnings)) == ("team", True, 4)
    assert read.warned("root.other", "priority-class", "group-name", "Kueue would lift")


@pytest.mark.parametrize(
    ("container", "entrypoint", "command"),
    [
        ({"command": ["work"]}, ["work"], None),
        ({"args": ["-v"]}, None, ["-v"]),
        ({"command": ["work"], "args": ["-v"], "image": None}, None, ["work", "-v"]),
    ],
)
def test_command_replaces_the_entrypoint(container, entrypoint, command):
    made = task(**container)
    assert (made.get("entrypoint"), made.get("command")) == (entrypoint, command)


@pytest.mark.parametrize(
    ("word", "expanded"),
    [
        ("--lr=$(LR)", "--lr=0.1"),
        ("$$(LR) $$$(LR) $$", "$(LR) $0.1 $"),
        ("$(date) $LR ${LR} $() $", "$(date) $LR ${LR} $() $"),
        ("$(LR $$", "$(LR $"),
        ("$(A$(LR))", "$(A$(LR))"),
        ("$(EARLY) $(LATE)", "$(LR) 0.1!"),
    ],
)
def test_variables_are_expanded_once_from_those_before(word, expanded):
    made = task(command=[word], args=[word], env=env(EARLY="$(LR)", LR="0.1", LATE="$(LR)!"))
    assert made["entrypoint"] == made["command"] == [expanded]
    assert made["env"] == {"EARLY": "$(LR)", "LR": "0.1", "LATE": "0.1!"}


def test_a_variable_from_elsewhere_is_named_and_not_expanded():
    variables = [*env(A="old"), {"name": "A", "valueFrom": {"fieldRef": {}}}]
    read = Read(job(args=["$(A)"], env=variables))
    assert read.data["tasks"][0]["command"] == ["$(A)"]
    assert read.warned("A is not set or expanded")


def test_variables_that_keep_doubling_are_refused():
    refused(job(env=env(A="ha") + env(A="$(A)$(A)") * 60), 1, "expands to more than")
