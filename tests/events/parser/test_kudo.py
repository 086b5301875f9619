import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.events.parser.conversion import convert as convert_source
from allotd.events.parser.entries import Reading
from allotd.events.parser.text.source import Source
from tests.events.parser import samples
from tests.events.parser.reading import Read, refused

AGENT, SCHEDULER, CONTROLLER = "kudo-agent", "kudo-scheduler", "kudo-controller"
SHARED = ["RUNNING", "STARTING", "STOPPING", "DESTROYING", "TERMINATED", "FAILED", "SCHEDULING"]
SHARED += ["SCHEDULED"]


def convert(given, *dialects, **hints):
    """Through each dialect in turn. Gives the result, and all warnings as one text."""
    warnings = []
    for source, target in pairwise(dialects):
        reading = Reading(on_warning=warnings.append, **hints)
        given = convert_source(Source.of(json.dumps(given)), reading, source, target)
    return given, "\n".join(warnings)


@pytest.mark.parametrize(
    ("source", "number", "target", "name"),
    [
        *((AGENT, 2, SCHEDULER, "STOPPING"), (AGENT, 3, SCHEDULER, "DESTROYING")),
        *((AGENT, 4, SCHEDULER, "TERMINATED"), (AGENT, 5, SCHEDULER, "FAILED")),
        *((SCHEDULER, 2, AGENT, "TERMINATED"), (SCHEDULER, 5, AGENT, "TERMINATED")),
        *((SCHEDULER, 3, AGENT, "STOPPING"), (SCHEDULER, None, AGENT, "RUNNING")),
    ],
)
def test_statuses_convert_by_name(source, number, target, name):
    assert convert({"id": "a", "status": number}, source, target)[0] == [
        {"id": "a", "status": name}
    ]


@pytest.mark.parametrize(
    ("number", "state"),
    [*enumerate(["REGISTERED", "REGISTERING", "UNREGISTERED", "UNREGISTERING", "FAILING"])],
)
def test_node_statuses_convert_by_meaning(number, state):
    converted, _ = convert({"id": "n", "status": number}, SCHEDULER, CONTROLLER)
    assert converted == [{"id": "n", "state": state}]


@pytest.mark.parametrize("way", [(), (SCHEDULER,), (CONTROLLER,), ("allotd", SCHEDULER, AGENT)])
def test_a_crash_never_turns_into_a_success(way):
    [event], _ = convert({"id": "a", "status": 5}, AGENT, *way, "allotd")
    assert (event["type"], event["data"]) == ("allocation.ended", {"outcome": "failed"})


def test_units_and_keys():
    instance = {
        "id": "a",
        "environment": ["A=1"],
        "resource": {"limit": {"cpu": "1500", "memory": 2000, "disk": "1e1"}, "usage": None},
        "ports": [{"source": 80, "destination": "8080"}],
    }
    [event], warnings = convert(instance, AGENT, "allotd")
    size = {"cpu": 1.5, "memory": 2 * 10**9, "disk": 10**10}
    assert event["data"] == {"tasks": [{"resources": size, "env": {"A": "1"}}]}
    assert "`ports` is dropped" in warnings
    [written], warnings = convert(instance, AGENT, CONTROLLER)
    assert (written["environnement"], written["state"], warnings) == (["A=1"], "RUNNING", "")
    assert written["ports"] == [{"source": 80, "dest": 8080}]


def test_what_is_dropped_is_reported():
    node = {"id": "n", "state": "REGISTERED", "instances": [{"id": "i", "state": 3}]}
    assert "`instances` has no counterpart" in convert(node, CONTROLLER, SCHEDULER)[1]
    events, warnings = convert(node, CONTROLLER, "allotd")
    assert ([event["subject"] for event in events], "stubs" in warnings) == (["n"], True)
    assert convert(node, CONTROLLER, AGENT)[0] == []
    data = {"capacity": {"memory": "1Mi", "gpu": 1}, "labels": {"a": "b"}}
    [status], warnings = convert(
        {"type": "node.registered", "subject": "n", "data": data}, "allotd", CONTROLLER
    )
    assert status == {"id": "n", "state": "REGISTERED", "resource": {"limit": {"memory": "2"}}}
    assert all(word in warnings for word in ("`gpu`", "`labels`", "rounded up"))


