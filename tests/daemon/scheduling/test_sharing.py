import pytest

from tests.daemon.scheduling.helpers import (
    ACTIONS,
    active,
    finish,
    held_by,
    logged,
    status,
    stop_victims,
    stopping,
    why,
)
from tests.support.builders import config, eager, ended, event, gang, job, node, report

WITH_AND_WITHOUT_ENQUEUE = pytest.mark.parametrize("gate", [["enqueue"], []])


async def test_two_gangs_never_split_a_cluster(cluster):
    await cluster.step(eager(), *(node(f"n{n}", cpu=1) for n in range(100)))
    await cluster.step(gang("a", {"cpu": 1}, 100), gang("b", {"cpu": 1}, 100))
    assert {each["job"] for each in await active(cluster)} == {"a"}
    assert len(await logged(cluster, "job.placed")) == 1
    await finish(cluster, "a")
    assert len(await active(cluster, job="b")) == 100


@pytest.mark.parametrize("placement", ["lookahead", "binpack", "spread"])
@pytest.mark.parametrize("sizes", [(30, 50), (50, 30)])
async def test_a_mixed_gang_starts_under_every_policy(cluster, placement, sizes):
    tasks = [{"resources": {"cpu": size}} for size in sizes]
    await cluster.step(eager(placement=placement), node("big", cpu=53), node("small", cpu=31))
    await cluster.step(event("job.submitted", "g", {"tasks": tasks, "min_available": "all"}))
    assert {a["resources"]["cpu"]: a["node"] for a in await active(cluster)} == {
        50: "big",
        30: "small",
    }


@pytest.mark.parametrize("single_jobs", [False, True])
@pytest.mark.parametrize(("weight", "expected"), [(1, [20, 20]), (3, [30, 10])])
async def test_queues_share_by_weight(cluster, weight, expected, single_jobs):
    queues = [{"name": "a", "weight": weight}, {"name": "b"}]
    await cluster.step(eager(queues=queues), node("n1", cpu=20), node("n2", cpu=20))
    if single_jobs:
        await cluster.step(*(job(f"{q}{n}", {"cpu": 1}, queue=q) for q in "ab" for n in range(40)))
    else:
        await cluster.step(*(job(q, {"cpu": 1}, 40, queue=q) for q in "ab"))
    assert [await held_by(cluster, queue) for queue in "ab"] == expected
    assert not await logged(cluster, "allocation.preempted")


async def test_shares_are_weighed_at_every_level(cluster):
    queues = [{"name": "r", "queues": [{"name": "x", "weight": 2}, {"name": "y"}]}, {"name": "p"}]
    await cluster.step(eager(queues=queues), node("n1", cpu=24))
    await cluster.step(*(job(q, {"cpu": 1}, 24, queue=q) for q in ("r.x", "r.y", "p")))
    assert [await held_by(cluster, queue) for queue in ("r.x", "r.y", "p")] == [8, 4, 12]


async def test_the_user_who_has_used_least_goes_first(cluster):
    ann, bob = [await cluster.issue(name, "submitter") for name in ("ann", "bob")]
    await cluster.step(node("n1", cpu=1))
    await cluster.step(job("ann1", {"cpu": 1}), job("ann2", {"cpu": 1}), token=ann)
    await cluster.step(job("bob1", {"cpu": 1}), token=bob)
    await finish(cluster, "ann1")
    assert [each["job"] for each in await active(cluster)] == ["bob1"]


async def test_preemption_takes_no_more_than_it_needs_and_holds_the_room(cluster):
    await cluster.step(eager(), node("n1", cpu=6), job("low", {"cpu": 1}, 3, priority=10))
    await cluster.step(job("high", {"cpu": 5}, priority=100))
    first, second = await stopping(cluster)
    assert (await why(cluster, "high"))["reason"] == "preempting"
    await cluster.step(ended(first["id"], "stopped"), job("small", {"cpu": 1}, priority=10))
    assert len(await active(cluster)) == 2
    await cluster.step(ended(second["id"], "stopped"))
    assert await status(cluster, "high") == "scheduled"
    assert len(await logged(cluster, "allocation.preempted")) == 2
    evicted = await why(cluster, "low")
    assert (evicted["evicted"]["by"], evicted["evicted"]["rule"]) == ("high", "priority")
    assert "make room for high" in evicted["message"]


