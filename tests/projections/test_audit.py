"""Each rule that `verify` holds a decision to, just kept and just broken."""

import pytest
from msgspec.structs import replace

from allotd.events.data import DAEMON, Decision
from allotd.events.times import to_datetime
from allotd.events.vocabulary import TYPES
from allotd.projections.audit.pending import PendingState
from allotd.projections.event_types import EVENT_TYPES
from allotd.projections.projection import Projection
from allotd.projections.verification import violations, violations_after
from tests.support.records import MIDNIGHT, at, ended, logged, registered, reported, submitted

CPU = {"cpu": 1}
EDITION_2 = at(0, "rules.adopted", "cluster", edition=2)
EDITION_3 = at(0, "rules.adopted", "cluster", edition=3)
NODE = registered(0, "n1", cpu=8, gpu=2)


def faults(*events):
    """What is wrong with the last event. All before it must be legal."""
    state, found = Projection(), []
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


def asked_for(rules):
    return configured(evict_for=rules), *priority(0)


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


def success(outcome):
    return *running("j"), ended(1, "j/0", outcome), at(1, "job.finished", "j", status="succeeded")


def readmission(job):
    return *admitted("j"), submitted(0, "other"), at(0, "job.admitted", job)


def archiving(events, hour=48, status="cancelled"):
    summary = at(hour, "job.archived", "j", status=status, finished="2023-11-15T00:00:00Z")
    return submitted(0, "j"), *(at(0, type, "j") for type in events), summary


def archived_as(status):
    return archiving(["job.cancelled"], status=status)


def archived_node(id):
    last = {"removed": "2023-11-15T01:00:00Z", "source": "admin", "id": "1", "capacity": {}}
    return registered(0, "a"), at(1, "node.removed", "a"), at(2, "node.archived", id, **last)


def loan(time_limit):
    slots = [{"task": "0", "node": "n1"}]
    reserved = at(0, "job.reserved", "big", slots=slots, starts="2023-11-15T02:00:00Z")
    time, _, placed, by = placing("j")
    lent = time, "j", replace(placed, lenders=("big",)), by
    both = *admitted("big"), *admitted("j", time_limit=time_limit)
    return configured(reserve_after=0), *both, reserved, lent


def restore(number):
    return (at(1, "log.restored", "cluster", number=number),)


def sign_in(user):
    provider = {"issuer": "https://id.example", "client_id": "allotd", "user_claim": "name"}
    session = {"sha256": "0", "expires": "2030-01-01T00:00:00Z", "issuer": provider["issuer"]}
    return configured(oidc=provider), at(1, "user.signed_in", user, **session)


def idle_for(hours):
    idle = at(0, "allocation.status", "v/0", status="running", usage={"gpu": 0})
    lab = configured({"name": "default", "idle_timeout": "1h"})
    return (
        lab,
        *running("v", {"gpu": 1}, devices=[0]),
        idle,
        at(hours, "allocation.marked_idle", "v/0"),
    )


def clock_step(seconds):
    return (at(1, "clock.stepped", "cluster", seconds=seconds),)


def on(*nodes, first=0, replaces=None):
    common = {"task": "0", "resources": CPU, "replaces": replaces}
    tasks = enumerate(nodes, first)
    allocations = [{"id": f"{node}/{n}", "index": n, "node": node, **common} for n, node in tasks]
    return at(0, "job.placed", "j", allocations=allocations)


def racks(**nodes):
    return (
        at(0, "node.registered", id, capacity={"cpu": 8}, labels={"rack": rack}, heartbeat="5s")
        for id, rack in nodes.items()
    )


def within(second):
    return *racks(a="1", b="1", c="2"), *admitted("j", count=2, within="rack"), on("a", second)


def within_later(second):
    return *within(second)[:-1], on("a"), on(second, first=1)


