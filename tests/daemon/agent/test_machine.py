from datetime import timedelta
from itertools import count, pairwise

import pytest
from msgspec.structs import replace

from allotd.daemon.agent.core import machine
from allotd.daemon.agent.core.machine import Agent
from allotd.daemon.agent.core.messages import (
    Delivered,
    Discard,
    Disconnected,
    Exited,
    Measured,
    Post,
    Refused,
    SetAside,
    Start,
    Started,
    Stop,
    Stray,
    Undelivered,
    Vanished,
    Watch,
)
from allotd.daemon.agent.core.users import Users
from allotd.events.commands import Task
from allotd.events.facts import NODE_FAULT, NodeRegistered
from allotd.events.quantities import Resources
from allotd.events.times import to_datetime
from allotd.projections.views.assignments import Assignment, Assignments

SIZE = Resources.of({"cpu": 1, "memory": "1Gi"})
ROOT = Users("root", root=True)
EPOCH = 1_800_000_000


def task(id="a", status="placed", **fields):
    fields = {"spec": Task(SIZE, command=("true",)), "placed": to_datetime(EPOCH), **fields}
    return Assignment(id, "job", status, SIZE, **fields)


class Node:
    """An agent with its disk. Its clock is `skew` ahead of the daemon's."""

    def __init__(self, users=ROOT, skew=0):
        self.users, self.skew, self.time = users, skew, EPOCH
        self.disk, self.incarnations, self.seqs = {}, count(), count(10)
        self.restart()

    def restart(self, boot="first"):
        self.post = None
        incarnation = str(next(self.incarnations))
        self.agent = Agent("n1", NodeRegistered(SIZE), self.users, self.disk, boot, incarnation)
        return self._take(self.agent.recover())

    def tell(self, stimulus):
        return self._take(self.agent.handle(stimulus, self.time + self.skew))

    def list(self, *items, seq=None, **fields):
        time = to_datetime(self.time)
        return self.tell(Assignments(items, seq or next(self.seqs), time, **fields))

    def deliver(self):
        events = []
        while self.post:
            events += self.post.events
            self.post = None
            self.tell(Delivered())
        return events

    def facts(self):
        return [event.data for event in self.deliver() if event.type != "node.registered"]

    def _take(self, step):
        self.disk = {k: v for k, v in {**self.disk, **step.writes}.items() if v is not None}
        for effect in step.effects:
            if isinstance(effect, Post):
                self.post = effect
        return [effect for effect in step.effects if not isinstance(effect, Post)]


@pytest.fixture
def busy():
    node = Node()
    node.list(task())
    node.tell(Started("a"))
    node.deliver()
    return node


def kinds(effects):
    return [type(effect) for effect in effects]


def test_it_registers_starts_and_reports():
    node = Node()
    assert kinds(node.list(task(), registered=False)) == [Start]
    node.tell(Started("a"))
    node.tell(Exited("a", 0))
    types = [event.type for event in node.deliver()]
    assert types == ["node.registered", "allocation.status", "allocation.ended"]
    assert not [key for key in node.disk if key.startswith("spool/")]


def test_a_task_never_starts_twice(busy):
    assert busy.list(task()) == []
    assert kinds(busy.restart()) == [Watch]
    assert busy.list(task()) == []
    busy.tell(Exited("a", 0))
    busy.deliver()
    busy.list()
    busy.restart()
    assert busy.list(task(), seq=1) == []


def test_a_crash_before_the_start_took_effect_starts_it_after_all():
    node = Node()
    node.list(task())
    node.restart()
    assert kinds(node.tell(Vanished("a", began=False))) == [Discard]
    assert kinds(node.list(task())) == [Start]


def test_an_id_used_again_by_another_log_is_a_new_task(busy):
    busy.tell(Exited("a", 0))
    busy.deliver()
    assert kinds(busy.list(task(placed=to_datetime(EPOCH + 9)))) == [Discard, Start]


@pytest.mark.parametrize(
    ("stimulus", "boot", "outcome", "reason"),
    [
        (Exited("a", 0), "first", "succeeded", None),
        (Exited("a", 3), "first", "failed", None),
        (Exited("a", 0), "second", "succeeded", None),
        (Exited("a", 0, interrupted="agent"), "first", "stopped", None),
        (Exited("a", 137, interrupted="memory"), "first", "failed", "out_of_memory"),
        (Exited("a", 0, interrupted="system"), "first", "failed", "shutdown"),
        (Exited("a", 143, interrupted="system"), "second", "failed", "reboot"),
        (Exited("a", None, message="no such command"), "first", "failed", "start_failed"),
        (Exited("a", None, node_fault=True), "first", "failed", NODE_FAULT),
        (Vanished("a"), "second", "failed", "reboot"),
        (Vanished("a"), "first", "failed", "supervisor_killed"),
    ],
)
def test_each_way_to_end(busy, stimulus, boot, outcome, reason):
    busy.restart(boot)
    busy.tell(stimulus)
    busy.list(task(status="running"))
    assert [(end.outcome, end.reason) for end in busy.facts()] == [(outcome, reason)]


