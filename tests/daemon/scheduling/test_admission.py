import pytest

from tests.daemon.scheduling.helpers import EVERY_ORDER, finish, logged, status, why
from tests.support.builders import config, event, job, node

CAPPED = [{"name": "q", "max": {"cpu": 2, "memory": "2G"}}]


@pytest.mark.parametrize(
    ("actions", "first"), [(["enqueue", "allocate"], "pending"), (["allocate"], "admitted")]
)
async def test_a_max_stops_only_the_job_that_wants_what_is_used_up(cluster, actions, first):
    await cluster.step(
        config(actions=actions, queues=CAPPED),
        node("n1", cpu=64, memory="64G"),
        job("holder", {"cpu": 1, "memory": "2G"}, queue="q"),
    )
    await cluster.step(
        job("first", {"cpu": 1, "memory": "1G"}, queue="q"),
        job("second", {"cpu": 1, "memory": 0}, queue="q"),
    )
    assert await status(cluster, "first") == first
    assert (await why(cluster, "first"))["reason"] == "queue_max"
    assert await status(cluster, "second") == "scheduled"
    await finish(cluster, "holder")
    assert await status(cluster, "first") == "scheduled"


async def test_a_job_that_fits_starts_and_is_admitted_once_under_any_actions(cluster):
    await cluster.step(node("n1", cpu=1000))
    orders = [actions for actions in EVERY_ORDER if "allocate" in actions]
    for number, actions in enumerate(orders):
        await cluster.post(config(actions=actions), job(f"j{number}", {"cpu": 1}))
        assert (await cluster.settle())["jobs"]["scheduled"] == number + 1, actions
    admitted = [each["subject"] for each in await logged(cluster, "job.admitted")]
    assert admitted == [f"j{number}" for number in range(len(orders))]


async def test_the_cluster_limit_does_not_stop_a_job_that_can_be_placed_now(cluster):
    await cluster.step(node("n1", cpu=10), job("running", {"cpu": 8}))
    await cluster.step(job("four", {"cpu": 4}), job("two", {"cpu": 2}))
    assert [await status(cluster, name) for name in ("four", "two")] == ["pending", "scheduled"]


async def test_the_cluster_limit_gives_way_after_reserve_after(cluster):
    await cluster.step(node("n1", cpu=10), job("running", {"cpu": 8}), job("next", {"cpu": 8}))
    assert await status(cluster, "next") == "pending"
    await cluster.advance(301)
    assert await status(cluster, "next") == "admitted"


async def test_taking_enqueue_out_admits_what_was_pending(cluster):
    await cluster.step(node("n1", cpu=1), *(job(f"j{n}", {"cpu": 1}) for n in range(4)))
    assert (await cluster.settle())["jobs"]["pending"] == 3
    await cluster.step(config(actions=["allocate"]))
    assert (await cluster.settle())["jobs"]["admitted"] == 3


async def test_no_actions_keeps_the_books_and_places_nothing(cluster):
    await cluster.step(config(actions=[]), node("n1", cpu=8), job("j", {"cpu": 1}))
    assert await status(cluster, "j") == "admitted"
    assert "no `allocate`" in (await why(cluster, "j"))["message"]


async def test_small_jobs_do_not_starve_a_large_one_at_the_gate(cluster):
    queues = [{"name": "q", "max": {"cpu": 4}}]
    await cluster.step(config(queues=queues, reserve_after=0), node("n1", cpu=64))
    await cluster.step(*(job(f"old{n}", {"cpu": 1}, queue="q") for n in range(4)))
    await cluster.step(job("large", {"cpu": 4}, queue="q"), job("outsider", {"cpu": 60}))
    assert await status(cluster, "outsider") == "scheduled"
    for n in range(4):
        await cluster.step(job(f"new{n}", {"cpu": 1}, queue="q"))
        await finish(cluster, f"old{n}")
    assert await status(cluster, "large") == "scheduled"
    assert (await why(cluster, "new0"))["reason"] == "queue_max"


async def test_a_job_that_no_node_fits_is_admitted_when_one_registers(cluster):
    await cluster.step(node("n1", cpu=4), job("j", {"cpu": 1, "licence.matlab": 1}))
    assert await status(cluster, "j") == "pending"
    await cluster.step(event("node.updated", "n1", {"capacity": {"cpu": 4, "licence.matlab": 2}}))
    assert await status(cluster, "j") == "scheduled"


@pytest.mark.parametrize("limit", ["max", "user_max"])
@pytest.mark.parametrize("cause", ["the node shrank", "the limit shrank", "there was no gate"])
async def test_an_admitted_job_that_can_never_start_does_not_fill_the_gate(cluster, limit, cause):
    def rules(most, **more):
        return config(queues=[{"name": "q", limit: {"cpu": most}}], **more)

    await cluster.step(rules(8), node("n1", cpu=4 if cause == "there was no gate" else 8))
    await cluster.step(job("outsider", {"cpu": 1}))
    if cause == "there was no gate":
        await cluster.step(rules(8, actions=["allocate"]))
    await cluster.step(job("stuck", {"cpu": 8}, queue="q"))
    assert await status(cluster, "stuck") == "admitted"
    await cluster.step(node("n1", cpu=4) if cause == "the node shrank" else rules(7))
    await cluster.step(job("small", {"cpu": 1}, queue="q"))
    assert await status(cluster, "small") == "scheduled"


async def _take_out(cluster, name, how):
    if how == "lost":
        await cluster.step(event("node.updated", name, {"heartbeat": "1s"}))
        await cluster.advance(61)
    else:
        await cluster.step(event(f"node.{how}", name))
    assert cluster.state.nodes[name].status != "ready"


@pytest.mark.parametrize("limit", ["max", "user_max"])
@pytest.mark.parametrize("how", ["cordoned", "drained", "lost"])
async def test_a_job_that_needs_a_node_out_of_service_keeps_no_room(cluster, limit, how):
    rules = config(queues=[{"name": "q", limit: {"cpu": 8}}])
    await cluster.step(rules, node("big", cpu=8), node("small", cpu=4))
    await _take_out(cluster, "big", how)
    await cluster.step(job("stuck", {"cpu": 8}, queue="q"))
    assert await status(cluster, "stuck") == "admitted"
    for name in ("first", "overdue"):
        await cluster.step(job(name, {"cpu": 1}, queue="q"))
        assert await status(cluster, name) == "scheduled"
        await cluster.advance(301)
    await cluster.step(node("another", cpu=8), job("later", {"cpu": 1}, queue="q"))
    assert await status(cluster, "later") == "pending"
    for name in ("first", "overdue"):
        await finish(cluster, name)
    assert await status(cluster, "stuck") == "scheduled"


@pytest.mark.parametrize("change", [event("node.cordoned", "big"), event("node.removed", "big")])
async def test_a_job_that_can_no_longer_start_loses_its_place_at_the_gate(cluster, change):
    rules = config(queues=[{"name": "q", "max": {"cpu": 8}}], reserve_after=0)
    await cluster.step(rules, node("small", cpu=4), job("runs", {"cpu": 1}, queue="q"))
    await cluster.step(node("big", cpu=8), job("stuck", {"cpu": 8}, queue="q"))
    await cluster.step(job("next", {"cpu": 1}, queue="q"))
    assert await status(cluster, "next") == "pending"
    await cluster.step(change)
    assert await status(cluster, "next") == "scheduled"
