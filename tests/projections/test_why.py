from tests.daemon.scheduling.helpers import gang, why
from tests.harness import config, event, job, node, report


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