async def test_preemption_waits_for_its_delay(cluster):
    await cluster.step(config(evict_for=["priority"]), node("n1", cpu=1), job("low", {"cpu": 1}))
    await cluster.step(job("high", {"cpu": 1}, priority=1))
    assert not await stopping(cluster)
    await cluster.advance(31)
    assert len(await stopping(cluster)) == 1


async def test_each_of_two_like_jobs_waits_out_a_delay_of_its_own(audited):
    await audited.step(config(evict_for=["priority"]))
    await audited.step(node("n1", cpu=1), node("n2", cpu=1), job("low", {"cpu": 1}, 2))
    await audited.step(job("first", {"cpu": 1}, priority=1))
    await audited.advance(20)
    await audited.step(job("second", {"cpu": 1}, priority=1))
    for nominated in (["first"], ["first", "second"]):
        await audited.advance(16)
        claims = await audited.items("/v1/events", type="job.claimed")
        assert [each["subject"] for each in claims] == nominated
        assert len(await stopping(audited)) == len(nominated)


@pytest.mark.parametrize(("most", "wanted", "victims"), [(4, 3, 1), (6, 3, 0), (3, 4, 0)])
async def test_a_queues_max_can_be_the_cause_of_an_eviction(cluster, most, wanted, victims):
    await cluster.step(eager(queues=[{"name": "q", "max": {"cpu": most}}]), node("n1", cpu=12))
    await cluster.step(job("low", {"cpu": 3}, queue="q"))
    await cluster.step(job("high", {"cpu": wanted}, queue="q", priority=9))
    assert len(await stop_victims(cluster)) == victims
    assert (await status(cluster, "high") == "scheduled") == (wanted <= most)


async def test_one_large_victim_is_preferred_to_several_small_ones(cluster):
    await cluster.step(eager(), node("n1", cpu=8), job("large", {"cpu": 4}))
    await cluster.step(*(job(f"small{n}", {"cpu": 1}) for n in range(4)))
    await cluster.step(job("high", {"cpu": 4}, priority=1))
    assert [each["job"] for each in await stopping(cluster)] == ["large"]


async def test_a_whole_gpu_is_cleared_where_the_fewest_share_it(cluster):
    await cluster.step(eager(placement="binpack"), node("n1", gpu=2))
    await cluster.step(*(job(f"half{n}", {"gpu": 0.5}) for n in range(2)))
    await cluster.step(*(job(f"quarter{n}", {"gpu": 0.25}) for n in range(4)))
    await cluster.step(job("high", {"gpu": 1}, priority=1))
    assert {each["job"] for each in await stop_victims(cluster)} == {"half0", "half1"}
    assert await status(cluster, "high") == "scheduled"


async def test_foreign_and_non_preemptible_work_is_never_a_victim(cluster):
    await cluster.step(eager(), node("n1", cpu=3), report("stray", "n1", {"cpu": 1}))
    await cluster.step(job("pinned", {"cpu": 1}, preemptible=False), job("low", {"cpu": 1}))
    await cluster.step(job("high", {"cpu": 2}, priority=9))
    assert not await stopping(cluster)


async def test_elastic_tasks_are_evicted_before_a_gang_is_broken(cluster):
    await cluster.step(eager(), node("n1", cpu=5), job("single", {"cpu": 1}))
    await cluster.step(job("gang", {"cpu": 1}, 4, min_available=2))
    await cluster.step(job("high", {"cpu": 2}, priority=1))
    assert [(a["job"], a["index"]) for a in await stop_victims(cluster)] == [
        ("gang", 2),
        ("gang", 3),
    ]
    assert await status(cluster, "gang") == "scheduled"


