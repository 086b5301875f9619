import contextlib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.events import limits
from allotd.events.envelope import decode_events, encode_events
from allotd.events.errors import Refusal, TooLarge
from allotd.events.record import Record, decode_record, encode_record
from tests.support.builders import config, event, job, node, report

N1 = node("n1", cpu="500m")


def decode(*events):
    return decode_events(json.dumps(events).encode())


def tasks(*groups, **spec):
    groups = [{"resources": {"cpu": 1}, **group} for group in groups]
    return event("job.submitted", "j", {"tasks": groups, **spec})


def stored(posted):
    [each] = decode_events(posted)
    record = Record(1, "1", "agent", each.subject, 0.000001, 2.5, "admin", each.data)
    return record, encode_record(record, each.verbatim, each.extensions)


def test_one_event_an_array_and_ndjson_are_the_same():
    text = json.dumps(N1).encode()
    [expected] = decode_events(text)
    assert decode_events(b"\xef\xbb\xbf \n[%b]" % text) == [expected]
    assert decode_events(b"\r\n%b\r\n\n %b" % (text, text), ndjson=True) == [expected] * 2
    assert decode_events(encode_events([expected]))[0].data == expected.data


@pytest.mark.parametrize(("form", "ndjson"), [(b"%b", False), (b"[%b]", False), (b"%b\r\n", True)])
def test_space_around_an_event_does_not_count_towards_its_size(form, ndjson):
    def padded(size):
        text = b'{"type":"node.cordoned","subject":"n","data":{"reason":"%b"}}'
        return form % (b" %b " % (text % (b"x" * (size - len(text % b"")))))

    assert decode_events(padded(limits.EVENT_BYTES), ndjson=ndjson)
    with pytest.raises(TooLarge):
        decode_events(padded(limits.EVENT_BYTES + 1), ndjson=ndjson)


def test_the_log_keeps_the_senders_data_and_extensions():
    record, line = stored(
        b'{"type": "node.registered", "subject": "n1", "specversion": "1.0", "traceparent": "00-1",'
        b' "seq": 9, "principal": "eve", "data": {"labels": {},\n "capacity": {"memory": "2Gi"}}}'
    )
    assert line == (
        b'{"seq":1,"id":"1","source":"agent","type":"node.registered","subject":"n1",'
        b'"time":"1970-01-01T00:00:00.000001Z","recorded":"1970-01-01T00:00:02.500000Z",'
        b'"principal":"admin","data":{"labels":{},"capacity":{"memory":"2Gi"}},'
        b'"traceparent":"00-1"}'
    )
    assert decode_record(line) == record
    assert decode_events(line)[0].data == record.data


