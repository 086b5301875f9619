import pytest

from tests.daemon.scheduling.helpers import finish, why
from tests.support.builders import config, event, gang, job, node, report


def task(name, **fields):
    return event("job.submitted", name, {"tasks": [fields]})


async def test_queue_max_gives_its_numbers(cluster):
    await cluster.step(config(queues=[{"name": "q", "max": {"gpu": 8}}]), node("n1", gpu=26))
    await cluster.step(job("six", {"gpu": 6}, queue="q"))
    await cluster.step(job("four", {"gpu": 4}, queue="q"))
    answer = await why(cluster, "four")
    assert answer["reason"] == "queue_max"
    assert answer["numbers"] == {
        "queue": "q", "limit": "max", "resource": "gpu", "max": 8, "used": 6, "wanted": 4
    }  # fmt: skip
    assert answer["message"] == "It wants 4 GPUs, but queue q holds 6 GPUs and its max is 8 GPUs."


async def test_fragmentation_says_what_is_free_and_the_most_on_one_node(cluster):
    for n, free in enumerate((1, 2, 1)):
        await cluster.step(node(f"n{n}", gpu=8), report(f"f{n}", f"n{n}", {"gpu": 8 - free}))
    await cluster.step(job("j", {"gpu": 4}))
    answer = await why(cluster, "j")
    assert answer["reason"] == "fragmentation"
    assert answer["numbers"] == {"resource": "gpu", "wanted": 4, "free": 4, "largest": 2}


async def test_nodes_are_counted_by_what_ruled_them_out(cluster):
    await cluster.step(*(node(f"t{n}", {"gpu.model": "T4"}, gpu=8) for n in range(6)))
    await cluster.step(*(node(f"a{n}", {"gpu.model": "A100"}, gpu=8) for n in range(4)))
    await cluster.step(
        event("node.cordoned", "a0"), *(report(f"f{n}", f"a{n}", {"gpu": 6}) for n in (1, 2, 3))
    )
    await cluster.step(task("j", resources={"gpu": 4}, selector={"gpu.model": "A100"}))
    answer = await why(cluster, "j")
    assert answer["nodes"] == {"selector": 6, "cordoned": 1, "short_of_gpu": 3}
    assert answer["nearest"] == {"node": "a1", "short": {"gpu": 2}}


async def test_a_share_is_explained_by_device(cluster):
    await cluster.step(
        node("n1", gpu=2), *(report(f"f{n}", "n1", {"gpu": 0.6}, devices=[n]) for n in (0, 1))
    )
    await cluster.step(job("j", {"gpu": 0.5}))
    answer = await why(cluster, "j")
    assert (answer["reason"], answer["numbers"]["largest"]) == ("fragmentation", 0.4)


async def test_every_other_wait_has_its_reason(cluster):
    await cluster.step(node("n1", cpu=4), job("runs", {"cpu": 3}))
    await cluster.step(
        job("resources", {"cpu": 2}),
        job("no_node_fits", {"cpu": 5}),
        gang("gang", {"cpu": 1}, 2),
        job("dependency", {"cpu": 1}, after=["runs"]),
        job("held", {"cpu": 1}, held=True),
    )
    for reason in ("resources", "no_node_fits", "gang", "dependency", "held"):
        assert (await why(cluster, reason))["reason"] == reason
    assert (await why(cluster, "runs"))["reason"] is None


async def test_a_past_wait_is_explained_as_it_was(cluster):
    await cluster.step(job("j", {"cpu": 1}))
    then = cluster.state.seq
    await cluster.step(node("n1", cpu=1))
    assert (await cluster.get("/v1/jobs/j/why", at=then))["reason"] == "no_node_fits"
    assert (await why(cluster, "j"))["reason"] is None


async def test_a_limit_on_one_user_counts_what_that_user_holds(cluster):
    ada, bob = [await cluster.issue(name, "submitter", user=name) for name in ("ada", "bob")]
    await cluster.step(config(queues=[{"name": "q", "user_max": {"gpu": 6}}]), node("n1", gpu=16))
    await cluster.step(job("bobs", {"gpu": 4}, queue="q"), token=bob)
    await cluster.step(job("three", {"gpu": 3}, queue="q"), token=ada)
    await cluster.step(job("four", {"gpu": 4}, queue="q"), token=ada)
    answer = await why(cluster, "four")
    assert "user ada holds 3 GPUs in queue q" in answer["message"]
    assert (answer["numbers"]["user"], answer["never"]) == ("ada", False)


