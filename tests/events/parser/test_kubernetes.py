import json
import math
from fractions import Fraction

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.events.parser.entries import Reading
from allotd.events.parser.formats import is_stream, read_entries
from allotd.events.parser.text.source import Source
from tests.events.parser import samples
from tests.events.parser.reading import GIB, Read, refused


def container(cpu, name="main", **more):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **more}


def pod(*containers, status=None, about=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p", "uid": "u", **(about or {})},
        "spec": {"nodeName": "k1", "containers": containers, **spec},
        "status": {"phase": "Running", **(status or {})},
    }


def watch(*changes):
    return "".join(json.dumps({"type": kind, "object": each}) + "\n" for kind, each in changes)


def test_a_list_of_nodes_and_pods():
    read = Read(samples.KUBERNETES)
    node = {
        "capacity": {"cpu": 7.5, "disk": 1000, "gpu": 2, "memory": 2**20},
        "labels": {"nvidia.com/gpu.product": "A10", "edge": "no", "gpu.model": "A10"},
        "taints": ["team=ml", "no-agent=kubernetes"],
        "max_tasks": 110,
    }
    held = {"node": "k1", "resources": {"cpu": 0.25, "gpu": 1}, "static": True}
    assert read.events == [
        ("node.registered", "k1", node),
        ("node.cordoned", "k1", {"reason": "in Kubernetes: cordoned"}),
        ("allocation.reported", "pod:shop/web:u1", held),
    ]
    assert read.reading.passed_over == {"pods without a node": 1}
    assert read.warned("PreferNoSchedule")


SIDECAR, INIT = container("200m", "side", restartPolicy="Always"), container(2, "init")
INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]


def resized(granted, actual, name="main"):
    return {**container(actual, name), "allocatedResources": {"cpu": granted}}


@pytest.mark.parametrize(
    ("given", "cpu"),
    [
        (pod(container(1), initContainers=[SIDECAR, INIT], overhead={"cpu": "100m"}), 2.3),
        (pod(container(1), initContainers=[INIT, SIDECAR], overhead={"cpu": "100m"}), 2.1),
        (pod(container(2), container("0.5", "b"), initContainers=[SIDECAR, INIT]), 2.7),
        (pod(container(1), resources={"requests": {"cpu": 3}}, overhead={"cpu": 1}), 4),
        (pod(container(1), resources={"limits": {"cpu": 3}}), 1),
        (pod({"name": "main"}, resources={"limits": {"cpu": 3}}), 3),
        (pod(container(4), status={"containerStatuses": [resized(2, 1)]}), 4),
        (pod(container(1), status={"containerStatuses": [resized(1, 3)]}), 3),
        (
            pod(
                container(9),
                status={"containerStatuses": [resized(2, 1)], "conditions": INFEASIBLE},
            ),
            2,
        ),
        (
            pod(
                *(container(1, "a"), container(3, "b")),
                status={"containerStatuses": [resized(1, 3, "a"), resized(3, 1, "b")]},
            ),
            4,
        ),
    ],
)
def test_a_pod_holds_its_effective_request(given, cpu):
    assert Read(json.dumps(given)).data["resources"] == {"cpu": cpu}


UNITS = {"m": Fraction(1, 1000), "": 1, "k": 1000, "M": 10**6, "Ki": 1024, "Mi": 2**20, "e2": 100}


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**7), st.sampled_from(list(UNITS)))
def test_quantities_are_exact(hundredths, unit):
    text = f"{hundredths // 100}.{hundredths % 100:02}{unit}"
    given = pod({"name": "main", "resources": {"limits": {"memory": text}}})
    size = math.ceil(Fraction(hundredths, 100) * UNITS[unit])
    assert Read(json.dumps(given)).data["resources"] == {"memory": size}


WATCH = watch(
    ("ADDED", pod(container(1))),
    ("MODIFIED", pod(container(1), about={"labels": {"a": "b"}})),
    ("BOOKMARK", {"kind": "Pod", "metadata": {"resourceVersion": "5"}}),
    ("MODIFIED", pod(container(2))),
    ("DELETED", pod(container(2))),
)


@pytest.mark.parametrize("piece", [1, 7, 10_000])
def test_a_watch_reads_the_same_in_pieces_of_any_size(piece):
    text = WATCH.encode()
    pieces = (text[at : at + piece] for at in range(0, len(text), piece))
    events = Read(Source("f", pieces)).events
    assert [data.get("resources") or data["outcome"] for _, _, data in events] == [
        *({"cpu": 1}, {"cpu": 2}, {"cpu": 2}),
        "stopped",
    ]


