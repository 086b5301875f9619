"""Where a task may go: selectors, taints, devices, limits per node, and `within`."""

from collections import Counter

import pytest

from allotd.events import limits
from tests.daemon.scheduling.helpers import active, logged, status, why
from tests.support.builders import config, ended, event, gang, job, node, report

CPU = {"cpu": 1}


@pytest.fixture(params=["lookahead", "binpack", "spread"])
async def policed(request, audited):
    """No policy may bend a constraint."""
    await audited.step(config(placement=request.param))
    return audited


def tasks(name, count=9, resources=CPU, **constraints):
    task = {"resources": resources, "count": count, **constraints}
    return event("job.submitted", name, {"tasks": [task]})


def tainted(name, *taints):
    return event("node.registered", name, {"capacity": {"cpu": 99}, "taints": taints})


async def spread_of(cluster, job):
    return Counter(each["node"] for each in await active(cluster, job=job))


async def test_a_selector_needs_every_label_to_have_an_allowed_value(policed):
    await policed.step(
        node("a-ssd", {"rack": "a", "disk": "ssd"}, cpu=9),
        node("b-ssd", {"rack": "b", "disk": "ssd"}, cpu=9),
        node("a-hdd", {"rack": "a", "disk": "hdd"}, cpu=9),
        node("bare", cpu=9),
    )
    for id, selector, expected in [
        ("one", {"rack": "a"}, {"a-ssd", "a-hdd"}),
        ("both", {"rack": ["a", "b"], "disk": "ssd"}, {"a-ssd", "b-ssd"}),
        ("none", {"rack": "c"}, set()),
    ]:
        await policed.step(tasks(id, selector=selector, max_per_node=1))
        assert set(await spread_of(policed, id)) == expected
    assert (await why(policed, "none"))["reason"] == "no_node_fits"
    await policed.step(event("node.updated", "bare", {"labels": {"rack": "c"}}))
    assert set(await spread_of(policed, "none")) == {"bare"}


async def test_every_taint_must_be_tolerated_whole_by_its_key_or_by_a_star(policed):
    await policed.step(
        tainted("clean"), tainted("ada", "team=ada"), tainted("bob", "team=bob", "spot")
    )
    for id, tolerations, expected in [
        ("none", [], {"clean"}),
        ("whole", ["team=ada"], {"clean", "ada"}),
        ("key", ["team"], {"clean", "ada"}),
        ("keys", ["team", "spot"], {"clean", "ada", "bob"}),
        ("star", ["*"], {"clean", "ada", "bob"}),
    ]:
        await policed.step(tasks(id, tolerations=tolerations, max_per_node=1))
        assert set(await spread_of(policed, id)) == expected
    await policed.step(event("node.updated", "bob", {"taints": []}))
    assert set(await spread_of(policed, "none")) == {"clean", "bob"}


async def test_a_share_is_never_split_over_devices(policed):
    await policed.step(node("n1", gpu=2), job("large", {"gpu": 0.6}, count=3))
    assert sorted(each["devices"] for each in await active(policed)) == [[0], [1]]
    await policed.step(job("half", {"gpu": 0.5}), job("small", {"gpu": "400m"}, count=2))
    assert sorted(each["devices"] for each in await active(policed, job="small")) == [[0], [1]]
    assert await active(policed, job="half") == []


async def test_whole_gpus_are_devices_that_nothing_shares(policed):
    await policed.step(node("n1", gpu=4), report("viewer", "n1", {"gpu": 0.1}, devices=[1]))
    await policed.step(job("j", {"gpu": 3}, count=2))
    assert [each["devices"] for each in await active(policed, job="j")] == [[0, 2, 3]]


async def test_any_name_is_a_resource_and_an_absent_one_is_zero(policed):
    await policed.step(node("n1", cpu=9), node("n2", cpu=9, **{"licence.matlab": 2}))
    await policed.step(job("j", {"cpu": 1, "licence.matlab": 1}, count=3))
    assert await spread_of(policed, "j") == {"n2": 2}


async def test_max_per_node_holds_now_and_as_tasks_end(policed):
    await policed.step(node("n1", cpu=9), node("n2", cpu=9), tasks("j", 5, max_per_node=2))
    assert await spread_of(policed, "j") == {"n1": 2, "n2": 2}
    await policed.step(ended((await active(policed, node="n2"))[0]["id"]))
    assert await spread_of(policed, "j") == {"n1": 2, "n2": 2}


async def test_a_node_takes_a_thousand_tasks_unless_it_says_otherwise(cluster):
    await cluster.step(node("n1", cpu=9), report("sshd", "n1", CPU), job("j", {}, count=1005))
    assert await spread_of(cluster, "j") == {"n1": limits.NODE_TASKS}
    await cluster.step(event("node.updated", "n1", {"max_tasks": 1002}))
    assert await spread_of(cluster, "j") == {"n1": 1002}
    await cluster.step(ended((await active(cluster, job="j"))[0]["id"]))
    assert (await cluster.get("/v1/jobs/j"))["counts"]["waiting"] == 2


async def test_elastic_tasks_follow_the_minimum_as_room_allows(policed):
    await policed.step(node("n1", cpu=1), job("j", CPU, count=5, min_available=2))
    assert await active(policed) == []
    await policed.step(node("n2", cpu=2))
    assert len((await logged(policed, "job.placed"))[0]["data"]["allocations"]) >= 2
    assert len(await active(policed)) == 3
    await policed.step(node("n3", cpu=1))
    await policed.step(event("node.removed", "n2"))
    assert await spread_of(policed, "j") == {"n1": 1, "n3": 1}
    assert await logged(policed, "job.requeued") == []


async def test_a_groups_own_minimum_is_part_of_the_gang(policed):
    groups = [
        {"name": "worker", "resources": CPU, "count": 4},
        {"name": "chief", "resources": {"gpu": 1}, "min_available": 1},
    ]
    await policed.step(
        node("n1", cpu=9), event("job.submitted", "j", {"tasks": groups, "min_available": 3})
    )
    assert await active(policed) == []
    await policed.step(node("n2", gpu=1))
    assert Counter(each["task"] for each in await active(policed)) == {"chief": 1, "worker": 4}


async def test_within_keeps_later_tasks_with_the_first(policed):
    await policed.step(
        node("bare", cpu=9),
        node("a1", {"rack": "a"}, cpu=1),
        node("b1", {"rack": "b"}, cpu=2),
        job("j", CPU, count=4, min_available=2, within="rack"),
    )
    assert await spread_of(policed, "j") == {"b1": 2}
    await policed.step(node("a2", {"rack": "a"}, cpu=9), node("b2", {"rack": "b"}, cpu=1))
    assert await spread_of(policed, "j") == {"b1": 2, "b2": 1}


async def test_a_gang_that_starts_again_may_choose_another_value(policed):
    await policed.step(node("a1", {"rack": "a"}, cpu=2), gang("g", CPU, 2, within="rack"))
    await policed.step(node("b1", {"rack": "b"}, cpu=2), event("node.removed", "a1"))
    assert (await spread_of(policed, "g"), await status(policed, "g")) == ({"b1": 2}, "scheduled")