async def test_a_limit_on_non_preemptible_work_counts_only_that(cluster):
    queues = [{"name": "q", "non_preemptible_max": {"gpu": 4}}]
    await cluster.step(config(queues=queues), node("n1", gpu=16), job("any", {"gpu": 5}, queue="q"))
    for name in ("first", "second"):
        await cluster.step(job(name, {"gpu": 3}, queue="q", preemptible=False))
    assert "non-preemptible work holds 3 GPUs" in (await why(cluster, "second"))["message"]


@pytest.mark.parametrize(
    ("count", "spec", "cause"),
    [
        (4, {}, "with 32 GPUs in all, and the whole cluster has 16 GPUs"),
        (4, {"held": True}, "It is on hold"),
        (2, {"queue": "q"}, "it wants 16 GPUs at once, and the max in queue q is 8 GPUs"),
        (4, {"queue": "q"}, "Besides, it wants 32 GPUs at once"),
        (2, {"within": "rack"}, "within one rack, and even an empty cluster has no such room"),
        (2, {"within": "row"}, "no node has that label; the labels are rack"),
    ],
)
async def test_a_gang_that_can_never_start_is_told_so_first(cluster, count, spec, cause):
    await cluster.step(
        config(queues=[{"name": "q", "max": {"gpu": 8}}]),
        *(node(name, {"rack": name}, gpu=8) for name in ("n1", "n2")),
        job("runs", {"gpu": 6}, queue="q"),
    )
    await cluster.step(gang("j", {"gpu": 8}, count, **spec))
    answer = await why(cluster, "j")
    assert answer["never"]
    assert answer["message"].startswith("It can never start: ")
    assert cause in answer["message"]


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ({"gpu.model": "H100"}, "the values of gpu.model are A100, T4"),
        ({"model": "T4"}, "no node has that label; the labels are gpu.model, zone"),
        ({"gpu.model": "T4", "zone": "a"}, "other constraints has that; the values of zone are b"),
    ],
)
async def test_a_selector_that_matches_no_node_is_told_what_exists(cluster, selector, cause):
    await cluster.step(
        node("n1", {"gpu.model": "A100", "zone": "a"}, gpu=8),
        node("n2", {"gpu.model": "T4", "zone": "b"}, gpu=8),
        task("j", resources={"gpu": 1}, selector=selector),
    )
    answer = await why(cluster, "j")
    assert (answer["reason"], answer["never"]) == ("no_node_fits", True)
    assert cause in answer["message"]


async def test_a_taint_on_every_node_is_named(cluster):
    tainted = event("node.registered", "n1", {"capacity": {"cpu": 8}, "taints": ["spot"]})
    await cluster.step(tainted, job("j", {"cpu": 1}))
    assert "a taint that it does not tolerate: spot" in (await why(cluster, "j"))["message"]


async def test_a_job_that_needs_a_cordoned_node_names_it(cluster):
    await cluster.step(node("small", cpu=1), node("big", cpu=8), event("node.cordoned", "big"))
    await cluster.step(job("j", {"cpu": 4}))
    answer = await why(cluster, "j")
    assert answer["message"].endswith("out of service returns: big.")
    assert not answer["never"]


async def test_a_partly_placed_array_counts_as_waiting(cluster):
    await cluster.step(node("n1", cpu=2), job("array", {"cpu": 1}, count=50))
    waiting = await cluster.get("/v1/summary/waiting")
    assert [(each["reason"], each["jobs"]) for each in waiting["reasons"]] == [("resources", 1)]
    await cluster.step(node("n2", cpu=48))
    assert (await cluster.get("/v1/summary/waiting"))["jobs"] == 0


async def test_history_says_that_a_command_after_the_end_had_no_effect(cluster):
    await cluster.step(node("n1", cpu=1), job("done", {"cpu": 1}), job("big", {"cpu": 2}))
    await finish(cluster, "done")
    [attempt] = cluster.state.allocations
    await cluster.step(
        *(event("job.cancelled", id) for id in ("done", "big", "big")),
        event("job.updated", "done", {"priority": 1}),
        event("allocation.stop_requested", attempt),
    )
    told = [
        "admin asked to cancel it, which had no effect: it had already succeeded",
        "cancelled by admin",
        "admin asked to cancel it, which had no effect: it had already been cancelled",
        "admin asked to change it, which had no effect: it had already succeeded",
        "admin asked to stop it, which had no effect: it had already ended",
    ]
    assert [line["text"] for line in await cluster.items("/v1/history")][-5:] == told
    history_lines = [line["text"] for line in await cluster.items("/v1/history/done")]
    assert history_lines[-3:] == [told[0], *told[3:]]
