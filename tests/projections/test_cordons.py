"""A cordon and a drain of one node, in either order."""

import pytest

from allotd.events.pods import IN_KUBERNETES
from allotd.projections.views.bridges import bridged_node
from tests.support.builders import event, job, node
from tests.support.rig import Rig


def cordon(**data):
    return event("node.cordoned", "n1", data)


def drain(**data):
    return event("node.drained", "n1", data)


def standing(*commands):
    rig = Rig()
    rig.step(node("n1", cpu=1), job("j", {"cpu": 1}))
    for command in commands:
        rig.step(command)
    return rig, rig.state.nodes["n1"]


@pytest.mark.parametrize(
    ("commands", "status", "reason"),
    [
        ([cordon(reason="bad fan"), drain()], "draining", "bad fan"),
        ([drain(reason="bad fan"), cordon()], "draining", "bad fan"),
        ([cordon(reason="bad fan"), drain(reason="move")], "draining", "bad fan; move"),
        ([drain(reason="move"), cordon(reason="bad fan")], "draining", "bad fan; move"),
        ([cordon(reason="bad fan"), drain(reason="bad fan")], "draining", "bad fan"),
        ([drain(reason="bad fan"), drain(deadline="1h")], "draining", "bad fan"),
        ([cordon(reason="bad fan"), cordon()], "cordoned", "bad fan"),
    ],
)
def test_a_second_command_loses_nothing_of_the_first(commands, status, reason):
    rig, machine = standing(*commands)
    assert (machine.status, machine.reason) == (status, reason)

    rig.step(event("node.uncordoned", "n1"))
    assert machine.status == "ready"
    rig.step(cordon())
    assert (machine.status, machine.reason) == ("cordoned", None)


def test_a_cordon_leaves_the_deadline_of_a_drain_as_it_was():
    rig, _ = standing(drain(deadline="60s"))
    rig.advance(50)
    rig.step(cordon(reason="bad fan"))
    assert not rig.active("stopping")
    rig.advance(11)
    assert len(rig.active("stopping")) == 1


@pytest.mark.parametrize("command", [cordon(), drain()])
def test_kubernetes_may_not_lift_what_an_admin_added_to_its_cordon(command):
    rig, _ = standing(cordon(reason=f"{IN_KUBERNETES}it is unschedulable"), command)
    assert bridged_node(rig.state, "main", "n1").cordon == ""
