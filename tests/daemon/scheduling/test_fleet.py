"""Topology, groups of devices, unhealthy devices, windows and `consolidate`."""

from collections import Counter

import pytest

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.daemon.server.writer.pending_commit import PendingCommit
from allotd.events.errors import Invalid, Unprocessable
from allotd.projections.checks.lookups import Lookups
from allotd.projections.fit import gangs
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.state.nodes import Node
from tests.support.builders import config, eager, ended, event, gang, job, node
from tests.support.rig import Rig

CPU = {"cpu": 1}
HALVES = [[0, 1, 2, 3], [4, 5, 6, 7]]
MOVING = config(actions=["allocate", "consolidate"], placement="spread", preemption_delay=0)


def racks(**sizes):
    """`a1=4` is rack 1 of zone a, with four nodes of one core."""
    return [
        node(f"{rack}-{number}", {"zone": rack[0], "rack": rack[1]}, cpu=1)
        for rack, size in sizes.items()
        for number in range(size)
    ]


def gpus(name, count=8, **data):
    return event("node.registered", name, {"capacity": {"gpu": count}, **data})


def window(name="w", **data):
    return event("window.opened", name, {"start": 100, "end": 200, "nodes": ["n"], **data})


def of(rig, job):
    return [each for each in rig.active() if each.job == job]


@pytest.mark.parametrize(
    ("size", "used"),
    [
        (3, {"b1": 3}),
        (5, {"a1": 5}),
        (7, {"b1": 3, "b2": 4}),
        (8, {"a1": 6, "a2": 2}),
        (11, {"a1": 6, "a2": 2, "a3": 1, "c1": 2}),
    ],
)
def test_a_gang_takes_the_narrowest_and_tightest_domain_or_else_the_fewest(size, used):
    rig = Rig()
    rig.step(config(topology=["zone", "rack"]), *racks(a1=6, a2=2, a3=1, b1=3, b2=4, c1=2))
    rig.step(gang("g", CPU, size))
    assert Counter(each.node[:2] for each in rig.active()) == used
    assert rig.why(rig.state.jobs["g"]).numbers["rack"] == len(used)


def test_a_tasks_gpus_come_from_one_group_on_any_node_that_has_one():
    rig = Rig()
    rig.step(config(placement="binpack"), gpus("a", device_groups=HALVES))
    for name, count in (("one", 1), ("four", 4), ("two", 2)):
        rig.step(job(name, {"gpu": count}))
    assert [each.placement.devices for each in rig.active()] == [(0,), (4, 5, 6, 7), (1, 2)]
    rig.step(
        gpus("b", device_groups=HALVES, unhealthy_devices=[0, 1, 4, 5]),
        gpus("c", device_groups=HALVES),
    )
    rig.step(job("three", {"gpu": 3}))
    assert of(rig, "three")[0].node == "c"


def test_an_unhealthy_gpu_is_not_had_by_evicting_nor_by_taking_its_node_whole():
    rig = Rig()
    rig.step(eager(), gpus("n", 2), job("low", {"gpu": 2}))
    rig.step(
        event("node.updated", "n", {"unhealthy_devices": [0]}), job("high", {"gpu": 2}, priority=1)
    )
    assert (rig.active("stopping"), rig.state.nodes["n"].overcommitted) == ([], False)
    assert not rig.why(rig.state.jobs["high"]).never
    whole = {"tasks": [{"resources": {"gpu": 1}, "exclusive": True}]}
    rig.step(ended(rig.active()[0].id), event("job.submitted", "whole", whole))
    assert of(rig, "whole")[0].placement.devices == (1,)


def test_only_work_that_ends_in_time_starts_before_a_window_and_none_in_it():
    rig = Rig()
    rig.step(node("n", cpu=4), window())
    rig.step(job("brief", CPU, time_limit=99), job("long", CPU, time_limit=101))
    assert [each.job for each in rig.active()] == ["brief"]
    assert rig.why(rig.state.jobs["long"]).numbers["window"] == "w"
    with pytest.raises(Unprocessable, match="the window w then starts"):
        rig.post(event("job.updated", "brief", {"time_limit": 150}))
    rig.advance(150)
    rig.step(job("during", CPU, time_limit=1))
    assert not of(rig, "during") + of(rig, "long")
    rig.advance(50.5)
    assert (len(of(rig, "during") + of(rig, "long")), rig.state.windows) == (2, {})


