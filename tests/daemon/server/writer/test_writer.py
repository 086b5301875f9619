"""The writer, turn by turn, on a store that can be made to fail."""

import asyncio
import json

import pytest

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.daemon.server.writer import Writer
from allotd.events import limits
from allotd.events.envelope import decode_events
from allotd.events.errors import StoreError
from allotd.events.record import decode_record
from tests.support.builders import config, event, job, node, report, stamp
from tests.support.cluster import Clock, Cluster
from tests.support.memory_store import MemoryStore
from tests.support.replay import check_replay
from tests.support.waits import until
from tests.support.writers import post, told, turn

CPU = {"cpu": 1}
LAB = config(queues=[{"name": "lab"}])


class FlakyStore(MemoryStore):
    fails = None
    """`before` or `after` the next append takes effect."""

    async def append(self, entries):
        fails, self.fails = self.fails, None
        if fails != "before":
            await super().append(entries)
        if fails:
            raise StoreError("the disk went away")


@pytest.fixture
def clock():
    return Clock(frozen_at=1_700_000_000)


@pytest.fixture
async def writer(clock):
    writer = Writer(FlakyStore(), clock=clock)
    yield writer
    assert writer.scheduler_failure is None
    await check_replay(writer)


def records(writer, type):
    return [decode_record(entry.line) for entry in writer.store.entries if entry.type == type]


async def test_a_repeat_is_a_duplicate_with_the_originals_seq(writer, clock):
    first = {**node("n1", cpu="500m"), "id": "1", "time": stamp(clock() - 9)}
    respelt = {**node("n1", cpu=0.5), "id": "1", "source": "admin"}
    answers = await turn(writer, [first, first], [respelt]) + await turn(writer, [first, respelt])
    results = [(each.id, each.seq, each.outcome) for answer in answers for each in answer.results]
    assert results == [("1", 2, "applied"), *[("1", 2, "duplicate")] * 4]
    assert await post(writer, {**first, "source": "other"}) == ["applied"]


async def test_a_repeated_command_is_a_duplicate_and_no_conflict(writer):
    submitted = {**job("j", CPU), "id": "1"}
    assert await post(writer, submitted) == ["applied"]
    assert await post(writer, submitted) == ["duplicate"]
    assert await post(writer, job("j", CPU)) == (409, 0)


@pytest.mark.parametrize(
    ("field", "other"),
    [
        ("type", "node.updated"),
        ("subject", "n2"),
        ("time", "2020-01-01T00:00:00Z"),
        ("data", {"capacity": {"cpu": 2}}),
    ],
)
async def test_an_id_with_other_content_is_a_conflict(writer, field, other):
    first = {**node("n1", cpu=1), "id": "1"}
    assert await post(writer, first, {**first, field: other}) == (409, 1)
    await post(writer, first)
    [refusal] = await turn(writer, [{**first, field: other}])
    assert (refusal.status, f"another `{field}`" in refusal.detail) == (409, True)


async def test_omitted_times_and_ids_are_fresh_even_if_the_clock_steps_back(writer, clock):
    for step in (0, 0, -3600):
        clock.advance(step)
        assert await post(writer, *[node("n1", cpu=1)] * 3) == ["applied"] * 3
    logged = records(writer, "node.registered")
    times = [each.time for each in logged]
    assert times == sorted(set(times)) == [each.recorded for each in logged]
    assert (len({each.id for each in logged}), {each.source for each in logged}) == (9, {"admin"})


async def test_a_time_may_be_five_minutes_ahead_and_no_more(writer, clock):
    assert await post(writer, {**node("n1"), "time": stamp(clock() + 299)}) == ["applied"]
    for time in (stamp(clock() + 301), "9999-12-31T23:59:59.999999-23:59"):
        assert await post(writer, {**node("n1"), "time": time}) == (400, 0)


async def test_a_refused_batch_leaves_no_trace_and_spares_its_neighbours(writer):
    parts = [LAB, {**node("n1", cpu=1), "id": "1"}, job("j", CPU)]
    answers = await turn(
        writer,
        [node("n0")],
        [*parts, event("job.cancelled", "ghost")],
        [job("k", CPU, queue="lab")],
        [event("node.cordoned", "n1")],
        parts,
    )
    assert [*map(told, answers)] == [["applied"], (422, 3), (422, 0), (422, 0), ["applied"] * 3]
    assert [each.seq for each in answers[-1].results] == [3, 4, 5]


SETUPS = {
    "a queue": (LAB, job("j", CPU, queue="lab")),
    "a job to cancel": (job("j", CPU), event("job.cancelled", "j")),
    "a job to change": (job("j", CPU), event("job.updated", "j", {"held": True})),
    "a dependency": (job("j", CPU), job("k", CPU, after=["j"])),
    "a node": (node("n1"), event("node.drained", "n1")),
}