def per_node(second):
    job = at(0, "job.submitted", "j", tasks=[{"resources": CPU, "count": 2, "max_per_node": 1}])
    return *racks(a="1", b="1"), job, admitted("j")[1], on("a", second)


def per_node_later(second):
    return *per_node(second)[:-1], on("a"), on(second, first=1)


def index(second):
    return *racks(a="1"), *admitted("j", count=2), on("a"), on("n1", first=second)


def replacement(former):
    lost = *racks(a="1"), *admitted("j"), on("a"), at(0, "node.lost", "a")
    return *lost, on("n1", replaces=former)


def agent(labels):
    tasks = [{"resources": CPU, "image": "busybox"}]
    job = at(0, "job.submitted", "j", "ann", tasks=tasks), admitted("j")[1]
    return at(0.1, "node.updated", "n1", labels=labels), *job, placing("j")


def retrying(hour=0, failures=1, pause="00:00:01"):
    return at(hour, "job.retrying", "j", failures=failures, not_before=f"2023-11-15T{pause}Z")


def failed_once(retries=1):
    return *running("j", retries=retries), ended(0, "j/0", "failed")


def backoff(pause):
    return *failed_once(), retrying(pause=pause), placing("j", id="again")


def long_backoff(pause):
    return *failed_once(), retrying(pause=pause)


def retry_number(failures):
    return *failed_once(), retrying(failures=failures)


def retries_left(retries):
    return *failed_once(retries), retrying()


def failure(retries):
    return *failed_once(retries), at(0, "job.finished", "j", status="failed")


def overrun(hour):
    return *running("j", time_limit="1h"), at(hour, "job.finished", "j", status="failed")


def dependency(event):
    jobs = submitted(0, "first"), submitted(0, "j", after=["first"]), at(0, event, "first")
    return *jobs, at(0, "job.finished", "j", status="cancelled")


def admission(held):
    return admitted("j", held=held)


def gate(most):
    return configured({"name": "a", "max": {"cpu": most}}), *admitted("j", {"cpu": 2}, queue="a")


def holding(type, hour=1, count=1, node="n1"):
    return at(hour, type, "j", slots=[{"task": "0", "node": node}] * count)


def reservation(hour):
    return configured(reserve_after="1h"), *admitted("j"), holding("job.reserved", hour)


def reserved_slots(count):
    return *admitted("j", {"cpu": 3}, count=3), holding("job.reserved", count=count)


def claimed_slots(count):
    return *admitted("j"), holding("job.claimed", count=count)


def claim(names):
    return configured(actions=names), *admitted("j"), holding("job.claimed")


def release(held):
    room = [holding("job.claimed")] * held
    return *admitted("j"), *room, at(1, "job.released", "j", message="")


def requeue(least):
    started = *running("j", count=2, min_available=least, retries=1), ended(0, "j/0", "failed")
    return *started, at(0, "job.requeued", "j", message="")


def disruptions(count):
    fault = {"outcome": "failed", "reason": "node_fault"}
    tries = (
        (placing("j", id=id), at(0, "allocation.ended", id, **fault)) for id in "abcde"[:count]
    )
    return *admitted("j"), *sum(tries, ()), at(0, "job.held", "j", cause="node_fault")


def cordon(faults):
    return *disruptions(faults)[:-1], at(0, "node.cordoned", "n1", DAEMON)


def surplus(job):
    extra = reported(0, "extra", "n1", job, cpu=1)
    return *running("j"), extra, at(0, "allocation.dismissed", "j/0", reason="surplus")


def drain(hour):
    draining = at(0, "node.drained", "n1", deadline="1h")
    return *running("j"), draining, at(hour, "allocation.dismissed", "j/0", reason="drain")


def warning(hour):
    job = running("j", time_limit="2h", warning={"signal": "USR1", "before": "1h"})
    return *job, at(hour, "allocation.warned", "j/0")


