"""Nothing is evicted unless an admin asked, and a submitter's priority passes no other user."""

import pytest

from tests.daemon.scheduling.helpers import active, finish, logged, stop_victims, stopping, why
from tests.support.builders import bridged, config, event, job, node, path, pods
from tests.support.rig import Rig

CPU = {"cpu": 1}
TWO_QUEUES = [{"name": "a"}, {"name": "b"}]
GUARANTEED = [{"name": "a"}, {"name": "b", "guarantee": CPU}]


def rules_used(settings, running, waiting):
    rig = Rig()
    rig.step(config(**settings), node("n1", cpu=4), job("first", CPU, 4, **running))
    rig.step(job("second", CPU, **waiting))
    rig.advance(3600)
    return [record.data.rule for record in rig.logged("allocation.preempted")]


@pytest.mark.parametrize(
    ("queues", "running", "waiting"),
    [
        ([], {"priority": -100}, {}),
        ([], {}, {"priority": 100}),
        (TWO_QUEUES, {"queue": "a", "on_evicted": "fail"}, {"queue": "b"}),
        (GUARANTEED, {"queue": "a"}, {}),
    ],
)
def test_by_default_only_a_guarantee_evicts(queues, running, waiting):
    assert rules_used({"queues": queues}, running, waiting) == []
    assert rules_used({"queues": GUARANTEED}, {"queue": "a"}, {"queue": "b"}) == ["guarantee"]


@pytest.mark.parametrize(
    ("rule", "action", "queues", "waiting"),
    [
        ("priority", "preempt", TWO_QUEUES, {"queue": "a", "priority": 1}),
        ("fair_share", "reclaim", TWO_QUEUES, {"queue": "b"}),
        ("guarantee", "reclaim", [{"name": "a", "weight": 9}, GUARANTEED[1]], {"queue": "b"}),
    ],
)
def test_an_eviction_needs_both_its_rule_and_its_action(rule, action, queues, waiting):
    def used(rules, actions):
        settings = {"queues": queues, "evict_for": rules, "actions": ["allocate", *actions]}
        return rules_used(settings, {"queue": "a"}, waiting)

    assert used([rule], [action]) == [rule]
    assert used([rule], {"preempt", "reclaim"} - {action}) == []
    assert used(list({"priority", "guarantee", "fair_share"} - {rule}), [action]) == []


@pytest.mark.parametrize(("running", "waiting"), [({"nice": 100}, {}), ({}, {"nice": -100})])
def test_nice_evicts_nothing_even_where_priorities_do(running, waiting):
    assert rules_used({"evict_for": ["priority"]}, running, waiting) == []


def test_a_pod_evicts_a_lower_pod_but_no_other_job():
    rig = Rig()
    rig.step(config(queues=[{"name": "default", "max": {"cpu": 2}}]), node("n1", cpu=1))
    rig.step(bridged("k1", cpu=2), job("native", CPU, priority=-9), pods("low", CPU))
    rig.step(pods("high", CPU, priority=5), pods("higher", CPU, priority=6))
    rig.advance(31)
    assert [each.job for each in rig.active("stopping")] == ["low"]


async def users(cluster, **settings):
    await cluster.step(config(**settings), node("n1", cpu=1), job("first", CPU))
    return [await cluster.issue(name, "submitter") for name in ("ann", "bob")]


async def order_of_starts(cluster):
    order = []
    while running := await active(cluster):
        order.append(running[0]["job"])
        await finish(cluster, order[-1])
    return order[1:]


async def submit_raised(cluster, token, later, **raised):
    await cluster.step(job("urgent", CPU, **({} if later else raised)), token=token)
    if later:
        await cluster.step(event("job.updated", "urgent", raised), token=token)


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("raised", [{"priority": 10**9}, {"nice": -(10**9)}])
async def test_a_submitters_raised_priority_orders_only_their_own_jobs(audited, later, raised):
    ann, bob = await users(audited, evict_for=["priority"])
    await audited.step(job("anns", CPU), token=ann)
    await audited.step(job("bobs", CPU), token=bob)
    await submit_raised(audited, bob, later, **raised)
    await audited.advance(31)
    assert not await stopping(audited)
    assert (await audited.get(path("jobs", "urgent")))["priority"] == 10**9
    assert "only among its user's own jobs" in (await why(audited, "urgent"))["message"]
    assert await order_of_starts(audited) == ["anns", "urgent", "bobs"]


async def test_a_raised_priority_takes_over_no_other_users_reservation(audited):
    ann, bob = await users(audited)
    await audited.step(job("anns", CPU), token=ann)
    await audited.advance(301)
    await audited.step(job("urgent", CPU, priority=10**9), token=bob)
    await audited.advance(301)
    assert [each["subject"] for each in await logged(audited, "job.reserved")] == ["anns"]
    assert await order_of_starts(audited) == ["anns", "urgent"]


async def test_a_raised_priority_does_not_turn_an_eviction_on_another_user(audited):
    await audited.step(config(preemption_delay=0, queues=GUARANTEED), node("n1", cpu=2))
    ann, bob = [await audited.issue(name, "submitter") for name in ("ann", "bob")]
    await audited.step(job("older", CPU, nice=5), token=ann)
    await audited.advance(60)
    await audited.step(job("newer", CPU, priority=10**9), token=bob)
    await audited.advance(1)
    await audited.step(job("owner", CPU, queue="b"))
    assert [each["job"] for each in await stop_victims(audited)] == ["newer"]


@pytest.mark.parametrize("later", [False, True])
async def test_a_priority_counts_against_others_where_the_queue_sets_a_max(audited, later):
    ann, bob = await users(audited, queues=[{"name": "default", "max_priority": 10}])
    await audited.step(job("anns", CPU), token=ann)
    await submit_raised(audited, bob, later, priority=10)
    assert (await audited.try_post(job("j", CPU, nice=-11), token=bob)).status == 403
    assert await order_of_starts(audited) == ["urgent", "anns"]


async def test_a_submitter_keeps_what_an_admin_granted_and_gets_no_more(audited):
    ann, bob = await users(audited)
    await audited.step(job("plain", CPU), job("top", CPU), token=ann)
    await audited.step(job("raised", CPU), token=bob)
    for id, priority in (("top", 9), ("raised", 5)):
        await audited.step(event("job.updated", id, {"priority": priority}))
    await audited.step(event("job.updated", "raised", {"priority": 99}), token=bob)
    assert await order_of_starts(audited) == ["top", "raised", "plain"]


async def test_a_nice_job_goes_after_other_users_jobs(audited):
    ann, bob = await users(audited)
    await audited.step(job("polite", CPU, nice=100), token=ann)
    await audited.step(job("plain", CPU), token=bob)
    assert await order_of_starts(audited) == ["plain", "polite"]


async def test_the_reason_says_when_a_priority_may_not_evict(audited):
    await users(audited)
    await audited.step(job("urgent", CPU, priority=5))
    assert "`evict_for` does not list `priority`" in (await why(audited, "urgent"))["message"]
