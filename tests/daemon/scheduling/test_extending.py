"""The policy and the action that docs/scheduling.md shows do what it says."""

from allotd.daemon.scheduling.actions import ACTIONS
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.placement.order import in_order
from allotd.daemon.scheduling.policies import POLICIES
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.best_fit import pick_devices
from allotd.projections.fit.node_table import Location, NodeTable
from allotd.projections.fit.task_classes import TaskClass
from tests.docs.examples import blocks
from tests.support.builders import config, job, node
from tests.support.rig import Rig


def example(name):
    imported = (Cycle, NodeTable, TaskClass, Location, in_order, pick_devices)
    names = {each.__name__: each for each in imported} | {"placing": placing, "NodeMask": NodeMask}
    exec("\n".join(blocks("docs/scheduling.md", "python")), names)
    return names[name]


def test_the_policy_takes_the_first_node_and_not_the_tightest(monkeypatch):
    monkeypatch.setitem(POLICIES, "lookahead", example("FirstFit"))
    rig = Rig()
    rig.step(node("first", gpu=8), node("tightest", gpu=1), job("j", {"gpu": 1}))
    assert [each.node for each in rig.active()] == ["first"]


def test_the_action_places_short_jobs_first(monkeypatch):
    monkeypatch.setitem(ACTIONS, "backfill", example("run"))
    rig = Rig()
    rig.step(config(actions=["backfill", "allocate"]), node("n", cpu=1))
    rig.step(job("long", {"cpu": 1}), job("short", {"cpu": 1}, time_limit=30))
    assert [each.job for each in rig.active()] == ["short"]