ONE_POD = {"cluster": "k", "namespace": "n", "uids": [["u"]], "names": [["p"]]}
PODS = {"user": "namespace:n", "pods": ONE_POD}
BRIDGED = at(0.001, "node.updated", "n1", labels={"bridge.cluster": "k"})


def refused_eviction(is_refused):
    refusal = [at(1, "allocation.eviction_refused", "low/0", message="a budget")] * is_refused
    before = *running("low"), *admitted("j", priority=1), evicting("low/0", "priority")
    return *before, *refusal, at(1, "allocation.restored", "low/0")


def sparing(hour):
    *before, _ = refused_eviction(True)
    restored = at(1, "allocation.restored", "low/0", spared_until=to_datetime(MIDNIGHT + 3780))
    return *before, restored, evicting("low/0", "priority", hour)


def end_of_pods(outcome):
    finished = at(1, "job.finished", "j", status="succeeded")
    return BRIDGED, *running("j", **PODS), ended(1, "j/0", outcome), finished


def move(priority):
    moving = configured(actions=["allocate", "consolidate"])
    to = {"task": "0", "node": "n1"}
    work = *running("low", priority=priority), *admitted("j")
    return moving, *work, at(1, "allocation.moved", "low/0", by="j", to=to)


def end_of_window(hour):
    opened = at(0, "window.opened", "w", start="1h", end="2h", nodes=["n1"])
    return opened, at(hour, "window.closed", "w", principal=DAEMON)


def array_task(type, **data):
    def scene(retries):
        job = running("j", on_failure="continue", retries=retries)
        return *job, ended(0, "j/0", "failed"), at(1, type, "j/0", **data)

    return scene


def time_slice(restarts):
    job = running("j", time_limit="1h", on_timeout="requeue", max_restarts=restarts)
    return *job, at(1, "allocation.dismissed", "j/0", reason="time_limit")


def node_names(excluded):
    job = at(0, "job.submitted", "j", tasks=[{"resources": CPU, "exclude": [excluded]}])
    return job, admitted("j")[1], placing("j")


def running_at_once(most):
    return running("j", count=2, max_running=most)


def archived_allocation(id):
    both = reported(0, "a", "n1", cpu=1), reported(0, "b", "n1", cpu=1), ended(0, "a")
    return *both, at(48, "allocation.archived", id, status="succeeded", resources=CPU)


def silence(node):
    return *racks(a="1"), at(0, "node.lost", node)


def coming_back(node):
    return *silence("a"), at(0, "node.returned", node)


def issuing(name, role="admin"):
    return at(0, "token.issued", name, role=role, sha256=name * 64)


def token_name(second):
    return issuing("a"), issuing(second)


def revocation(name):
    return issuing("a"), at(0, "token.revoked", name)


def edition(again):
    return [EDITION_2] * again or [at(0, "node.updated", "n1")]