def test_a_booking_is_for_its_queue_and_those_below():
    rig = Rig()
    rig.step(config(queues=[{"name": "a", "queues": [{"name": "b"}]}, {"name": "ab"}]))
    rig.step(node("n", {"rack": "1"}, cpu=4), window(nodes=None, selector={"rack": "1"}, queue="a"))
    rig.step(*(job(queue, CPU, queue=queue) for queue in ("a", "a.b", "ab", "default")))
    assert {each.job for each in rig.active()} == {"a", "a.b"}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (window(end=50), "end before it starts"),
        (window(start="2001-01-01T00:00:00Z", end="2002-01-01T00:00:00Z"), "over already"),
        (window(selector={}), "either `nodes` or a `selector`"),
        (window(nodes=["m"]), "unknown node"),
        (window(queue="q"), "unknown `queue`"),
        (event("window.closed", "w"), "unknown window"),
    ],
)
def test_a_bad_window_is_refused(bad, cause):
    with pytest.raises((Invalid, Unprocessable), match=cause):
        Rig().post(node("n", cpu=1), bad)


async def test_a_topology_that_names_an_unknown_label_warns(cluster):
    receipt = await cluster.post(*racks(a1=1), config(topology=["zone", "rak"]))
    assert receipt["warnings"] == [
        "`topology` names the label rak, which no node has; the labels are rack, zone"
    ]


def test_the_fewest_tasks_move_and_their_new_places_are_held():
    rig = Rig()
    rig.step(MOVING, gpus("a", 4), gpus("b", 4), *(job(name, {"gpu": 1}) for name in "xyz"))
    rig.step(job("large", {"gpu": 4}))
    [moved] = rig.active("stopping")
    assert len(rig.state.nodes[moved.node].allocations) == 1
    rig.step(job("late", {"gpu": 2}))
    rig.stop_victims()
    assert {each.job for each in rig.active()} == {"x", "y", "z", "large"}
    assert (moved.cause, rig.state.jobs[moved.job].failures) == ("moved", 0)


@pytest.mark.parametrize("spec", [{"priority": 1}, {"preemptible": False}, {"on_evicted": "fail"}])
def test_what_may_not_move_stays(spec):
    rig = Rig()
    rig.step(MOVING, gpus("a", 4), gpus("b", 4), *(job(name, {"gpu": 1}, **spec) for name in "xy"))
    rig.step(job("large", {"gpu": 4}))
    assert (rig.active("stopping"), rig.why(rig.state.jobs["large"]).reason) == (
        [],
        "fragmentation",
    )


LOST = {
    "several of rack": (
        (gangs, "closest_first", lambda *_: ()),
        [config(topology=["rack"]), *racks(a1=1, a2=2), gang("g", CPU, 2)],
    ),
    "several groups": (
        (gangs, "regrouped", lambda _, location, *__: location),
        [gpus("n", device_groups=[[0, 2, 4, 6], [1, 3, 5, 7]]), job("j", {"gpu": 2})],
    ),
    "into the window": (
        (ScratchTable, "windows_against", lambda *_: []),
        [node("n", cpu=1), window(), job("j", CPU)],
    ),
    "device 0 of node n": (
        (Node, "idle_unhealthy", 0),
        [gpus("n", 1, unhealthy_devices=[0]), job("j", {"gpu": 1})],
    ),
}


@pytest.mark.parametrize("fault", LOST)
def test_the_audit_catches_a_rule_that_the_scheduler_has_lost(fault, monkeypatch):
    change, events = LOST[fault]
    monkeypatch.setattr(*change)
    monkeypatch.setattr("allotd.projections.fit.live_table._OUT_OF_REACH", 0)
    rig = Rig()
    rig.post(*events)
    commit = PendingCommit(rig.state, rig.now, Lookups())
    assert fault in commit.add_decisions(Scheduler(rig.state).decide(rig.now).decisions)[0]
