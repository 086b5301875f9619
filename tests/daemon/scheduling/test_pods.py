"""A job of pods is placed once, ends with its last pod, and can have an eviction refused."""

from random import Random

import pytest

from allotd.events import limits
from allotd.events.errors import Forbidden, Invalid, Unprocessable
from tests.daemon.scheduling.workloads import assert_at_rest, some_rules
from tests.support.builders import bridged, config, ended, event, pods, report
from tests.support.rig import Rig

CPU = {"cpu": 1}


def refusal(allocation, collateral=False):
    data = {"message": "a budget", "collateral": collateral}
    return event("allocation.eviction_refused", allocation.id, data)


@pytest.mark.parametrize(
    ("ends", "status"),
    [("succeeded", "succeeded"), ("failed", "failed"), ("stopped", "cancelled")],
)
def test_one_pods_end_neither_stops_the_others_nor_is_retried(ends, status):
    rig = Rig()
    rig.step(bridged("a", cpu=4), pods("g", CPU, 2))
    first, second = rig.active()
    rig.step(ended(first.id, ends))
    rig.advance(600)
    assert (rig.active(), second.status) == ([second], "placed")
    rig.step(ended(second.id))
    assert rig.state.jobs["g"].status == status


def test_pods_beyond_the_minimum_are_left_for_another_job():
    rig = Rig()
    rig.step(bridged("a", cpu=4), pods("g", CPU, 3, min_available=2))
    assert (len(rig.active()), rig.state.jobs["g"].waiting) == (2, 0)
    assert rig.state.queues["default"].pending == {}


def test_a_refused_victim_is_restored_and_spared_for_a_while():
    rig = Rig()
    rig.step(config(preemption_delay=0), bridged("a", cpu=1), pods("low", CPU))
    rig.step(pods("high", CPU, priority=1))
    [victim] = rig.active("stopping")
    rig.step(refusal(victim))
    assert (victim.status, rig.state.jobs["high"].reserved) == ("placed", None)
    rig.advance(limits.SPARED_SECONDS - 1)
    assert victim.status == "placed"
    rig.advance(2)
    assert victim.status == "stopping"


def test_a_job_whose_evictions_come_to_nothing_backs_off():
    rig = Rig()
    rig.step(config(preemption_delay=0), bridged("a", cpu=1), pods("low", CPU))
    rig.step(pods("high", CPU, priority=1))
    for _ in range(4):
        [victim] = rig.active("stopping")
        refusal = {"message": "no", "collateral": True}
        rig.step(event("allocation.eviction_refused", victim.id, refusal))
    assert not rig.active("stopping")
    rig.advance(3)
    assert rig.active("stopping")


def test_a_foreign_pod_counts_towards_its_nodes_limit_of_pods():
    rig, node = Rig(), bridged("a", cpu=4)
    node["data"]["max_tasks"] = 1
    rig.step(node, report("pod:x", "a", {}), pods("p", CPU))
    assert "as many tasks as it takes" in rig.why(rig.state.jobs["p"]).message


@pytest.mark.parametrize(
    ("type", "data"),
    [("job.cancelled", {}), ("job.requeue_requested", {}), ("job.signalled", {"signal": "HUP"})],
)
def test_what_a_bridge_would_undo_or_can_not_do_is_refused(type, data):
    rig = Rig()
    rig.step(pods("p", CPU))
    with pytest.raises(Unprocessable, match="are pods"):
        rig.post(event(type, "p", data))


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (pods("p", CPU, retries=1), "can't have `retries`"),
        (pods("p", CPU, task={"nodes": ["a"]}), "can't have `nodes`"),
        (pods("p", CPU, task={"count": 2}), "one for each task"),
        (pods("p", CPU, 2, min_available=1), "is a gang"),
        (pods("p", CPU, user="root"), "is namespace:default"),
    ],
)
def test_a_job_of_pods_has_only_what_a_pod_can(job, cause):
    with pytest.raises(Invalid, match=cause):
        Rig().post(job)


@pytest.mark.parametrize(
    ("queue", "is_open"),
    [
        ({}, True),
        ({"submitters": ["ada"]}, False),
        ({"submitters": ["ada"], "namespaces": ["default"]}, True),
        ({"namespaces": ["other"]}, False),
        ({"max_priority": -1}, False),
    ],
)
async def test_a_queues_rules_bind_pods_even_under_an_admins_token(cluster, queue, is_open):
    await cluster.post(config(queues=[{"name": "q", **queue, "queues": [{"name": "below"}]}]))
    answer = await cluster.try_post(pods("p", CPU, queue="q.below"))
    assert answer.status == (200 if is_open else Forbidden.status)


@pytest.mark.parametrize("seed", [*range(40), 112, 122])
def test_random_pods_leave_nothing_waiting_that_fits(seed):
    random, rig = Random(seed), Rig()
    nodes = [bridged(name, cpu=4) for name in "abc"]
    for node in nodes:
        node["data"]["labels"]["rack"] = random.choice("pq")
    queue = {"name": "default", "max": random.choice([{}, {"cpu": 8}])}
    reserve_after = random.choice([20, "never"])
    rig.step(config(preemption_delay=0, reserve_after=reserve_after, queues=[queue]), *nodes)
    for number in range(40):
        size, count = {"cpu": random.choice([1, 2])}, random.choice([1, 1, 3])
        priority, rules = random.randrange(3), some_rules(random)
        rig.step(pods(f"j{number}", size, count, rules, priority=priority))
        for each in rig.active():
            if each.status == "stopping" and random.random() < 0.3:
                rig.step(refusal(each, collateral=random.random() < 0.3))
            elif random.random() < (0.5 if each.status == "stopping" else 0.1):
                rig.step(ended(each.id, random.choice(["succeeded", "failed", "stopped"])))
        if random.random() < 0.3:
            job = random.choice([*rig.state.jobs])
            late = report(f"pod:{number}", random.choice("abc"), size, job=job)
            rig.step(random.choice([late, event("job.withdrawn", job, {"message": "gone"})]))
        rig.advance(random.choice([0, 100]))
        assert_at_rest(rig)