FIRST_EDITION = [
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
    (success, "succeeded", "failed", "has not succeeded"),
    (readmission, "other", "j", "not pending"),
    (archiving, ["job.cancelled"], [], "has not finished"),
]
SECOND_EDITION = [
    (within, "b", "c", "would not be within one rack"),
    (within, "a", "n1", "would not be within one rack"),
    (within_later, "b", "c", "would not be within one rack"),
    (per_node, "b", "a", "would pass the max_per_node of 1"),
    (per_node_later, "b", "a", "would pass the max_per_node of 1"),
    (index, 1, 0, "task 0 of group 0 already has an attempt"),
    (index, 1, 2, "group 0 has no task 2"),
    (replacement, "a/0", None, "already has an attempt"),
    (agent, {}, {"container.engine": "none"}, "has no container engine"),
    (backoff, "00:00:00", "00:00:01", "has not waited out its retry backoff"),
    (long_backoff, "00:05:00", "00:05:01", "would wait over 300 s"),
    (retry_number, 1, 2, "has no failure 2 to answer"),
    (retries_left, 1, 0, "has used its 0 retries"),
    (failure, 0, 1, "is within its retries"),
    (overrun, 1, 0.99, "and its time_limit"),
    (dependency, "job.cancelled", "job.admitted", "no dependency of job j has failed"),
    (admission, False, True, "is held"),
    (gate, 2, 1, "is larger than the max of queue a"),
    (reservation, 1, 0.99, "has not waited for reserve_after"),
    (reserved_slots, 2, 3, "node n1 has less than 9 cpu in all"),
    (claimed_slots, 1, 2, "fewer than 2 waiting tasks"),
    (claim, ["reclaim"], ["allocate"], "no action that evicts"),
    (release, True, False, "no room is reserved"),
    (requeue, 2, 1, "is not a started gang below its minimum"),
    (archived_as, "cancelled", "succeeded", "is archived as succeeded"),
    (archived_node, "a", "n1", "node n1 is not removed"),
    (loan, "1h", "3h", "would not end before the reservation of big starts"),
    (clock_step, 3600, 3601, "less than 3601.0 s lie between"),
    (cordon, 3, 2, "fewer than 3 starts in a row failed"),
    (surplus, "j", None, "has no surplus task"),
    (drain, 1, 0.99, "is not past the deadline of a drain"),
    (archived_allocation, "a", "b", "has not ended"),
    (silence, "a", "n1", "no heartbeat is expected"),
    (coming_back, "a", "n1", "node n1 is not lost"),
    (token_name, "b", "a", "the token name a is in use"),
    (revocation, "a", "b", "token b is unknown"),
]
# These can't be staged under the first edition.
ONLY_SECOND_EDITION = [
    (agent, {}, {"agent.user": "bob"}, "runs only the jobs of bob"),
    (warning, 1, 0.99, "is not near"),
    (array_task("allocation.retried"), 1, 0, "has used its 0 retries"),
    (array_task("allocation.given_up", cause="failed"), 0, 1, "has a retry left"),
    (time_slice, 1, 0, "has no restart left"),
    (node_names, "n2", "n1", "rule out node n1"),
    (running_at_once, 2, 1, "max_running"),
    (disruptions, 5, 4, "has not met node_fault 5 times"),
    (edition, False, True, "already under edition 2"),
]
OF_PODS_AND_FLEETS = [
    (move, 0, 1, "has a higher priority"),
    (end_of_window, 2.1, 1.9, "has reached its end"),
    (refused_eviction, True, False, "no eviction of low/0 was refused"),
    (sparing, 1.06, 1.04, "is spared"),
    (end_of_pods, "succeeded", "failed", "have succeeded"),
]
THIRD_EDITION = [
    (restore, 1000, 1, "has been given out"),
    (idle_for, 1, 0.9, "have not been idle"),
    (sign_in, "ada", "root", "may not sign in"),
    (asked_for, ["priority"], ["guarantee"], "`evict_for` does not list priority"),
]
RULES = FIRST_EDITION + SECOND_EDITION + ONLY_SECOND_EDITION + OF_PODS_AND_FLEETS


@pytest.mark.parametrize(("scene", "legal", "illegal", "cause"), RULES)
def test_a_rule(scene, legal, illegal, cause):
    assert faults(EDITION_2, NODE, *scene(legal)) == []
    assert cause in faults(EDITION_2, NODE, *scene(illegal))[0]


@pytest.mark.parametrize(("scene", "legal", "illegal", "cause"), FIRST_EDITION)
def test_a_rule_of_the_first_edition_holds_in_its_logs(scene, legal, illegal, cause):
    assert faults(NODE, *scene(legal)) == []
    [fault] = set(faults(NODE, *scene(illegal)))
    assert cause in fault


@pytest.mark.parametrize(("scene", "illegal"), [(each[0], each[2]) for each in SECOND_EDITION])
def test_a_later_rule_does_not_hold_in_an_earlier_log(scene, illegal):
    assert faults(NODE, *scene(illegal)) == []