def test_a_failed_pod_keeps_its_exit_code():
    ended = {"name": "main", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    failed = pod(container(1), status={"phase": "Failed", "containerStatuses": [ended]})
    end = {"outcome": "failed", "exit_code": 137, "message": "OOMKilled"}
    assert Read(watch(("DELETED", failed))).events[-1][2] == end


def test_a_live_stream_reports_bad_records_and_goes_on():
    good = watch(("ADDED", pod(container(1))))
    bad = watch(("ADDED", pod(container("1x"))), ("ERROR", {"message": "too old"}))
    read = Read(f'noise\n{bad}{{"type": "ADD\nnonsense\n{good[:-2]}\n{good}', is_live=True)
    assert read.data["resources"] == {"cpu": 1}
    assert read.warned(
        "line 2: cpu: '1x'", "line 3: the watch failed: too old", "line 4: not valid"
    )


def test_a_yaml_watch_gives_each_event_at_once_and_goes_on_past_a_bad_one():
    def arriving():
        yield b"object: [\ntype: ADDED\n---\n"
        yield yaml.safe_dump({"object": pod(container(1)), "type": "ADDED"}).encode()
        pytest.fail("it waited for the next event")

    warnings = []
    reading = Reading(on_warning=warnings.append, is_live=True)
    entry = next(read_entries(Source("f", arriving()), reading))
    assert (entry.line, entry.events[0].data.resources.numbers) == (4, {"cpu": 1})
    assert "not valid YAML" in warnings[0]


@pytest.mark.parametrize(
    ("about", "last"),
    [
        ({"deletionGracePeriodSeconds": 0}, "allocation.ended"),
        ({"deletionGracePeriodSeconds": 0, "finalizers": ["a"]}, "allocation.status"),
        ({"deletionGracePeriodSeconds": 30}, "allocation.status"),
    ],
)
def test_a_deletion_shows_without_watch_events(about, last):
    deleted = pod(container(1), about={"deletionTimestamp": "2026-01-05T09:30:00Z", **about})
    assert Read(json.dumps(deleted)).events[-1][0] == last


def test_a_yaml_list_that_is_cut_short_is_refused():
    refused(samples.KUBERNETES.removesuffix("kind: List\n"), 1, "cut short")


def test_a_watch_is_a_stream_and_a_list_is_not():
    assert is_stream(Source.of(WATCH))
    assert is_stream(Source("f", [b"noise\n", WATCH.encode()]))
    assert not is_stream(Source.of('{"apiVersion":"v1","kind":"List","metadata":{},"items":['))
    assert is_stream(Source.of(json.dumps(pod(container(1)), indent=4)))
    assert not is_stream(Source.of('{\n "apiVersion": "v1",\n "items": [\n{'))
    assert not is_stream(Source.of('{"kind":"PodList","metadata":{},"items":['))
    assert not is_stream(Source.of(samples.KUBERNETES))


def test_the_servers_own_lists_name_the_kind_only_once():
    item = {"metadata": {"name": "k"}, "status": {"allocatable": {"cpu": "2"}}}
    read = Read(json.dumps({"kind": "NodeList", "apiVersion": "v1", "items": [item]}))
    assert read.data["capacity"] == {"cpu": 2}


def test_a_batch_job():
    read = Read(samples.BATCH_JOB)
    task = {
        "resources": {"cpu": 2, "memory": GIB},
        "count": 2,
        "entrypoint": ["perl"],
        "command": ["-e", "1"],
        "image": "perl",
        "env": {"DIGITS": "010"},
        "selector": {"disk": "ssd"},
        "tolerations": ["spot", "team=ml"],
    }
    job = {"tasks": [task], "time_limit": 600, "retries": 6}
    assert read.events == [("job.submitted", "maths/pi", job)]
    assert read.warned("line 12: `volumes`")


def test_a_job_that_has_run_is_not_run_again():
    assert Read(samples.BATCH_JOB + "status: {succeeded: 2}").events == []


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (samples.KUBERNETES.replace("1024Ki", "1024K"), 15, "unknown unit 'K'"),
        (samples.KUBERNETES.replace("Pending", "Asleep"), 36, "not one of"),
        (samples.BATCH_JOB.replace("limits", "limit"), 20, "did you mean `limits`?"),
        (samples.BATCH_JOB.replace("completions: 2", "completions: 010"), 6, "octal"),
        ('{"apiVersion": "v1", "items": [\n' + json.dumps(pod(container(1))), 2, "found the end"),
        (WATCH + "{", 6, "not valid JSON"),
        ("NAME   STATUS\nk1     Ready", None, "-o json"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_object_names_its_line_and_cause(content, line, cause):
    refused(content, line, cause)
