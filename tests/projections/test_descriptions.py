import pytest

from allotd.events.facts import NodeUpdated
from allotd.projections.event_types import EVENT_TYPES
from tests.support.records import at, logged

NODE_FIELDS = [
    ("capacity", {"cpu": 8}, "8 cpu"),
    ("capacity", {}, "no capacity"),
    ("labels", {"rack": "a"}, "labels rack=a"),
    ("taints", [], "taints none"),
    ("heartbeat", 5, "heartbeat 5s"),
    ("max_tasks", 0, "at most 0 tasks"),
    ("address", "n1.example", "address n1.example"),
    ("usage", {"cpu": 7}, "using 7 cpu"),
    ("device_groups", [[0, 1], [2, 3]], "GPU groups 0,1 2,3"),
    ("device_groups", [], "GPU groups none"),
    ("unhealthy_devices", [0, 3], "unhealthy GPUs 0,3"),
    ("unhealthy_devices", [], "unhealthy GPUs none"),
    ("health_problem", "disk full", "health problem (disk full)"),
    ("health_problem", "", "health problem none"),
]


def described(type, **data):
    [record] = logged([at(0, type, "x", **data)])
    return EVENT_TYPES[record.data.__class__].describe(record)


@pytest.mark.parametrize("field", NodeUpdated.__struct_fields__)
def test_every_field_of_a_node_is_described(field):
    cases = [(value, text) for name, value, text in NODE_FIELDS if name == field]
    assert cases
    for value, text in cases:
        assert described("node.updated", **{field: value}) == f"updated: {text}"
        if field != "usage":
            assert text in described("node.registered", **{"capacity": {"cpu": 1}, field: value})


def test_whom_a_token_or_a_job_is_for_is_described():
    assert described("token.issued", role="agent", sha256="0", node="n1").endswith("for node n1")
    assert "for user ada" in described("job.submitted", tasks=[{"resources": {}}], user="ada")