@pytest.mark.parametrize(("scene", "legal", "illegal", "cause"), THIRD_EDITION)
def test_a_rule_of_the_third_edition_holds_only_from_there(scene, legal, illegal, cause):
    assert faults(EDITION_3, NODE, *scene(legal)) == faults(EDITION_2, NODE, *scene(illegal)) == []
    assert cause in faults(EDITION_3, NODE, *scene(illegal))[0]


@pytest.mark.parametrize(
    ("wanted", "hour", "count"), [({"gpu": 2}, 2, 0), ({"gpu": 2}, 1.9, 1), (CPU, 2, 1)]
)
def test_idle_gpus_are_taken_only_after_twice_the_timeout_and_for_gpus(wanted, hour, count):
    scene = *idle_for(1), *admitted("j", wanted), evicting("v/0", "idle", hour)
    assert len(faults(EDITION_3, NODE, *scene)) == count


def test_every_type_of_decision_has_a_check_and_an_illegal_example():
    decisions = {kind for kind in TYPES.values() if issubclass(kind, Decision)}
    planted = {type(scene(illegal)[-1][2]) for scene, _, illegal, _ in RULES + THIRD_EDITION}
    planted.add(TYPES["job.submitted"])  # The next test plants one.
    assert decisions <= {kind for kind, row in EVENT_TYPES.items() if row.audits} == planted


@pytest.mark.parametrize(("group", "count"), [("seeing", 0), ("hearing", 1)])
def test_a_submission_is_held_to_the_groups_of_its_session(group, count):
    session = {"sha256": "0", "expires": "2030-01-01T00:00:00Z", "groups": [group]}
    lab, state = configured({"name": "lab", "submitters": ["@seeing"]}), Projection()
    events = (
        EDITION_3,
        lab,
        at(0, "user.signed_in", "ada", **session),
        submitted(0, "j", queue="lab"),
    )
    *earlier, last = logged(events)
    for record in earlier:
        state.apply(record)
    assert len(violations(state, replace(last, as_user="ada", session=3))) == count


@pytest.mark.parametrize(("scene", "legal", "illegal", "cause"), RULES)
def test_a_rule_holds_within_one_commit(scene, legal, illegal, cause):
    """The admissions and placements that end a scene are checked before any of them is applied."""

    def in_one_commit(events):
        records, state = logged([EDITION_2, NODE, *events]), Projection()
        commit = [records.pop()]
        while commit[0].type == "job.placed" and records[-1].type in ("job.admitted", "job.placed"):
            commit.insert(0, records.pop())
        for record in records:
            state.apply(record)
        pending = PendingState(state)
        for record in commit[:-1]:
            assert violations_after(pending, record) == []
            pending.accept(record)
        return violations_after(pending, commit[-1])

    assert in_one_commit(scene(legal)) == []
    assert cause in in_one_commit(scene(illegal))[0]


@pytest.mark.parametrize(
    ("size", "devices", "queue", "cause"),
    [
        ({"cpu": 5}, [], {}, "node n1 has less than 5 cpu"),
        ({"gpu": 0.6}, [1], {}, "device 1 of node n1 has no room"),
        (CPU, [], {"max": CPU}, "would pass its max"),
        (CPU, [], {"user_max": CPU}, "would pass its user_max"),
    ],
)
def test_two_jobs_of_one_commit_can_not_have_the_same_room(size, devices, queue, cause):
    jobs = [event for job in "ab" for event in admitted(job, size, queue="q")]
    placings = [placing(job, size, devices=devices) for job in "ab"]
    *before, first, second = logged([NODE, configured({"name": "q", **queue}), *jobs, *placings])
    state = Projection()
    for record in before:
        state.apply(record)
    pending = PendingState(state)
    assert violations_after(pending, second) == []
    pending.accept(first)
    assert cause in violations_after(pending, second)[0]
    assert not state.queues["q"].allocated
