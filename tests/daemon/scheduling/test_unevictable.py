"""Work that can't be evicted leaves other queues their guarantees."""

import pytest

from tests.support.builders import config, job, node
from tests.support.rig import Rig

CPU = {"cpu": 1}


def cluster_of(*queues, cpu=8):
    rig = Rig()
    rig.step(config(preemption_delay=0, queues=queues), node("n1", cpu=cpu, gpu=2))
    return rig


def fixed(name, queue, count=8, resources=CPU):
    return job(name, resources, count, queue=queue, preemptible=False)


def running(rig, *jobs):
    return [rig.state.jobs[id].active for id in jobs]


def promised(name, cpu, **more):
    return {"name": name, "guarantee": {"cpu": cpu}, **more}


def test_a_guarantee_can_be_had_whatever_others_borrow_for_good():
    rig = cluster_of(promised("a", 3), promised("b", 1))
    rig.step(fixed("first", "default"))
    rig.step(fixed("second", "b"))
    assert running(rig, "first", "second") == [4, 1]
    why = rig.why(rig.state.jobs["second"])
    assert (why.reason, why.never) == ("queue_max", False)
    assert "guarantees leave 5 cpu for non-preemptible work in queue b" in why.message

    rig.step(job("borrower", CPU, 8))
    rig.step(job("owner", {"cpu": 3}, queue="a"))
    rig.stop_victims()
    assert running(rig, "owner", "borrower") == [1, 0]


def test_two_queues_that_submit_at_once_share_what_is_not_guaranteed():
    rig = cluster_of(promised("a", 4), {"name": "b"})
    rig.step(fixed("first", "default"), fixed("second", "b"))
    assert sum(running(rig, "first", "second")) == 4


@pytest.mark.parametrize(
    ("parent", "queue", "most"),
    [
        ({}, "r.y", 6),
        ({}, "r", 6),
        ({}, "r.x", 8),
        ({"max": {"cpu": 5}}, "r.y", 3),
        ({"guarantee": {"cpu": 5}}, "default", 3),
        ({"guarantee": {"cpu": 5}}, "r.y", 6),
        ({"non_preemptible_max": {"cpu": 7}}, "r.y", 7),
        ({"non_preemptible_max": {"gpu": 1}}, "r.y", 6),
    ],
)
def test_guarantees_are_kept_at_every_level(parent, queue, most):
    rig = cluster_of({"name": "r", "queues": [promised("x", 2), {"name": "y"}], **parent})
    rig.step(fixed("j", queue))
    assert running(rig, "j") == [most]


def test_a_queue_has_its_own_guarantee_though_too_much_is_promised():
    rig = cluster_of(promised("a", 6), promised("b", 6))
    rig.step(fixed("j", "a"))
    assert running(rig, "j") == [6]


def test_a_job_too_large_for_what_is_left_starts_when_the_cluster_grows():
    rig = cluster_of(promised("a", 4))
    rig.step(fixed("large", "default", 1, {"cpu": 6}))
    why = rig.why(rig.state.jobs["large"])
    assert why.never
    assert "`non_preemptible_max`" in why.message
    rig.step(node("n2", cpu=2))
    assert running(rig, "large") == [1]


def test_an_admitted_job_that_a_new_guarantee_rules_out_keeps_no_other_waiting():
    rig = cluster_of()
    rig.step(job("first", {"cpu": 3}), fixed("large", "default", 1, {"cpu": 6}))
    assert rig.state.jobs["large"].status == "admitted"
    rig.step(config(queues=[promised("a", 4)]), fixed("small", "default", 1))
    assert running(rig, "large", "small") == [0, 1]
