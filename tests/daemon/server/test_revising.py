"""Jobs that are changed while they wait, or run again after their end."""

import pytest

from tests.support.builders import config, ended, event, job, node
from tests.support.replay import check_replay


def array(name, indices="0-2", **spec):
    tasks = [{"resources": {"cpu": 1}, "indices": indices}]
    return event("job.submitted", name, {"tasks": tasks, "on_failure": "continue", **spec})


async def step(cluster, *events):
    await cluster.post(*events)
    await cluster.settle()


async def status(cluster, id):
    return (await cluster.get(f"/v1/jobs/{id}"))["status"]


def active(cluster, id):
    return {each.index: each.id for each in cluster.state.attempts_of(id) if each.active}


async def refusal(cluster, *events, **options):
    answer = await cluster.try_post(*events, **options)
    assert answer.status in (403, 422), answer.body
    return answer.json["detail"]


async def test_a_failed_sweep_runs_only_what_failed_and_its_dependant_stays_cancelled(cluster):
    await step(
        cluster, node("n1", cpu=4), array("sweep"), job("merge", {"cpu": 1}, after=["sweep"])
    )
    first = active(cluster, "sweep")
    await step(cluster, ended(first[0]), ended(first[1], "failed"), ended(first[2]))
    assert await status(cluster, "sweep") == "failed"

    await step(cluster, event("job.requeue_requested", "sweep"))
    assert list(active(cluster, "sweep")) == [1]
    await step(cluster, ended(active(cluster, "sweep")[1]))
    assert [await status(cluster, id) for id in ("sweep", "merge")] == ["succeeded", "cancelled"]

    await step(cluster, event("job.requeue_requested", "merge"))
    assert await status(cluster, "merge") == "scheduled"
    await check_replay(cluster.writer)


async def test_a_job_that_moves_is_archived_in_its_new_queue_under_its_new_name(cluster):
    queues = [{"name": "lab"}]
    await step(cluster, config(queues=queues, retention=0), job("j", {"cpu": 9}))
    change = {"queue": "lab", "name": "new", "tasks": [{"resources": {"cpu": 1}}]}
    await step(cluster, node("n1", cpu=1), event("job.updated", "j", change))
    assert "on a node" in await refusal(cluster, event("job.updated", "j", {"queue": "default"}))
    await step(cluster, ended(active(cluster, "j")[0]))
    cluster.clock.advance(3600)
    await step(cluster, node("n2", cpu=1))

    assert "j" not in cluster.state.jobs
    found = await cluster.get("/v1/jobs/j")
    assert (found["queue"], found["name"], found["status"]) == ("lab", "new", "succeeded")
    assert "archived" in await refusal(cluster, event("job.requeue_requested", "j"))


@pytest.mark.parametrize("in_one_batch", [True, False])
async def test_no_change_makes_a_job_wait_for_itself(cluster, in_one_batch):
    chain = [array("a"), job("b", {"cpu": 1}, after=["a[1]"]), job("c", {"cpu": 1}, after=["b"])]
    if not in_one_batch:
        await step(cluster, *chain)
    loop = event("job.updated", "a", {"after_any": ["c"]})
    assert "wait for itself" in await refusal(cluster, *chain * in_one_batch, loop)


async def test_a_cancelled_task_ends_its_counterparts_down_a_chain_of_any_length(cluster):
    chain = [array(f"a{n}", after_each=[f"a{n - 1}"] * bool(n)) for n in range(1200)]
    await step(cluster, *chain)
    await step(cluster, event("job.cancelled", "a0", {"indices": "1"}))
    last = cluster.state.jobs["a1199"]
    assert (list(last.group(None).cancelled.indices), last.blocked) == ([1], 2)


async def test_members_say_nothing_of_the_queues_below_and_a_job_gets_the_defaults(cluster):
    hep = {"name": "hep", "submitters": ["bo"], "default_for": ["bo"]}
    pools = [{"name": "p", "nodes": ["n1"], "default": True, "default_time_limit": 60}]
    queues = [{"name": "phys", "members": ["ada"], "queues": [hep]}]
    await step(cluster, config(queues=queues, pools=pools))
    bo = await cluster.issue("bo-1", "submitter", user="bo")

    assert "phys" in await refusal(cluster, job("x", {"cpu": 1}, queue="phys"), token=bo)
    await cluster.post(job("j", {"cpu": 1}), token=bo)
    found = await cluster.get("/v1/jobs/j")
    assert (found["queue"], found["pool"], found["time_limit"]) == ("phys.hep", "p", 60)