@pytest.mark.parametrize(
    ("assignment", "outcome"),
    [
        (task(status="stopping"), "stopped"),
        (task(status="lost"), "stopped"),
        (task(status="running"), "failed"),
        (task(spec=Task(SIZE)), "failed"),
    ],
)
def test_what_it_cannot_start_is_ended(assignment, outcome):
    node = Node()
    assert node.list(assignment) == []
    assert [end.outcome for end in node.facts()] == [outcome]
    assert node.list(task(), seq=1) == []


def test_it_stops_what_it_is_told_to(busy):
    assert [stop.kill for stop in busy.list(task(status="stopping"))] == [False]
    assert [stop.kill for stop in busy.list(task(status="stopping", signal="kill"))] == [True]


def test_only_a_fresh_list_stops_a_task_by_leaving_it_out(busy):
    assert busy.tell(Assignments((), 1, to_datetime(EPOCH - 1))) == []
    assert kinds(busy.list()) == [Stop]


def test_a_lost_task_that_still_runs_is_reported_once(busy):
    busy.list(task(status="lost"))
    busy.list(task(status="lost"))
    assert [(report.node, report.resources) for report in busy.facts()] == [("n1", SIZE)]


def test_what_the_daemon_missed_is_said_again(busy):
    busy.list(task(), registered=False)
    assert [event.type for event in busy.deliver()] == ["node.registered", "allocation.status"]
    busy.tell(Exited("a", 4))
    busy.deliver()
    busy.list(task(status="running"))
    assert [end.exit_code for end in busy.facts()] == [4]


def test_a_task_over_its_memory_is_killed_even_across_a_restart(busy):
    assert busy.tell(Measured({"a": SIZE})) == []
    assert kinds(busy.tell(Measured({"a": Resources.of({"memory": "2Gi"})}))) == [Stop]
    assert kinds(busy.restart()) == [Watch, Stop]
    busy.tell(Exited("a", 137, interrupted="agent"))
    busy.list(task(status="running"))
    [end] = busy.facts()
    assert (end.outcome, end.message) == (
        "failed",
        "out of memory: it used more than its 1 GiB memory",
    )


@pytest.mark.parametrize(
    ("users", "assignment", "user"),
    [
        (ROOT, task(user="ann"), "ann"),
        (ROOT, task(admin=True), "nobody"),
        (Users("bob"), task(user="bob"), "bob"),
        (Users("bob"), task(admin=True, user="ann"), "bob"),
        (Users("bob"), task(user="ann"), None),
        (Users("bob"), task(), None),
        (Users("bob", shared=True), task(user="ann"), "bob"),
    ],
)
def test_whose_jobs_run_and_as_whom(users, assignment, user):
    assert [start.user for start in Node(users).list(assignment)] == ([user] if user else [])


def test_a_retry_is_the_same_event_even_after_a_restart_with_another_clock(busy):
    busy.tell(Exited("a", 0))
    first = busy.post.events
    busy.tell(Undelivered())
    assert busy.post.events == first
    busy.skew = 999
    busy.restart()
    busy.list(task(status="running"))
    assert busy.deliver()[0] == first[0]


@pytest.mark.parametrize("skew", [-86_400, 0, 86_400])
def test_times_are_the_daemons_and_strictly_increase(skew):
    node = Node(skew=skew)
    node.list(task("a"), task("b"))
    node.tell(Started("a"))
    node.tell(Started("b", ago=5))
    node.time += 60
    node.restart()
    node.tell(Exited("a", 0, ago=20))
    assert node.post is None
    node.list(task("a", "running"), task("b", "running"))
    times = [event.time - to_datetime(EPOCH) for event in node.deliver()]
    assert all(earlier < later for earlier, later in pairwise(times))
    assert times[0] == timedelta(0)
    assert times[-2:] == [timedelta(seconds=40), timedelta(seconds=60)]


@pytest.mark.parametrize("names_the_index", [True, False])
def test_a_refused_event_is_set_aside_and_blocks_nothing(names_the_index):
    node = Node()
    node.list(*(task(id, "stopping") for id in "abc"))
    taken, set_aside = [], []
    while post := node.post:
        node.post = None
        subjects = [event.subject for event in post.events]
        if "b" in subjects:
            set_aside += node.tell(Refused("no", subjects.index("b") if names_the_index else None))
        else:
            taken += subjects
            node.tell(Delivered())
    assert taken == ["n1", "a", "c"]
    assert [(type(each), each.event.subject) for each in set_aside] == [(SetAside, "b")]


