import asyncio
import traceback
from contextlib import AsyncExitStack
from itertools import count

import asyncpg
import pytest

from allotd.events.errors import Conflict, Invalid, StoreError
from allotd.events.log import open_store
from allotd.events.log.backups import back_up, restore
from allotd.events.log.postgres import Lease, Rewound
from allotd.events.log.store import closing_store
from tests.events.log.entries import entries, entry, lines
from tests.support.postgres import PASSWORD


@pytest.fixture
async def join(database, tmp_path):
    """Opens the test's log as one more daemon would."""
    folders = count()
    async with AsyncExitStack() as stack:

        async def open_log(url=database, **options):
            store = await open_store(tmp_path / str(next(folders)), url, **options)
            return await stack.enter_async_context(closing_store(store))

        yield open_log


@pytest.fixture
async def connection(database):
    connection = await asyncpg.connect(database)
    yield connection
    connection.terminate()


def lease_of(store, name, seconds=60):
    return Lease(store, name, seconds, lambda: None)


async def test_daemons_can_start_together_on_an_empty_database(join):
    stores = await asyncio.gather(join(), join(), join())
    await stores[0].append([entry(1)])
    assert [await store.head() for store in stores] == [1, 1, 1]


async def test_one_of_two_rivals_gets_the_lease_and_only_it_can_append(join):
    stores = [await join(), await join()]
    leases = [lease_of(store, f"http://{n}") for n, store in enumerate(stores)]
    won = await asyncio.gather(*(lease.claim(0) for lease in leases))
    assert sorted(won) == [False, True]
    winner, loser = won.index(True), won.index(False)
    assert not await leases[loser].claim(1)
    with pytest.raises(StoreError, match="taken over"):
        await stores[loser].append([entry(1)])
    await stores[winner].append([entry(1)])
    assert await leases[loser].look() == (1, 1, f"http://{winner}", -1)


async def test_a_deposed_leader_cannot_append_even_at_the_right_seq(join, connection):
    old, new = await join(), await join()
    lease = lease_of(old, "old")
    assert await lease.claim(0)
    await old.append([entry(1)])
    await connection.execute("UPDATE allotd_head SET expires = now()")
    assert await lease_of(new, "new").claim(1)
    with pytest.raises(StoreError, match=r"taken over the log \(epoch 2\)"):
        await old.append([entry(2)])
    assert not await lease.renew()
    await lease.release()
    assert await lease.look() == (1, 2, "new", -1)


async def test_a_leader_frozen_inside_a_transaction_does_not_block_its_successor(join, connection):
    old, new = await join(), await join()
    assert await lease_of(old, "old").claim(0)
    await connection.execute("UPDATE allotd_head SET expires = now()")
    successor = lease_of(new, "new", seconds=1)

    async def freeze_before_the_commit():
        async with old.all_or_nothing():
            await old.append([entry(1, id="never")])
            while not await successor.claim(1):
                pass

    with pytest.raises(StoreError):
        await asyncio.wait_for(freeze_before_the_commit(), 10)
    await new.append([entry(1)])
    assert await new.read(0, 5) == lines([entry(1)])


async def test_a_database_that_went_back_in_time_is_noticed(join, connection):
    store = await join()
    await store.append(entries(1, 3))
    await connection.execute("""
        UPDATE allotd_records SET line = 'what another daemon wrote since' WHERE seq = 3;
        SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE application_name = 'allotd'
    """)
    with pytest.raises(Rewound, match="no longer holds record 3"):
        await store.read(0, 5)


async def test_commits_are_durable_whatever_the_database_is_set_to(join, database):
    store = await join(f"{database}&synchronous_commit=off")
    assert await store.channel().value("SHOW synchronous_commit") == "on"


async def test_a_reader_starts_no_log_and_cannot_write(join):
    with pytest.raises(StoreError, match="there is no log"):
        await join(read_only=True)
    await join()
    with pytest.raises(StoreError, match="read-only"):
        await (await join(read_only=True)).append([entry(1)])


async def test_a_newer_schema_is_refused(join, connection):
    await join()
    await connection.execute("INSERT INTO allotd_schema VALUES (999)")
    with pytest.raises(StoreError, match=r"newer allotd \(schema 999.*Upgrade"):
        await join()


async def test_a_filter_that_no_text_column_can_hold_matches_nothing(join):
    store = await join()
    await store.append([entry(1)])
    assert await store.read(0, 5, subject="a\0") == await store.read(0, 5, type="\udcff") == []


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://allotd:hunter2@{server}/postgres", "authentication failed"),
        ("postgresql://{server}/postgres?user=allotd&password=hunter2", "authentication failed"),
        ("postgresql://allotd:{password}@{server}/absent", "does not exist"),
        ("postgresql://allotd:hunter2/x@{server}/postgres", "Percent-encode"),
        ("postgresql://allotd:hunter2?x@{server}/postgres", "Percent-encode"),
        ("postgresql://allotd:hunter2#x@{server}/postgres", "Percent-encode"),
        ("postgresql://allotd:x@hunter2@{server}/postgres", "Percent-encode"),
        ("postgresql://allotd:hunter2", "not of the form"),
        ("postgresql://{server}/postgres?password=x&hunter2", "not of the form"),
        ("password=hunter2 host=127.0.0.1", "starts with postgresql://"),
    ],
)
async def test_no_error_holds_the_password(join, postgres, url, cause):
    url = url.format(server=f"127.0.0.1:{postgres.port}", password=PASSWORD)
    with pytest.raises(StoreError, match=cause) as refusal:
        await join(url)
    told = "".join(traceback.format_exception(refusal.value))
    assert "hunter2" not in told
    assert PASSWORD not in told


async def test_a_log_moves_between_the_stores_with_its_merkle_root(database, tmp_path):
    async with closing_store(await open_store(tmp_path / "first")) as store:
        await store.append(entries(1, 2500))
        original = await back_up(store, tmp_path / "from-sqlite")
    await restore(tmp_path / "from-sqlite", tmp_path / "second", database)
    with pytest.raises(Conflict, match="never overwrites"):
        await restore(tmp_path / "from-sqlite", tmp_path / "second", database)
    async with closing_store(await open_store(tmp_path, database, read_only=True)) as store:
        assert await back_up(store, tmp_path / "from-postgres") == original
    assert await restore(tmp_path / "from-postgres", tmp_path / "third") == original
    async with closing_store(await open_store(tmp_path / "third")) as store:
        assert await store.read(0, 9999) == lines(entries(1, 2500))


async def test_a_restore_that_fails_late_leaves_nothing(join, database, tmp_path):
    export = tmp_path / "export.ndjson"
    export.write_bytes(b"\n".join(lines([*entries(1, 12_000), entry(12_002)])))
    with pytest.raises(Invalid):
        await restore(export, tmp_path / "data", database)
    assert await (await join()).head() == 0
