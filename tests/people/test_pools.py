from tests.support.agents import allotd, environment
from tests.support.builders import config, ended, event, job, node

H100 = {"name": "h100", "selector": {"gpu.model": "H100"}, "queues": ["lab"]}
DEBUG = {"name": "debug", "nodes": ["g[2-3]"], "dedicated": True, "max_time_limit": "30m"}
NODES = [node(f"g{n}", {"gpu.model": "H100-80GB"}, gpu=1) for n in (1, 2)]
GPU = {"gpu": 1}


def pooled(*pools):
    return config(pools=pools, queues=[{"name": "lab", "queues": [{"name": "x"}]}])


def where(cluster):
    return {each.job: each.node for each in cluster.state.allocations.values() if each.active}


async def test_a_pool_is_kept_for_those_who_name_it_or_whose_queue_it_lists(audited):
    await audited.step(pooled(H100, DEBUG), *NODES, job("other", GPU))
    why = await audited.get("/v1/jobs/other/why")
    assert (why["nodes"], why["never"]) == ({"pool": 2}, True)
    await audited.step(*(job(name, GPU, queue="lab.x", pool="h100") for name in "ab"))
    await audited.step(job("quick", GPU, pool="debug"))
    assert where(audited) == {"a": "g1", "quick": "g2"}
    assert (await audited.get("/v1/jobs/quick"))["time_limit"] == 1800


async def test_what_a_pool_does_not_allow_is_refused(audited):
    await audited.step(pooled(H100, DEBUG), *NODES, job("quick", GPU, pool="debug"))
    for asked, cause in (
        (job("j", GPU, pool="h100"), "not open to queue default"),
        (job("j", GPU, pool="debgu"), "there are debug, h100"),
        (job("j", GPU, pool="debug", time_limit="1h"), "over the 30m"),
        (event("job.updated", "quick", {"time_limit": "never"}), "over the 30m"),
    ):
        assert cause in (await audited.try_post(asked)).json["detail"]


async def test_a_label_makes_a_pool_and_waiting_jobs_follow_the_config(audited):
    await audited.step(pooled(DEBUG), NODES[1], node("old", {"partition.old": "true"}, gpu=1))
    await audited.step(job("a", GPU, pool="old"), job("b", GPU))
    assert where(audited) == {"a": "old"}
    await audited.step(pooled())
    assert where(audited) == {"a": "old", "b": "g2"}


async def test_usage_is_summed_by_the_hardware_of_its_time_and_by_date(audited):
    await audited.advance(86_400 - audited.clock() % 86_400 + 20 * 3600)
    await audited.step(pooled(H100 | {"queues": None}), NODES[0], job("j", GPU))
    await audited.advance(30 * 3600)
    await audited.step(ended(audited.state.attempts_of("j")[0].id))
    await audited.step(pooled(), event("node.updated", "g1", {"labels": {"gpu.model": "B200"}}))
    rows = (await audited.get("/v1/usage", by="pool,gpu.model,day"))["items"]
    found = [(each["pool"], each["gpu.model"], round(each["gpu_hours"], 3)) for each in rows]
    assert found == [("h100", "H100-80GB", hours) for hours in (4, 24, 2)]
    assert len({each["day"] for each in rows}) == 3
    _, table, _ = await allotd("usage", "--by", "month,gpu.model", env=environment(audited))
    assert f"H100-80GB  {rows[0]['day'][:7]}" in table
