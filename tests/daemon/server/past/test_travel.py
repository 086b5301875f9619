import asyncio

import pytest

from allotd.daemon.server.past import offline
from allotd.daemon.server.past.keeper import Past
from allotd.events.as_of import AsOf
from allotd.events.decisions import AllocationArchived
from allotd.events.errors import Invalid, Unprocessable
from allotd.events.facts import AllocationEnded, AllocationReported, NodeRegistered
from allotd.events.record import Archived
from allotd.projections.state.validate import validate
from tests.daemon.server.past.logs import START, cpu, entries_of, fold, late_facts, record, views_of
from tests.support.memory_store import MemoryStore

SIZE = 300
RECORDS = late_facts(SIZE)


class Log:
    """One log, asked both as a daemon and offline."""

    def __init__(self, folder):
        self.store = MemoryStore()
        self.past = Past(self.store, folder, clock=lambda: START + 1000)
        self.export = folder / "log.ndjson"

    async def append(self, records):
        await self.store.append(entries_of(records))
        self.export.write_bytes(b"".join(each.line + b"\n" for each in self.store.entries))

    async def online(self, at=None, effective=None):
        return await self.past.state(AsOf(at, effective), await self.store.head())

    async def both(self, at=None, effective=None):
        state = await self.online(at, effective)
        replayed = await offline.replay(self.export, AsOf(at, effective))
        assert (state.seq, views_of(state)) == (replayed.seq, views_of(replayed))
        validate(state)
        return state


@pytest.fixture
async def log(tmp_path):
    log = Log(tmp_path)
    await log.append(RECORDS)
    return log


async def test_any_seq_gives_what_was_known_then(log, tmp_path):
    for seq in [SIZE, *range(0, SIZE, 7)]:
        state = await log.both(at=seq)
        assert (state.seq, views_of(state)) == (seq, views_of(fold(RECORDS[:seq])))
    assert len(list(tmp_path.glob("cache/*.state"))) >= 3


@pytest.mark.parametrize(("offset", "seq"), [(1, 1), (41.999999, 41), (42, 42), (900, SIZE)])
async def test_a_time_means_the_last_seq_recorded_by_then(log, offset, seq):
    assert (await log.both(at=START + offset)).seq == seq


@pytest.mark.parametrize("known", [None, 150])
async def test_effective_gives_what_had_happened_by_then(log, known):
    for offset in range(-100, SIZE + 40, 11):
        happened = [each for each in RECORDS[:known] if each.time <= START + offset]
        assert views_of(await log.both(known, START + offset)) == views_of(fold(happened))


async def test_a_late_fact_corrects_what_was_true_but_not_what_was_known(log):
    then = START + 100
    known, true = await log.online(at=then), await log.online(effective=then)
    await log.append([record(SIZE + 1, "new", NodeRegistered(cpu(1)))])
    assert await log.online(effective=then) is true
    await log.append([record(SIZE + 2, "late", NodeRegistered(cpu(1)), late=250)])
    assert "late" in (await log.both(effective=then)).nodes
    assert await log.online(at=then) is known


async def test_a_fact_that_came_after_archiving_still_corrects_the_time_before(tmp_path):
    log = Log(tmp_path)
    await log.append(
        [
            record(1, "n1", NodeRegistered(cpu(8))),
            record(2, "a", AllocationReported("n1", cpu(1))),
            record(3, "a", AllocationEnded("succeeded")),
            record(4, "a", AllocationArchived("succeeded", cpu(1))),
            record(5, "a", AllocationReported("n1", cpu(5)), late=2.5, archived=Archived(True)),
        ]
    )
    assert (await log.both(effective=START + 2.75)).occupied == {"cpu": 5000}
    assert (await log.both(effective=START + 4.5)).allocations == {}


async def test_requests_for_one_moment_share_one_rebuild(log):
    states = await asyncio.gather(log.online(120), log.online(120), log.online(START + 120))
    assert states[0] is states[1] is states[2]


async def test_only_a_few_states_are_kept(log):
    first = await log.online(1)
    for seq in range(2, 6):
        await log.online(seq)
    assert await log.online(1) is not first


@pytest.mark.parametrize(
    ("moment", "cause"),
    [
        (AsOf(SIZE + 1), "the log ends at seq 300"),
        (AsOf(START), "before the log, which starts 2023-11-14T22:13:21Z"),
    ],
)
async def test_a_moment_outside_the_log_is_refused(log, moment, cause):
    with pytest.raises(Unprocessable, match=cause):
        await log.online(*moment)
    with pytest.raises(Unprocessable, match=cause):
        await offline.replay(log.export, moment)


@pytest.mark.parametrize("name", ["at", "effective"])
async def test_the_future_is_refused(log, name):
    with pytest.raises(Unprocessable, match=f"`{name}` is in the future"):
        await log.online(**{name: START + 5000})


@pytest.mark.parametrize(
    "text", ["2023-11-14T22:13:20Z", "2023-11-14 23:13:20+01:00", "2023-11-14T23:13:20 01:00"]
)
def test_a_time_is_read_as_people_type_it(text):
    assert AsOf.parse(text, text) == (START, START)


@pytest.mark.parametrize("text", ["", "-1", "1.5", "yesterday", "2023-11-14T22:13:20", "9" * 30])
def test_anything_else_is_refused(text):
    with pytest.raises(Invalid, match="`at` must be a seq, or a time with a zone"):
        AsOf.parse(text)