async def test_a_gang_that_loses_a_member_goes_whole_and_returns_whole(cluster):
    await cluster.step(eager(), node("n1", cpu=2), node("n2", cpu=2), gang("g", {"cpu": 2}, 2))
    await cluster.step(job("high", {"cpu": 1}, priority=1))
    assert len(await stop_victims(cluster)) == 2
    assert (await status(cluster, "g"), await active(cluster, job="g")) == ("admitted", [])
    await finish(cluster, "high")
    assert sorted(each["index"] for each in await active(cluster, job="g")) == [0, 1]


async def test_a_gang_evicts_only_if_all_of_it_would_fit(cluster):
    await cluster.step(eager(), node("n1", cpu=1), node("n2", cpu=1))
    await cluster.step(job("low", {"cpu": 1}), job("pinned", {"cpu": 1}, preemptible=False))
    await cluster.step(gang("g", {"cpu": 1}, 2, priority=1))
    assert not await stopping(cluster)


async def test_a_gang_stays_within_one_value_of_a_label(cluster):
    racks = {"n1": "a", "n2": "b", "n3": "b", "n4": "c"}
    await cluster.step(*(node(name, {"rack": rack}, gpu=8) for name, rack in racks.items()))
    await cluster.step(
        gang("g", {"gpu": 8}, 2, within="rack"), gang("h", {"gpu": 8}, 2, within="rack")
    )
    assert {each["node"] for each in await active(cluster)} == {"n2", "n3"}
    assert (await why(cluster, "h"))["reason"] == "gang"


@WITH_AND_WITHOUT_ENQUEUE
async def test_a_guarantee_is_claimed_back_with_one_eviction(cluster, gate):
    queues = [{"name": name, "guarantee": {"gpu": 160}} for name in "ab"]
    await cluster.step(eager(queues=queues, actions=[*gate, *ACTIONS[1:]]))
    await cluster.step(*(node(f"n{n}", gpu=8) for n in range(40)))
    await cluster.step(*(job(f"a{n}", {"gpu": 8}, queue="a") for n in range(40)))
    await cluster.step(job("b", {"gpu": 8}, queue="b"))
    await stop_victims(cluster)
    assert await status(cluster, "b") == "scheduled"
    assert [e["data"] for e in await logged(cluster, "allocation.preempted")] == [
        {"by": "b", "rule": "guarantee"}
    ]


async def test_fair_share_is_reclaimed_once_and_then_nothing_changes(cluster):
    queues = [{"name": "a"}, {"name": "b", "weight": 10}]
    await cluster.step(
        eager(queues=queues), node("n1", cpu=11), job("a", {"cpu": 1}, 11, queue="a")
    )
    await cluster.step(job("b", {"cpu": 1}, queue="b"))
    await stop_victims(cluster)
    await cluster.advance(3600)
    assert await status(cluster, "b") == "scheduled"
    assert len(await logged(cluster, "allocation.preempted")) == 1


@pytest.mark.parametrize(("guarantee", "kept"), [({}, 5), ({"cpu": 8}, 8)])
async def test_reclaim_stops_at_equal_shares_or_at_the_guarantee(cluster, guarantee, kept):
    queues = [{"name": "a", "guarantee": guarantee}, {"name": "b"}]
    await cluster.step(
        eager(queues=queues), node("n1", cpu=10), job("a", {"cpu": 1}, 10, queue="a")
    )
    await cluster.step(job("b", {"cpu": 1}, 10, queue="b"))
    assert len(await stop_victims(cluster)) == 10 - kept
    assert [await held_by(cluster, queue) for queue in "ab"] == [kept, 10 - kept]
    assert not await stopping(cluster)


async def test_a_sibling_is_reclaimed_from_under_their_parents_max(cluster):
    children = [{"name": "x"}, {"name": "y", "guarantee": {"cpu": 2}}]
    queues = [{"name": "r", "max": {"cpu": 4}, "queues": children}]
    await cluster.step(
        eager(queues=queues), node("n1", cpu=99), job("x", {"cpu": 1}, 4, queue="r.x")
    )
    await cluster.step(job("y", {"cpu": 2}, queue="r.y"))
    assert len(await stop_victims(cluster)) == 2
    assert await status(cluster, "y") == "scheduled"


