"""A removed node leaves memory, and facts about it land as if it had not."""

from itertools import permutations

import pytest

from tests.support.builders import config, event, job, node, path, report, stamp
from tests.support.cluster import Cluster
from tests.support.replay import check_replay


async def test_removed_nodes_and_old_resource_names_leave_memory(audited):
    names = [f"n{n}" for n in range(100)]
    await audited.step(node("kept", cpu=1), job("waits", {"cpu": 9}))
    await audited.step(*(node(name, cpu=1) for name in names), report("pod", "n0", {"cpu": 1}))
    await audited.step(*(event("node.removed", name) for name in names))
    for turn in range(20):
        await audited.step(node("kept", cpu=1, **{f"r{turn}.{n}": 1 for n in range(63)}))
    await audited.advance(30 * 86_400)
    await audited.advance(30 * 86_400)
    assert list(audited.state.nodes) == ["kept"]
    table = audited.writer._scheduler.caches.table
    assert len(table) < 20
    assert len(table.columns) < 100
    gone = await audited.get(path("nodes", "n7"))
    assert (gone["status"], gone["capacity"]) == ("removed", {"cpu": 1})


@pytest.mark.parametrize("order", list(permutations(range(4)))[::3])
async def test_late_facts_land_the_same_on_an_archived_node(tmp_path, order):
    async def outcome(retention):
        async with Cluster(tmp_path / str(retention)) as cluster:
            start = cluster.clock() - 1000

            def dated(seconds, fact):
                return fact | {"time": stamp(start + seconds)}

            await cluster.step(config(retention=retention), dated(0, node("n1", cpu=8)))
            await cluster.step(dated(100, event("node.removed", "n1")))
            facts = [
                dated(50, node("n1", cpu=1)),
                dated(60, report("before", "n1", {"cpu": 1})),
                dated(200, report("after", "n1", {"cpu": 2})),
                dated(150, node("n1", cpu=4)),
            ]
            outcomes = []
            for position in order:
                await cluster.advance(2)
                outcomes += await cluster.step(facts[position])
            await check_replay(cluster.writer)
            archived = bool(await cluster.items("/v1/events", type="node.archived"))
            return archived, outcomes, await cluster.get(path("nodes", "n1"))

    archived, kept = await outcome(1), await outcome("never")
    assert (archived[0], kept[0]) == (True, False)
    assert archived[1:] == kept[1:]
    assert kept[2]["available"] == {"cpu": 2}
