import asyncio
import os
import time

import psutil
import pytest

from allotd.api.forking import in_fork
from allotd.daemon.server.past.keeper import Past
from allotd.daemon.server.writer import Writer
from tests.daemon.server.past.logs import entries_of, fold, late_facts, views_of
from tests.support.memory_store import MemoryStore
from tests.support.waits import until

RECORDS = late_facts(230)


async def store_of(records):
    store = MemoryStore()
    await store.append(entries_of(records))
    return store


@pytest.fixture
async def store(tmp_path):
    """A log with snapshots at seq 100 and 200."""
    store = await store_of(RECORDS)
    snapshots = Past(store, tmp_path).snapshots
    for seq in (100, 200):
        await snapshots.offer(fold(RECORDS[:seq]))
    return store


async def restart(store, folder):
    """The `seq` that a daemon starts from, and the state that it reaches."""
    writer = Writer(store, await Past(store, folder).recover())
    start = writer.state.seq
    await writer.catch_up()
    return start, views_of(writer.state)


async def test_a_restart_goes_on_from_the_latest(store, tmp_path):
    assert await restart(store, tmp_path) == (200, views_of(fold(RECORDS)))


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda whole: b"", id="emptied"),
        pytest.param(lambda whole: whole[:-9], id="truncated"),
        pytest.param(lambda whole: whole[:99] + bytes([whole[99] ^ 1]) + whole[100:], id="one bit"),
    ],
)
async def test_a_damaged_one_is_dropped(store, tmp_path, damage):
    latest = tmp_path / "cache/200.state"
    latest.write_bytes(damage(latest.read_bytes()))
    assert await restart(store, tmp_path) == (100, views_of(fold(RECORDS)))
    assert not latest.exists()


async def test_one_under_another_name_is_dropped(store, tmp_path):
    (tmp_path / "cache/100.state").replace(tmp_path / "cache/200.state")
    assert await restart(store, tmp_path) == (0, views_of(fold(RECORDS)))


async def test_those_of_other_code_are_dropped(store, tmp_path, monkeypatch):
    monkeypatch.setattr("allotd.daemon.server.past.snapshots.code_fingerprint", lambda: b"other")
    assert await restart(store, tmp_path) == (0, views_of(fold(RECORDS)))


async def test_those_of_another_log_are_dropped(store, tmp_path):
    other = late_facts(230, seed=1)
    assert await restart(await store_of(other), tmp_path) == (0, views_of(fold(other)))


async def test_one_past_a_restored_logs_end_is_not_used(store, tmp_path):
    shorter = RECORDS[:150]
    assert await restart(await store_of(shorter), tmp_path) == (100, views_of(fold(shorter)))


async def test_they_follow_a_writer_without_holding_it(tmp_path):
    store = await store_of(RECORDS[:100])
    past, writer = Past(store, tmp_path), Writer(store)
    await past.follow(writer)
    await asyncio.sleep(0)
    await store.append(entries_of(RECORDS[100:120]))
    await writer.catch_up()
    await until(lambda: (tmp_path / "cache/100.state").exists() and not past.tiles.lags(120))
    await past.close()
    saved = await Past(store, tmp_path).recover()
    assert (saved.seq, views_of(saved)) == (100, views_of(fold(RECORDS[:100])))


async def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "cache").write_text("in the way")
    store = await store_of(RECORDS)
    past = Past(store, tmp_path)
    await past.snapshots.offer(fold(RECORDS))
    await past.tiles.extend(len(RECORDS))
    assert (await past.recover()).seq == 0


async def test_the_child_holds_none_of_the_daemons_files(tmp_path):
    with (tmp_path / "lock").open("w") as held, pytest.raises(ChildProcessError):
        await in_fork(lambda: bytes(os.fstat(held.fileno()).st_nlink))


async def test_cancelling_ends_the_child():
    before = set(psutil.Process().children())
    slow = asyncio.create_task(in_fork(lambda: time.sleep(60)))
    await asyncio.sleep(0)
    assert set(psutil.Process().children()) > before
    slow.cancel()
    await asyncio.wait([slow], timeout=30)
    assert set(psutil.Process().children()) == before
