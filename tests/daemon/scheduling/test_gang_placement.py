"""Gangs that a single greedy pass gets wrong: elastic, evicting, exclusive or of unlike tasks."""

from collections import Counter

import pytest

from tests.support.builders import config, ended, event, gang, job, node, report
from tests.support.rig import Rig

CPU = {"cpu": 1}
EVICTING = {"preemption_delay": 0, "evict_for": ["priority"]}


def racks(**sizes):
    """`a1=4` is rack 1 of zone a, with four nodes of one core."""
    return [
        node(f"{rack}-{number}", {"zone": rack[0], "rack": rack}, cpu=1)
        for rack, size in sizes.items()
        for number in range(size)
    ]


def mixed(name, *tasks, **spec):
    return event("job.submitted", name, {"tasks": tasks, "min_available": "all", **spec})


def exclusive(count=1, **resources):
    return {"resources": resources or CPU, "exclusive": True, "count": count}


def nodes_of(rig, name):
    return sorted(each.node for each in rig.active() if each.job == name)


def racks_of(rig, name):
    return Counter(node[:2] for node in nodes_of(rig, name))


def limited(**most):
    return config(queues=[{"name": "default", "max": most}], **EVICTING)


@pytest.mark.parametrize("placement", ["lookahead", "binpack", "spread"])
@pytest.mark.parametrize(
    ("sizes", "count", "used"),
    [
        ({"a1": 1, "a2": 4, "a3": 1}, 3, {"a2": 3}),
        ({"a1": 2, "a2": 5, "a3": 4}, 4, {"a3": 4}),
        ({"a1": 3, "b1": 3, "b2": 2, "c1": 1}, 5, {"b1": 3, "b2": 2}),
    ],
)
def test_the_tasks_beyond_a_gangs_minimum_stay_with_it(placement, sizes, count, used):
    rig = Rig()
    rig.step(config(topology=["zone", "rack"], placement=placement), *racks(**sizes))
    rig.step(gang("g", CPU, count, min_available=2))
    assert racks_of(rig, "g") == used


def test_a_task_that_joins_its_gang_later_prefers_its_rack():
    rig = Rig()
    rig.step(config(topology=["rack"]), *racks(a2=2), gang("g", CPU, 3, min_available=2))
    rig.step(*racks(a1=1, a3=1), node("a2-9", {"rack": "a2"}, cpu=8))
    assert racks_of(rig, "g") == {"a2": 3}


@pytest.mark.parametrize("minimum", [2, 3])
def test_a_gang_that_starts_by_evicting_takes_one_rack(minimum):
    rig = Rig()
    rig.step(config(topology=["rack"], **EVICTING), *racks(a1=1, a2=2, a3=4, a4=1))
    rig.step(job("low", CPU, 8))
    rig.step(gang("g", CPU, 3, priority=1, min_available=minimum))
    rig.stop_victims()
    assert racks_of(rig, "g") == {"a3": 3}
    assert len(rig.logged("allocation.preempted")) == 3


def test_an_evicting_gang_takes_the_rack_with_the_cheapest_victims():
    rig = Rig()
    rig.step(config(topology=["rack"], **EVICTING), *racks(**{f"a{n}": 2 for n in range(9)}))
    for name in rig.state.nodes:
        task = {"resources": CPU, "nodes": [name]}
        rig.step(mixed(name, task, priority={"a0-0": 0, "a7-0": 1, "a7-1": 1}.get(name, 2)))
    rig.step(gang("g", CPU, 2, priority=3))
    rig.stop_victims()
    assert racks_of(rig, "g") == {"a7": 2}


def test_an_evicting_gang_spans_racks_if_none_can_be_cleared():
    rig = Rig()
    rig.step(config(topology=["rack"], **EVICTING), *racks(a1=1, a2=2, a3=1, a4=2))
    rig.step(job("low", CPU, 6))
    rig.step(gang("g", CPU, 4, priority=1))
    rig.stop_victims()
    assert racks_of(rig, "g") == {"a2": 2, "a4": 2}


@pytest.mark.parametrize(
    ("most", "task"),
    [
        ({"cpu": 4}, exclusive()),
        ({"cpu": 100}, exclusive(2)),
        ({"gpu": 1}, exclusive()),
        ({"cpu": 64, "gpu": 2}, exclusive()),
    ],
)
def test_an_exclusive_job_whose_nodes_pass_its_max_can_never_start(most, task):
    rig = Rig()
    rig.step(limited(**most), node("a", cpu=64, gpu=8), node("b", cpu=96, gpu=2))
    rig.step(job("low", CPU, 4))
    rig.step(mixed("whole", task, priority=1))
    why = rig.why(rig.state.jobs["whole"])
    assert (why.never, why.reason) == (True, "queue_max")
    assert "whole node" in why.message
    rig.advance(1000)
    rig.step(ended(rig.active()[0].id), job("next", CPU))
    assert nodes_of(rig, "next")
    assert not rig.logged("allocation.preempted") + rig.logged("job.reserved")


def test_an_exclusive_job_starts_once_foreign_work_leaves_less_than_its_max():
    rig = Rig()
    rig.step(limited(cpu=60), node("a", cpu=64), mixed("whole", exclusive()))
    assert rig.why(rig.state.jobs["whole"]).never
    rig.step(report("system", "a", {"cpu": 4}))
    assert nodes_of(rig, "whole") == ["a"]


@pytest.mark.parametrize("busy", [False, True])
def test_an_exclusive_job_takes_the_node_that_its_max_allows(busy):
    rig = Rig()
    rig.step(limited(cpu=8), node("cores", cpu=64), node("gpus", cpu=8, gpu=8, memory="1Ti"))
    if busy:
        rig.step(mixed("low", {"resources": {"gpu": 1}}))
    rig.step(mixed("whole", exclusive(), priority=1))
    rig.stop_victims()
    assert nodes_of(rig, "whole") == ["gpus"]


@pytest.mark.parametrize("scale", [1, 200])
def test_a_mixed_gang_leaves_the_empty_nodes_to_its_exclusive_tasks(scale):
    rig = Rig(checked=False)
    rig.step(*(node(f"used{n}", cpu=8) for n in range(scale)))
    rig.step(mixed("other", {"resources": CPU, "count": scale, "max_per_node": 1}))
    rig.step(*(node(f"empty{n}", cpu=4) for n in range(scale)))
    rig.step(mixed("g", exclusive(scale), {"resources": {"cpu": 2}, "count": 3 * scale}))
    assert len(nodes_of(rig, "g")) == 4 * scale


def test_a_gang_of_unlike_tasks_starts_where_the_largest_first_would_not_fit():
    rig = Rig()
    rig.step(node("a", cpu=7), node("b", cpu=6))
    rig.step(mixed("g", *({"resources": {"cpu": cpu}} for cpu in (4, 3, 3, 3))))
    assert nodes_of(rig, "g") == ["a", "a", "b", "b"]
