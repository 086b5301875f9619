"""Each rule that `verify` holds a decision to, just kept and just broken."""

import pytest

from allotd.projections.audit import violations
from allotd.projections.state import State
from tests.ledger import at, logged, registered, reported, submitted

CPU = {"cpu": 1}


def faults(*events):
    """What is wrong with the last event. All before it must be legal."""
    state, found = State(), []
    for record in logged(events):
        assert found == []
        found = violations(state, record)
        state.apply(record)
    return found


def configured(*queues, **keys):
    return at(0, "config.changed", "cluster", queues=queues, **keys)


def admitted(job, resources=CPU, count=1, **spec):
    return submitted(0, job, resources, count, **spec), at(0, "job.admitted", job)


def placing(job, resources=CPU, count=1, node="n1", devices=(), id=None):
    common = {"task": "0", "node": node, "resources": resources, "devices": devices}
    allocations = [{"id": id or f"{job}/{n}", "index": n, **common} for n in range(count)]
    return at(0, "job.placed", job, allocations=allocations)


def running(job, resources=CPU, count=1, devices=(), **spec):
    return *admitted(job, resources, count, **spec), placing(job, resources, count, devices=devices)


def evicting(allocation, rule, hour=1):
    return at(hour, "allocation.preempted", allocation, by="j", rule=rule)


def capacity(cores):
    return reported(0, "foreign", "n1", cpu=3), *running("j", {"cpu": cores})


def device_share(share):
    half = running("half", {"gpu": 0.5}, devices=[0])
    return *half, *running("j", {"gpu": share}, devices=[0])


def devices(numbers):
    return running("j", {"gpu": 2}, devices=numbers)


def limit(name):
    def scene(most):
        queue = {"name": "a", name: {"cpu": most}, "queues": [{"name": "b"}]}
        return configured(queue), *running("j", count=3, queue="a.b", preemptible=False)

    return scene


def gang(placed):
    return *admitted("j", count=4, min_available=3), placing("j", count=placed)


def size(cores):
    return *admitted("j", {"cpu": 2}), placing("j", {"cpu": cores})


def ids(id):
    return *admitted("j", count=2), placing("j", count=2, id=id)


def node_state(command):
    return at(0, command, "n1"), *running("j")


def node_fields(fields):
    tasks = [{"resources": CPU, "selector": {"rack": "r1"}}]
    update = at(0.1, "node.updated", "n1", **{"labels": {"rack": "r1"}, **fields})
    return update, at(0, "job.submitted", "j", tasks=tasks), admitted("j")[1], placing("j")


def hold(held):
    return *admitted("j"), at(0, "job.updated", "j", held=held), placing("j")


def priority(theirs):
    return *running("v", priority=theirs), *admitted("j", priority=5), evicting("v/0", "priority")


def victim(spec):
    both = *running("v", **spec), *admitted("j", priority=5)
    return configured({"name": "a"}), *both, evicting("v/0", "priority")


def foreigner(allocation):
    return reported(0, "foreign", "n1", cpu=1), *priority(0)[:-1], evicting(allocation, "priority")


def delay(duration):
    return configured(preemption_delay=duration), *priority(0)


def actions(names):
    return configured(actions=names), *priority(0)


def reclaiming(rule, ours=None, theirs=None, held=3, wanted=1):
    return (
        configured({"name": "ours", **(ours or {})}, {"name": "theirs", **(theirs or {})}),
        *running("own", queue="ours"),
        *running("v", count=held, queue="theirs"),
        *admitted("j", count=wanted, min_available="all", queue="ours"),
        evicting("v/0", rule),
    )


def our_guarantee(cores):
    return reclaiming("guarantee", ours={"guarantee": {"cpu": cores}})


def their_guarantee(cores):
    return reclaiming("fair_share", theirs={"guarantee": {"cpu": cores}})


def their_share(held):
    return reclaiming("fair_share", held=held)


def their_weight(weight):
    return reclaiming("fair_share", theirs={"weight": weight})


def our_gang(wanted):
    return reclaiming("fair_share", held=4, wanted=wanted)


def verdict(status):
    return *running("j"), at(1, "job.finished", "j", status=status)


@pytest.mark.parametrize(
    ("scene", "legal", "illegal", "cause"),
    [
        (capacity, 5, 5.001, "node n1 has less than 5.001 cpu available"),
        (device_share, 0.5, 0.501, "device 0 of node n1 has no room"),
        (devices, [0, 1], [0, 2], "device 2 of node n1 has no room"),
        (devices, [1, 0], [1], "wrong number of devices"),
        (limit("max"), 3, 2, "queue a would pass its max of 2 cpu"),
        (limit("user_max"), 3, 2, "would pass its user_max"),
        (limit("non_preemptible_max"), 3, 2, "would pass its non_preemptible_max"),
        (gang, 3, 2, "below its minimum of 3"),
        (gang, 4, 5, "fewer than 5 waiting tasks"),
        (size, 2, 1, "not the size that its task asks for"),
        (ids, None, "same", "the allocation id same is in use"),
        (node_state, "node.uncordoned", "node.cordoned", "node n1 is not ready"),
        (node_fields, {}, {"labels": {"rack": "r2"}}, "does not match the selector"),
        (node_fields, {}, {"taints": ["spot"]}, "does not tolerate the taint spot"),
        (hold, False, True, "is held"),
        (priority, 4, 5, "not of a lower priority"),
        (victim, {}, {"queue": "a"}, "not of a lower priority in the queue"),
        (victim, {}, {"preemptible": False}, "not preemptible"),
        (foreigner, "v/0", "foreign", "foreign is foreign"),
        (delay, "60m", "61m", "has not waited the preemption_delay"),
        (actions, ["preempt"], ["reclaim"], "the action preempt is not configured"),
        (our_guarantee, 2, 1, "queue ours has no guarantee to restore"),
        (their_guarantee, 2, 3, "queue theirs would fall below its guarantee of cpu"),
        (their_share, 3, 2, "queue theirs would be left a smaller share than ours"),
        (their_weight, 1, 1.1, "would be left a smaller share"),
        (our_gang, 2, 3, "would be left a smaller share"),
        (verdict, "failed", "succeeded", "has not succeeded"),
    ],
)
def test_a_rule(scene, legal, illegal, cause):
    node = registered(0, "n1", cpu=8, gpu=2)
    assert faults(node, *scene(legal)) == []
    [fault] = set(faults(node, *scene(illegal)))
    assert cause in fault