@pytest.mark.parametrize("data", ["", ', "data": null', ', "data": {}'])
def test_empty_data_may_be_left_out(data):
    _, line = stored(f'{{"type": "node.removed", "subject": "n1"{data}}}'.encode())
    assert line.endswith(b'"data":{}}')


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (7, "object"),
        ({"subject": "n1"}, "`type`"),
        ({"type": "node.removed"}, "`subject`"),
        ({**N1, "subject": ""}, "`subject` has 0 characters"),
        ({**N1, "subject": "a\nb"}, "`subject` holds a control character"),
        ({**N1, "subject": ".."}, "no URL can address"),
        ({**N1, "id": 42}, "`id`"),
        ({**N1, "id": "x" * 256}, "`id` has 256 characters"),
        ({**N1, "source": ""}, "`source`"),
        ({**N1, "time": 1_700_000_000}, "`time`"),
        ({**N1, "time": "1969-12-31T23:59:59Z"}, "before 1970"),
        ({**N1, "specversion": "0.3"}, "`specversion`"),
        ({**N1, "datacontenttype": "text/xml"}, "`datacontenttype`"),
        ({**N1, "data_base64": "e30="}, "`data` or `data_base64`, but not both"),
        ({**N1, "capacity": {"cpu": 1}}, "unknown field `capacity`"),
        ({**N1, "data": []}, "`data`"),
        ({**N1, "archived": json.loads("[" * 32 + "]" * 32)}, "nesting"),
        ({**config(), "subject": "n1"}, "is `cluster`"),
        (event("node.updated", "n1", {"capacity": 8}), "`data.capacity`"),
        (event("node.updated", "n1", {"heartbeat": 0}), "`data.heartbeat`"),
        (node("n1", {"rack": 1}), "`data.labels"),
        (node("n1", gpu=0.5), "whole number of devices"),
        (report("a", "n1", {"gpu": 2}, devices=[0]), "`data.devices` lists 1"),
        (report("a", "n1", {"gpu": 2}, devices=[0, 0]), "names a device twice"),
        (report("a", "n1", {"gpu": 1}, devices=[1024]), "`data.devices[0]`"),
        (report("a", "n1", {"gpu": 1025}), "1024 GPUs"),
        (event("allocation.status", "a", {"status": "lost"}), "`data.status`"),
        (event("allocation.ended", "a", {"outcome": "failed", "exit_code": 2**70}), "exit_code"),
        (event("node.drained", "n1", {"deadline": "soon"}), "`data.deadline`"),
        (event("job.updated", "j", {"time_limit": 0}), "`data.time_limit`"),
        (tasks(), "`data.tasks`"),
        (tasks({"count": 0}), "`data.tasks[0].count`"),
        (tasks({}, {"gpus": 1}), "unknown field `gpus` - at `data.tasks[1]`"),
        (tasks({"count": 60_000}, {"count": 40_001}), "100001 in all"),
        (tasks({"name": "1"}, {}), "the same `name`"),
        (tasks({"min_available": 2}), "`data.tasks[0].min_available`"),
        (tasks({"count": 2}, min_available=3), "`data.min_available`"),
        (tasks({}, min_available="most"), "`data.min_available`"),
        (tasks({"selector": {"rack": []}}), "allows no value"),
        (tasks({"env": {"A=B": "c"}}), "`data.tasks[0].env`"),
        (tasks({"command": "ls -l"}), "`data.tasks[0].command`"),
        (tasks({"command": ["a\0"]}), "NUL"),
        (tasks({}, priority=2**31), "`data.priority`"),
        (tasks({}, retries=-1), "`data.retries`"),
        (tasks({}, on_lost="ignore"), "`data.on_lost`"),
    ],
)
def test_a_bad_event_is_named_with_its_position(bad, cause):
    with pytest.raises(Refusal, match=re.escape(cause)) as caught:
        decode(N1, bad)
    assert (caught.value.status, caught.value.index) == (400, 1)


@pytest.mark.parametrize("padding", [b"", b" " * 60], ids=["short", "long"])
def test_a_batch_is_limited_in_both_forms(padding):
    line = b'{"type":"node.removed","subject":"n"}' + padding
    full = [line] * limits.BATCH_EVENTS
    assert len(decode_events(b"[%b]" % b",".join(full))) == limits.BATCH_EVENTS
    with pytest.raises(TooLarge):
        decode_events(b"[%b]" % b",".join([*full, line]))
    with pytest.raises(TooLarge):
        decode_events(b"\n".join([*full, line]), ndjson=True)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
SAMPLES = [
    {**N1, "id": "1", "source": "s", "time": "2020-01-01T00:00:00Z", "trace": "x"},
    report("a", "n1", {"gpu": 1}, job="j", devices=[0]),
    job("j", {"cpu": 1}, time_limit="1h", after=["k"], min_available="all"),
    event("node.drained", "n1", {"deadline": "1h"}),
    config(reserve_after=1, queues=[{"name": "a", "weight": 2, "max": {"cpu": 1}}]),
]


@st.composite
def damaged(draw, value):
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 9)) == 9:
        return draw(ANYTHING)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = draw(damaged(value[key]))
    return copy


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(SAMPLES).flatmap(damaged))
def test_a_damaged_event_is_refused_or_can_be_replayed(sample):
    with contextlib.suppress(Refusal):
        record, line = stored(json.dumps([sample]).encode())
        assert decode_record(line) == record