async def eight_running_and_one_large(cluster, actions, **spec):
    await cluster.step(config(actions=actions, reserve_after=0), node("n1", gpu=8))
    await cluster.step(*(job(f"old{n}", {"gpu": 1}, **spec) for n in range(8)))
    await cluster.step(job("large", {"gpu": 8}))


@WITH_AND_WITHOUT_ENQUEUE
async def test_a_reservation_keeps_small_jobs_from_starving_a_large_one(cluster, gate):
    await eight_running_and_one_large(cluster, [*gate, "allocate", "backfill"])
    for n in range(8):
        assert len(await active(cluster)) == 8 - n
        await cluster.step(job(f"new{n}", {"gpu": 1}))
        await finish(cluster, f"old{n}")
        assert (await why(cluster, "new0"))["reason"] == ("reserved" if n < 7 else "resources")
    assert [each["job"] for each in await active(cluster)] == ["large"]


async def test_work_that_ends_before_the_reservation_starts_is_backfilled(cluster):
    await eight_running_and_one_large(cluster, ["allocate", "backfill"], time_limit="1h")
    await finish(cluster, "old0")
    await cluster.step(job("long", {"gpu": 1}, time_limit="2h"), job("open", {"gpu": 1}))
    await cluster.step(job("short", {"gpu": 1}, time_limit="5m"))
    statuses = [await status(cluster, name) for name in ("long", "open", "short")]
    assert statuses == ["admitted", "admitted", "scheduled"]
    assert (await why(cluster, "large"))["expected_start"]


async def test_a_higher_priority_may_use_its_own_queues_reserved_room(cluster):
    await eight_running_and_one_large(cluster, ["allocate"])
    await finish(cluster, "old0")
    await cluster.step(job("urgent", {"gpu": 1}, priority=1))
    assert await status(cluster, "urgent") == "scheduled"


async def test_reservations_do_not_undo_weights(cluster):
    queues = [{"name": "a", "weight": 3}, {"name": "b"}]
    await cluster.step(
        config(actions=["allocate"], reserve_after=0, queues=queues), node("n1", cpu=8)
    )
    await cluster.step(*(job(f"{q}{n}", {"cpu": 1}, queue=q) for q in "ab" for n in range(40)))
    for _ in range(24):
        oldest = min(await active(cluster), key=lambda each: each["started"])
        await cluster.step(ended(oldest["id"]))
        assert await held_by(cluster, "a") >= 5


async def test_a_job_that_no_node_fits_holds_nothing(cluster):
    await cluster.step(eager(reserve_after=0), node("n1", memory="60G"))
    await cluster.step(job("large", {"memory": "62G"}), job("small", {"memory": "512Mi"}))
    assert await status(cluster, "small") == "scheduled"
    assert (await why(cluster, "large"))["reason"] == "no_node_fits"
    assert not await logged(cluster, "job.reserved")


async def test_a_cancelled_job_lets_go_of_what_it_evicted_for(cluster):
    await cluster.step(eager(), node("n1", cpu=8), job("victim", {"cpu": 8}))
    await cluster.step(job("eight", {"cpu": 8}, priority=9), job("four", {"cpu": 4}, priority=5))
    await cluster.step(event("job.cancelled", "eight"))
    await stop_victims(cluster)
    assert [each["job"] for each in await active(cluster)] == ["four"]


async def test_a_claim_that_foreign_work_spoils_is_made_again_elsewhere(cluster):
    await cluster.step(eager(), node("n1", cpu=4), node("n2", cpu=4), job("low", {"cpu": 4}, 2))
    await cluster.step(job("high", {"cpu": 4}, priority=1))
    (first,) = await stopping(cluster)
    await cluster.step(report("stray", first["node"], {"cpu": 1}))
    assert len(await stop_victims(cluster)) == 2
    assert await status(cluster, "high") == "scheduled"