def test_an_environment_never_goes_where_viewers_see_it():
    instance = {"id": "a", "status": "FAILED", "environment": ["KEY=secret"]}
    for message in (instance, {"instance": instance, "signal": 1}):
        events, warnings = convert(message, AGENT, "allotd")
        assert "secret" not in json.dumps(events)
        assert "environment is dropped" in warnings


def test_a_stream_is_recognised_and_a_registration_tells_node_from_instance():
    assert [kind for kind, _, _ in Read(samples.KUDO).events] == [
        *("node.registered", "node.updated", "job.submitted", "allocation.ended")
    ]


words = st.text("abcé-/ 日", min_size=1, max_size=6)
amounts = st.integers(1, 10**6).map(str)
summaries = st.fixed_dictionaries({}, optional=dict.fromkeys(("cpu", "memory", "disk"), amounts))
resources = st.dictionaries(st.sampled_from(["limit", "usage"]), summaries, min_size=1)
ports = st.fixed_dictionaries({"source": st.integers(0, 65535), "destination": st.integers(0, 9)})
common = {"id": words, "status": st.sampled_from(SHARED)}
details = {
    **dict.fromkeys(("name", "uri", "ip"), words),
    "resource": resources,
    "ports": st.lists(ports, min_size=1, max_size=2),
}
instances = st.fixed_dictionaries({**common, "type": st.just("CONTAINER")}, optional=details)
statuses = st.fixed_dictionaries(common, optional={"description": words, "resource": resources})
nodes = st.fixed_dictionaries(
    {
        "id": words,
        "state": st.sampled_from(["REGISTERING", "REGISTERED", "UNREGISTERED", "FAILING"]),
    },
    optional={"statusDescription": words, "resource": resources},
)
quickly = settings(derandomize=True, deadline=None, max_examples=60)


@quickly
@given(instances, st.sampled_from([SCHEDULER, CONTROLLER, "allotd"]))
def test_an_instance_survives_a_round_trip(instance, other):
    assert convert(instance, AGENT, other, AGENT)[0] == [instance]


@quickly
@given(statuses, st.sampled_from([SCHEDULER, "allotd"]), st.sampled_from([None, "n1"]))
def test_a_status_survives_a_round_trip(status, other, node):
    assert convert(status, AGENT, other, AGENT, node_of=lambda _: node)[0] == [status]


@quickly
@given(nodes, st.sampled_from([SCHEDULER, "allotd"]))
def test_a_node_status_survives_a_round_trip(node, other):
    assert convert(node, CONTROLLER, other, CONTROLLER)[0] == [node]


@pytest.mark.parametrize(
    ("content", "format", "line", "cause"),
    [
        ('{"id": "a",\n"status": 9}', AGENT, 2, "not one of RUNNING"),
        ('{"id": "a", "status": true}', AGENT, 1, "not one of RUNNING"),
        ('{"id": "a", "status": "CRASHED"}', SCHEDULER, 1, "not one of RUNNING"),
        ('{"id": "a", "environment": []}', SCHEDULER, 1, "no field 'environment'"),
        ('{"id": "a", "status_description": ""}', SCHEDULER, 1, "statusDescription"),
        ('{"status": 1}', AGENT, 1, "needs its `id`"),
        ('{"id": "a", "resource": {"limit": {"cpu": "500m"}}}', AGENT, 1, "not a whole number"),
        ('{"id": "a", "resource": {"limit": {"cpu": -1}}}', AGENT, 1, "not a whole number"),
        ('{"id": "a", "resource": {"limit": {"disk": 1e12}}}', AGENT, 1, "too large"),
        ('{"id": "a", "status": 5}', None, 1, "give --from"),
    ],
)
def test_a_bad_message_names_its_line_and_cause(content, format, line, cause):
    refused(content, line, cause, format)
