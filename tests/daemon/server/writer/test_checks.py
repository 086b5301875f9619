"""The writer checks each decision before it commits it."""

from allotd.daemon.scheduling.policies import POLICIES
from allotd.daemon.scheduling.policies.binpack import Binpack
from allotd.projections.fit.node_table import Location
from tests.support.builders import config, job, node
from tests.support.waits import until


async def test_an_illegal_placement_is_dropped_loudly_and_writes_go_on(cluster, monkeypatch):
    class Reckless(Binpack):
        def choose(self, table, task_class, fitting):
            return Location(table.rows["small"], ())

    monkeypatch.setitem(POLICIES, "binpack", Reckless)
    await cluster.step(config(placement="binpack"), node("small", cpu=1), node("big", cpu=4))
    await cluster.post(job("j", {"cpu": 4}))
    failure = await until(lambda: cluster.writer.scheduler_failure)
    assert "node small has less than 4 cpu" in failure
    assert not cluster.state.allocations
    assert b"allotd_scheduler_failures_total 1.0" in (await cluster.request("GET", "/metrics")).body
    await cluster.post(config())
    monkeypatch.undo()
    cluster.writer.scheduler_failure = None
    await cluster.advance(6)
    assert [each.node for each in cluster.state.allocations.values()] == ["big"]
