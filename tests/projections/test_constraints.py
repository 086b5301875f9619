"""The audit must catch a filter's bugs, and a read must not reach the scheduler's table."""

import numpy as np
import pytest

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.daemon.server.writer.pending_commit import PendingCommit
from allotd.events.facts import ENGINE_LABEL, ONLY_USER_LABEL
from allotd.projections.checks.lookups import Lookups
from allotd.projections.constraints import CONSTRAINTS, gangs, nodes
from tests.support.builders import config, event, job, node, path
from tests.support.rig import Rig

CPU = {"cpu": 1}


def machine(name="n1", **data):
    return event("node.registered", name, {"capacity": {"cpu": 2}, **data})


def work(task=(), **spec):
    return event("job.submitted", "j", {"tasks": [{"resources": CPU, **dict(task)}], **spec})


def racks():
    return [machine(rack, labels={"rack": rack}) for rack in "ab"]


RULED_OUT = {
    nodes.Cluster: [machine(labels={"bridge.cluster": "k"}), work({"tolerations": ["*"]})],
    nodes.InPools: [
        config(actions=["allocate"], pools=[{"name": "p", "selector": {}, "dedicated": True}]),
        *(machine(), work()),
    ],
    nodes.Selector: [machine(), work({"selector": {"zone": "a"}})],
    nodes.Affinity: [machine(), work({"affinity": [[{"label": "a", "operator": "exists"}]]})],
    gangs.JobMaxPerNode: [
        machine(),
        work(tasks=[{"resources": CPU}] * 2, max_per_node=1, min_available="all"),
    ],
    nodes.NodeNames: [machine(), work({"exclude": ["n1"]})],
    nodes.Tolerations: [machine(taints=["busy"]), work()],
    nodes.ContainerEngine: [machine(labels={ENGINE_LABEL: "none"}), work({"image": "a"})],
    nodes.AgentVersion: [machine(labels={"agent.version": "2"}), work()],
    nodes.RunsAs: [machine(labels={ONLY_USER_LABEL: "bob"}), work(user="ada")],
    gangs.Within: [*racks(), work({"count": 4}, min_available="all", within="rack")],
    gangs.MaxPerNode: [machine(), work({"count": 2, "max_per_node": 1}, min_available="all")],
}


@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_the_audit_catches_a_constraint_that_the_scheduler_has_lost(kind, monkeypatch):
    rig = Rig()
    rig.step(config(actions=["allocate"]), *RULED_OUT[kind])
    assert not rig.active()
    assert rig.why(rig.state.jobs["j"]).never

    monkeypatch.setattr(kind, "of", lambda job, task: ())
    rig = Rig()
    rig.post(config(actions=["allocate"]), *RULED_OUT[kind])
    commit = PendingCommit(rig.state, rig.now, Lookups())
    assert commit.add_decisions(Scheduler(rig.state).decide(rig.now).decisions)


async def test_asking_why_leaves_the_schedulers_table_alone(cluster):
    await cluster.step(node("n1", cpu=2), job("a", CPU))
    await cluster.step(job("b", {"cpu": 2}, time_limit=9))
    table = cluster.writer._scheduler.caches.table
    versions, free = table.versions.copy(), table.free.copy()
    table.free.flags.writeable = table.devices.flags.writeable = False
    assert (await cluster.get(path("jobs", "b", "why")))["reason"] == "resources"
    assert np.array_equal(table.versions, versions)
    assert np.array_equal(table.free, free)