def test_old_runs_are_forgotten_once_the_daemon_knows_their_end(monkeypatch):
    monkeypatch.setattr(machine, "KEPT_RUNS", 1)
    node = Node()
    node.list(*(task(id, "stopping") for id in "abc"))
    assert node.list(*(task(id, "stopping") for id in "abc")) == []
    node.deliver()
    assert [discard.run.id for discard in node.list()] == ["a", "b"]
    assert [key for key in node.disk if key.startswith("run/")] == ["run/c"]


def strays(**cores):
    return Measured({}, {name: Stray(Resources.of({"cpu": n})) for name, n in cores.items()})


def test_strays_are_reported_when_heavy_and_updated_when_it_shows():
    node = Node()
    node.list()
    told = []
    for cores in (0.4, 4, 4.5, 8, 0.3, 0.2):
        node.tell(strays(ann=cores))
        told.append([getattr(fact, "resources", {}).get("cpu") for fact in node.facts()])
    assert told == [[], [4000], [], [8000], [300], [None]]


def test_strays_are_settled_with_the_daemons_list():
    node = Node()
    training = Stray(Resources.of({"gpu": 1}), (3,))
    node.tell(Measured({}, {"ann/python.7": training}))
    node.list(foreign=("n1/stray/old", "n1/backup"))
    _, new, old = node.deliver()
    assert (new.data.devices, old.subject, old.type) == ((3,), "n1/stray/old", "allocation.ended")
    node.list(foreign=(new.subject,))
    assert node.deliver() == []
    node.list()
    again, end = node.deliver()
    assert (again.data, end.subject) == (new.data, new.subject)
    assert again.subject != new.subject


def test_usage_is_told_seldom(busy):
    measured = Measured({"a": SIZE}, node=SIZE)
    busy.tell(measured)
    assert [fact.usage for fact in busy.facts()] == [SIZE]
    busy.tell(replace(measured, node=Resources.of({"cpu": 9})))
    assert busy.facts() == []
    busy.time += 60
    busy.tell(measured)
    assert [(fact.status, fact.usage) for fact in busy.facts()] == [("running", SIZE)]


@pytest.mark.parametrize("seen", [[task(status="lost")], []], ids=["lost", "dropped"])
def test_a_task_waits_while_one_that_was_given_up_is_in_its_room(busy, seen):
    assert Start not in kinds(busy.list(task("b"), *seen))
    busy.restart()
    assert kinds(busy.list(task("b"), task(status="stopping"))) == [Stop]
    assert kinds(busy.tell(Exited("a", 143, interrupted="agent"))) == [Start]


def test_a_list_that_was_overtaken_starts_nothing():
    node = Node()
    overtaken = Assignments((task("given-up"),), 5, to_datetime(EPOCH - 30))
    assert kinds(node.list(task("b"))) == [Start]
    assert node.tell(overtaken) == []


def test_a_list_from_a_restored_log_is_followed_though_its_seq_is_lower():
    node = Node()
    node.list(seq=1000)
    node.time += 1
    assert kinds(node.list(task(), seq=5)) == [Start]


@pytest.mark.parametrize("later", [1, -86_400])
def test_a_task_that_a_restored_log_lacks_is_stopped_before_its_room_is_used(busy, later):
    busy.time += later
    assert kinds(busy.list(task("b"), seq=1)) == [Stop]
    assert kinds(busy.tell(Exited("a", 143, interrupted="agent"))) == [Start]
    assert busy.facts() == []


@pytest.mark.parametrize("seq", [1, 1000])
def test_a_running_task_is_not_adopted_by_another_with_its_id(busy, seq):
    again = task(placed=to_datetime(EPOCH + 9))
    assert kinds(busy.list(again, seq=seq)) == [Stop]
    assert busy.agent.run_of("a") is None
    assert kinds(busy.tell(Exited("a", 0))) == [Discard, Start]
    assert busy.facts() == []


def test_an_end_that_waited_through_a_restore_is_not_told_of_another_task(busy):
    busy.tell(Disconnected())
    busy.tell(Exited("a", 0))
    assert busy.post is None
    assert kinds(busy.list(task(placed=to_datetime(EPOCH + 9)), seq=1)) == [Discard, Start]
    assert busy.facts() == []


def test_gpus_are_reported_idle_only_after_a_quiet_minute_and_busy_again_at_once(busy):
    told = {}
    for seconds in range(0, 400, 10):
        busy.time, load = EPOCH + seconds, 0.9 * (seconds in (0, 50, 100, 200))
        busy.tell(Measured({"a": Resources.of({"cpu": 1})}, gpus={"a": (load, 0)}))
        for fact in busy.facts():
            told[seconds] = fact.usage["gpu"]
    assert told == {60: 900, 160: 0, 200: 900, 260: 0}
