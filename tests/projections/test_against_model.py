"""Any order and repetition of the same facts gives the state of a plain model."""

import math
import os
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.events.record import decode_record, encode_record
from allotd.projections.projection import Projection
from tests.projections.model import Model, total
from tests.support.builders import config, event, stamp
from tests.support.replay import readable
from tests.support.rig import Rig

EXAMPLES = int(os.environ.get("ALLOTD_TEST_EXAMPLES", "120"))
START = 1_700_000_000
QUEUES = config(actions=[], queues=[{"name": "a", "max": {"cpu": 2}, "queues": [{"name": "b"}]}])
TASKS = [
    {"name": "ps", "count": 1, "resources": {"cpu": 1}},
    {"name": "worker", "count": 2, "resources": {"cpu": 2, "gpu": 0.5}},
]
SUBMISSIONS = [
    event("job.submitted", "j1", {"tasks": TASKS, "queue": "a.b"}),
    event("job.submitted", "j2", {"tasks": TASKS[::-1], "queue": "a"}),
]


def one(*choices):
    return st.sampled_from(choices)


def facts(type, subjects, required, **optional):
    data = st.fixed_dictionaries(required, optional=optional)
    return st.builds(event, st.just(type), subjects, data)


def on_fitting_devices(fact):
    data = dict(fact["data"])
    devices = data.pop("devices", [])[: math.ceil(data["resources"].get("gpu", 0))]
    enough = devices and len(devices) >= data["resources"]["gpu"]
    return {**fact, "data": {**data, "devices": devices} if enough else data}


NODES, ALLOCATIONS = one("n1", "n2", "n3"), one("a1", "a2", "a3", "a4")
CAPACITY = one({"cpu": 4}, {"cpu": 8, "gpu": 2}, {"cpu": 2, "memory": 8, "gpu": 4})
SIZE = one({"cpu": 1}, {"cpu": 5, "memory": 2}, *({"cpu": 1, "gpu": n} for n in (0.25, 0.75, 1, 2)))
MARKS = {"labels": one({}, {"rack": "a"}, {"os": "linux"}), "taints": one([], ["spot"])}
MESSAGE = one("one", "another")
REGISTERED = facts("node.registered", NODES, {"capacity": CAPACITY}, **MARKS)
REPORTED = facts(
    "allocation.reported",
    ALLOCATIONS,
    {"node": NODES, "resources": SIZE},
    job=one("j1", "j2", "never submitted"),
    task=one("ps", "worker", "other"),
    devices=st.permutations(range(4)),
    static=st.booleans(),
).map(on_fitting_devices)
OTHER = st.one_of(
    facts("node.updated", NODES, {}, capacity=CAPACITY, usage=SIZE, **MARKS),
    facts("node.removed", NODES, {}),
    facts(
        "allocation.status",
        ALLOCATIONS,
        {"status": one("starting", "running", "stopping")},
        message=MESSAGE,
        usage=SIZE,
    ),
    facts(
        "allocation.ended",
        ALLOCATIONS,
        {"outcome": one("succeeded", "failed", "stopped")},
        exit_code=one(0, 1),
        message=MESSAGE,
    ),
)


@st.composite
def deliveries(draw):
    """Two orders of the same events, with repeats. Few times are in use, so that many tie."""
    events = [
        *draw(st.lists(REGISTERED, min_size=2, max_size=5)),
        *draw(st.lists(REPORTED, min_size=3, max_size=9)),
        *draw(st.lists(OTHER, min_size=2, max_size=9)),
        *SUBMISSIONS,
    ]
    ids = draw(st.permutations(range(len(events))))
    events = [
        {**each, "id": str(id), "source": draw(one("x", "y")), "time": draw(st.integers(0, 5))}
        for each, id in zip(events, ids, strict=True)
    ]
    repeats = st.lists(st.sampled_from(events), max_size=3)
    return [draw(st.permutations(events + draw(repeats))) for _ in range(2)]


def delivered(facts):
    """A rig that has been posted each fact in turn. Its scheduler never runs."""
    rig = Rig(now=START + 60)
    for fact in [{**QUEUES, "time": 0}, *facts]:
        rig.post({**fact, "time": stamp(START + fact["time"])})
        yield rig


def nonzero(amounts):
    return {name: amount for name, amount in amounts.items() if amount}


def check_nodes(seen, model):
    assert seen["nodes"].keys() == model.nodes.keys()
    for id, view in seen["nodes"].items():
        assert model.nodes[id].items() <= view.items()
        charges = model.charges(id)
        assert {name: nonzero(view[name]) for name in charges} == charges
        left = Counter(view["capacity"])
        left.subtract(total(model.active(node=id)))
        assert nonzero(view["available"]) == nonzero(left)
        rooms = [*left.values(), *(device["available"] for device in view["devices"])]
        assert view["overcommitted"] == (min(rooms) < 0)
        check_devices(view, seen["allocations"], model)


def check_devices(node, allocations, model):
    """Which devices are derived is free, but they are as many as are needed, and are charged."""
    taken = Counter()
    for id, expected in model.allocations.items():
        gpu, devices = expected["resources"].get("gpu", 0), allocations[id]["devices"]
        if gpu and expected in model.active(node=node["id"]):
            if "devices" not in expected:
                assert len(set(devices)) == min(math.ceil(gpu), len(node["devices"]))
            taken.update(dict.fromkeys(devices, min(gpu, 1)))
    assert [1 - each["available"] for each in node["devices"]] == [
        taken[index] for index in range(len(node["devices"]))
    ]


def check(seen, model):
    check_nodes(seen, model)
    assert seen["allocations"].keys() == model.allocations.keys()
    for id, expected in model.allocations.items():
        assert {name: seen["allocations"][id][name] for name in expected} == expected
    for id in model.specs:
        assert seen["jobs"][id]["allocated"] == total(model.active(job=id))
        assert seen["jobs"][id]["pending"] == model.pending(id)
    for queue, jobs in {"a": {"j1", "j2"}, "a.b": {"j1"}, "default": set()}.items():
        own = [each for each in model.active() if each["job"] in jobs & model.specs.keys()]
        assert seen["queues"][queue]["allocated"] == total(own)
    assert {fact["id"] for fact in seen["parked"]} == {id for _, _, id in model.parked}


def without_order(seen):
    parked = sorted((each["id"], each["waits_for"], each["missing"]) for each in seen["parked"])
    jobs = {id: {**job, "number": None} for id, job in seen["jobs"].items()}
    return {**seen, "parked": parked, "jobs": jobs}


@settings(derandomize=True, deadline=None, max_examples=EXAMPLES)
@given(deliveries())
def test_the_same_facts_give_the_same_books(orders):
    for count, first in enumerate(delivered(orders[0])):
        check(readable(first.state), Model(orders[0][:count]))
    *_, second = delivered(orders[1])
    assert without_order(readable(second.state)) == without_order(readable(first.state))

    replayed = Projection()
    for record in first.records:
        replayed.apply(decode_record(encode_record(record)))
    assert readable(replayed) == readable(first.state)