@pytest.mark.parametrize("apart", [False, True], ids=["one batch", "one turn"])
@pytest.mark.parametrize(("maker", "command"), SETUPS.values(), ids=SETUPS)
async def test_a_command_sees_the_events_ahead_of_it(writer, maker, command, apart):
    assert await post(writer, command, maker) == (422, 0)
    answers = await turn(writer, *([[maker], [command]] if apart else [[maker, command]]))
    assert [outcome for answer in answers for outcome in told(answer)] == ["applied"] * 2


async def test_a_command_is_refused_over_the_events_ahead_of_it(writer):
    in_lab = job("j", CPU, queue="lab")
    assert await post(writer, job("j", CPU), job("j", CPU)) == (409, 1)
    assert await post(writer, LAB, config(), in_lab) == (422, 2)
    assert await post(writer, LAB, in_lab, config()) == (422, 2)
    removal = event("node.removed", "n1")
    assert await post(writer, node("n1"), removal, event("node.cordoned", "n1")) == (422, 2)
    assert await post(writer, LAB, in_lab, event("job.cancelled", "j"), config()) == ["applied"] * 4


async def test_a_stale_fact_ahead_of_a_command_does_not_sway_it(writer):
    old = {"time": "2020-01-01T00:00:00Z"}
    removal, cordon = event("node.removed", "n1"), event("node.cordoned", "n1")
    await post(writer, node("n1"))
    assert await post(writer, {**removal, **old}, cordon) == ["superseded", "applied"]
    await post(writer, removal)
    assert await post(writer, {**node("n1"), **old}, cordon) == (422, 1)


async def test_a_stop_request_needs_an_allocation_that_is_not_merely_parked(writer):
    asks = [report("a", "n1", CPU), event("allocation.stop_requested", "a")]
    assert await post(writer, *asks) == (422, 1)
    assert await post(writer, node("n1"), *asks) == ["applied"] * 3
    assert writer.state.allocations["a"].status == "stopping"


@pytest.mark.parametrize(("fails", "retry"), [("before", "applied"), ("after", "duplicate")])
async def test_a_failed_commit_is_safe_to_retry_and_places_nothing_twice(writer, fails, retry):
    await post(writer, node("n1", cpu=2), job("decided", CPU))
    writer.store.fails = fails
    submitted = {**job("asked", CPU), "id": "1"}
    assert await post(writer, submitted) == (503, None)
    assert (list(writer.state.jobs), writer.state.allocations) == (["decided"], {})
    assert await post(writer, submitted) == [retry]
    while not writer.settled:
        await writer.turn()
    assert [each.subject for each in records(writer, "job.placed")] == ["decided", "asked"]


async def test_a_caller_that_gives_up_does_not_cancel_its_write(writer):
    waiting = asyncio.create_task(writer.submit(decode_events(json.dumps(LAB).encode()), "admin"))
    await asyncio.sleep(0)
    waiting.cancel()
    await writer.turn()
    assert "lab" in writer.state.queues


async def test_each_token_may_park_only_so_many_facts(writer, monkeypatch):
    monkeypatch.setattr(limits, "PARKED_PER_TOKEN", 3)
    early = report("a", "n1", CPU)
    answers = await turn(writer, [early] * 2, [early] * 2, [early])
    assert [*map(told, answers)] == [["parked"] * 2, (429, None), ["parked"]]
    progress = event("allocation.status", "a", {"status": "running"})
    for more in ([early], [progress], [event("node.removed", "n1")], [node("n2"), early, progress]):
        assert await post(writer, *more) == (429, None)
    assert await post(writer, early, principal="other") == ["parked"]
    assert await post(writer, node("n2"), report("b", "n2", CPU)) == ["applied"] * 2
    assert await post(writer, early, node("n1")) == ["parked", "applied"]
    assert await post(writer, *[report("c", "n3", CPU)] * 3) == ["parked"] * 3


async def test_writes_outlive_a_scheduler_bug_and_the_harness_tells_of_it(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path / "data")
    await cluster.start()
    monkeypatch.setattr(Scheduler, "decide", lambda *_: 1 / 0)
    for name in ("n1", "n2"):
        await cluster.post(node(name))
    assert list(cluster.state.nodes) == ["n1", "n2"]
    for call in (cluster.settle, cluster.stop):
        with pytest.raises(AssertionError, match="ZeroDivisionError"):
            await call()


@pytest.mark.parametrize("has_led", [False, True])
async def test_a_follower_keeps_no_id_of_archived_work_and_can_still_lead(writer, clock, has_led):
    follower = Writer(writer.store, clock=clock)
    if has_led:
        running = asyncio.create_task(follower.run())
        await until(lambda: follower.settled)
        follower.stop()
        await running
    await post(writer, config(retention=1), node("n", cpu=1), job("old", CPU))
    await turn(writer)
    end = event("allocation.ended", next(iter(writer.state.allocations)), {"outcome": "succeeded"})
    await post(writer, end)
    while writer.state.jobs:
        clock.advance(2)
        await turn(writer)
    await post(writer, job("new", CPU))

    await follower.catch_up()
    assert not any(each.jobs or each.allocations for each in follower.state.watchers)
    await follower.turn()
    assert follower.state.jobs["new"].status == "scheduled"
    await writer.catch_up()
