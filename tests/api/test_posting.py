"""The forms in which events arrive, and what is refused."""

import base64
import gzip
import json
import zlib

import pytest
from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent
from prometheus_client.parser import text_string_to_metric_families

from allotd.events import limits
from tests.support.builders import event, job, node, path, report, stamp

N1, N2 = node("n1", cpu=8), node("n2", cpu=4)
ARRAY = json.dumps([N1, N2]).encode()


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"Content-Type": "application/json"}, ARRAY),
        ({"Content-Type": "application/x-www-form-urlencoded"}, ARRAY),
        ({"Content-Type": "application/cloudevents-batch+json; charset=UTF-8"}, ARRAY),
        ({"Content-Type": "application/x-ndjson"}, f"{json.dumps(N1)}\r\n\r\n{json.dumps(N2)}"),
        ({"Content-Encoding": "gzip"}, gzip.compress(ARRAY)),
        ({"Content-Encoding": "gzip"}, gzip.compress(ARRAY[:50]) + gzip.compress(ARRAY[50:])),
        ({"Content-Encoding": "GZIP"}, gzip.compress(ARRAY + b" " * 2**20)),
        ({"Content-Encoding": "deflate"}, zlib.compress(ARRAY)),
    ],
    ids=["json", "curl", "batch", "ndjson", "gzip", "joined gzip", "long gzip", "deflate"],
)
async def test_every_form_of_a_batch_gives_the_same_books(cluster, headers, body):
    answer = await cluster.request("POST", "/v1/events", headers=headers, data=body)
    assert [result["outcome"] for result in answer.json["results"]] == ["applied", "applied"]
    assert (await cluster.get("/v1/cluster"))["capacity"] == {"cpu": 12}


@pytest.mark.parametrize("mode", [http.to_binary_event, http.to_structured_event])
async def test_events_made_by_the_cloudevents_sdk_are_taken(cluster, mode):
    attributes = {
        "type": "node.registered",
        "subject": "rack 1/nœud%20",
        "source": "https://inventory.example/nodes",
        "id": "42",
        "datacontenttype": "application/json",
        "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
    }
    message = mode(CloudEvent(dict(attributes), {"capacity": {"cpu": "500m"}}))
    for outcome in ("applied", "duplicate"):
        answer = await cluster.request(
            "POST", "/v1/events", headers=message.headers, data=message.body
        )
        assert answer.json["results"][0]["outcome"] == outcome
    assert (await cluster.get(path("nodes", attributes["subject"])))["capacity"] == {"cpu": 0.5}
    [record] = await cluster.items("/v1/events", type="node.registered")
    assert (record["source"], record["traceparent"]) == (
        attributes["source"],
        attributes["traceparent"],
    )


async def test_a_binary_events_body_can_hold_only_its_data(cluster):
    headers = {"ce-type": "node.removed", "ce-subject": "n1"}
    answer = await cluster.request("POST", "/v1/events", headers=headers, data='{},"subject":"n2"')
    assert (answer.status, answer.json["index"]) == (400, 0)
    assert (await cluster.request("POST", "/v1/events", headers=headers)).status == 200


@pytest.mark.parametrize(
    ("header", "subject"),
    [
        ('"quoted node"', "quoted node"),
        (r'"a \"b\" \\ %E7%AF%80"', 'a "b" \\ 節'),
        ("%22kept%22", '"kept"'),
        ('"100%2525"', "100%25"),
        ('5" disk', '5" disk'),
    ],
)
async def test_a_header_is_unquoted_and_then_percent_decoded_once(cluster, header, subject):
    headers = {"ce-type": '"node.registered"', "ce-subject": header, "ce-specversion": '"1.0"'}
    answer = await cluster.request("POST", "/v1/events", headers=headers, json=N1["data"])
    assert answer.status == 200
    assert [each["id"] for each in await cluster.items("/v1/nodes")] == [subject]


def in_base64(text, **more):
    encoded = base64.b64encode(text).decode()
    return {"type": "node.registered", "subject": "n1", "data_base64": encoded, **more}


async def test_data_may_come_in_base64(cluster):
    await cluster.post(in_base64(b'{\n"capacity": {"cpu": 3}}', datacontenttype="Application/JSON"))
    [record] = await cluster.items("/v1/events", type="node.registered")
    assert (record["data"], "data_base64" in record) == ({"capacity": {"cpu": 3}}, False)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (in_base64(b'{"capacity": {}}', data={"capacity": {}}), "not both"),
        (in_base64(b"", data_base64="no!"), "data_base64"),
        (in_base64(b'{"capacity": {}}, "subject": "n2"'), "must encode JSON"),
        (in_base64(b'{"capacity": {}, "address": "\xff"}'), "UTF-8"),
        (in_base64(b"[" * 5000), "nesting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_base64_data_is_refused(cluster, bad, cause):
    answer = await cluster.try_post(bad)
    assert answer.status == 400
    assert cause in answer.json["detail"]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


BAD_EVENTS = [
    (event("node.exploded", "n1"), 400, "node.exploded"),
    (event("node.registered", "n1", {"capacity": {}, "colour": "red"}), 400, "colour"),
    (event("node.registered", "n1"), 400, "capacity"),
    (event("job.admitted", "j1"), 403, "decision"),
    ({**N1, "source": "allotd"}, 403, "allotd"),
    ({**N1, "time": "2027-01-05T09:30:00"}, 400, "time"),
    ({**N1, "time": stamp(2**33)}, 400, "time"),
    (node("n1", cpu=-1), 400, "negative"),
    (node("n1", cpu="2 cores"), 400, "cpu"),
    (node("n1", memory="2GB"), 400, "unit"),
    (node("n1", memory=limits.QUANTITY_UNITS + 1), 400, "too large"),
    (node("n1", gpu=limits.NODE_GPUS + 1), 400, "1024"),
    (node("n1", **{f"r{n}": 1 for n in range(limits.RESOURCE_NAMES + 1)}), 400, "64"),
    (node("n" * (limits.ID_CHARACTERS + 1)), 400, "255"),
    (node("n1", {"note": "x" * limits.EVENT_BYTES}), 413, str(limits.EVENT_BYTES)),
    (node("n1", {"note": nested(limits.NESTING)}), 400, "nesting"),
    (job("j1", {"cpu": 1}, count=limits.JOB_TASKS + 1), 400, "100000"),
    (job("j1", {"gpu": 1.5}), 400, "gpu"),
    (job("j1", {"cpu": 1}, queue="nowhere"), 422, "nowhere"),
    (event("job.cancelled", "ghost"), 422, "ghost"),
]


async def test_a_bad_event_is_named_and_its_whole_batch_is_refused(cluster):
    head = await cluster.writer.store.head()
    for bad, status, cause in BAD_EVENTS:
        answer = await cluster.try_post(N2, bad)
        assert answer.headers["Content-Type"] == "application/problem+json"
        assert (answer.status, answer.json["status"], answer.json["index"]) == (status, status, 1)
        assert cause in answer.json["detail"]
    assert await cluster.writer.store.head() == head


async def test_a_bad_body_is_named_and_logs_nothing(cluster):
    head = await cluster.writer.store.head()
    zipped = {"Content-Encoding": "gzip"}
    for headers, body, status, cause in [
        ({}, b"", 400, "JSON"),
        ({}, ARRAY[:-1], 400, "JSON"),
        ({}, b"[" * 100_000, 400, "nesting"),
        ({}, b'{"type": "node.removed", "subject": "\xff"}', 400, "UTF-8"),
        ({}, json.dumps([N1] * (limits.BATCH_EVENTS + 1)), 413, "10000"),
        (zipped, ARRAY, 400, "damaged"),
        (zipped, gzip.compress(ARRAY)[:-4], 400, "cut short"),
        (zipped, gzip.compress(ARRAY + b" " * limits.BODY_BYTES), 413, str(limits.BODY_BYTES)),
        ({"Content-Encoding": "br"}, ARRAY, 415, "gzip"),
    ]:
        answer = await cluster.request("POST", "/v1/events", headers=headers, data=body)
        assert (answer.status, cause in answer.json["detail"]) == (status, True), answer.json
    assert await cluster.writer.store.head() == head


async def test_input_right_at_each_limit_is_taken(cluster):
    name = "n" * limits.ID_CHARACTERS
    resources = {f"r{n}": 1 for n in range(limits.RESOURCE_NAMES - 2)}
    await cluster.post(
        node(name, gpu=limits.NODE_GPUS, memory=limits.QUANTITY_UNITS, **resources),
        job("j1", {"licence": 1}, count=limits.JOB_TASKS),
    )
    batch = [report("backup", name, {"cpu": 1})] * limits.BATCH_EVENTS
    body = gzip.compress(json.dumps(batch).encode().ljust(limits.BODY_BYTES), 1)
    headers = {"Content-Encoding": "gzip"}
    answer = await cluster.request("POST", "/v1/events", headers=headers, data=body)
    assert len(answer.json["results"]) == limits.BATCH_EVENTS


@pytest.mark.parametrize("name", ["two words", "größe", "_x", "c++", 'a"b\\c', "<b>"])
async def test_any_name_is_a_resource(cluster, name):
    await cluster.step(node("n1", **{name: 2}), job("j", {name: "1500m"}))
    assert (await cluster.get("/v1/nodes/n1"))["available"] == {name: 0.5}
    metrics = (await cluster.request("GET", "/metrics")).body.decode()
    samples = (
        each for family in text_string_to_metric_families(metrics) for each in family.samples
    )
    assert name in {each.labels.get("resource") for each in samples}
