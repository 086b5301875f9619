import sqlite3
from contextlib import closing

import pytest

from allotd.events.errors import StoreError
from allotd.events.log import open_store
from allotd.events.log.sqlite import LOG_FILE
from tests.events.log.entries import entries, entry, lines


@pytest.fixture
async def log(tmp_path):
    store = await open_store(tmp_path)
    await store.append(entries(1, 2000))
    await store.close()
    return tmp_path / LOG_FILE


async def test_a_folder_has_one_writer_and_any_readers(tmp_path):
    writer = await open_store(tmp_path)
    with pytest.raises(StoreError, match="another allotd holds its lock"):
        await open_store(tmp_path)
    reader = await open_store(tmp_path, read_only=True)
    await writer.append([entry(1)])
    assert await reader.read(0, 5) == lines([entry(1)])
    with pytest.raises(StoreError, match="readonly"):
        await reader.append([entry(2)])
    await reader.close()
    await writer.close()


async def test_a_reader_starts_no_log(tmp_path):
    with pytest.raises(StoreError, match="there is no log"):
        await open_store(tmp_path / "typo", read_only=True)
    assert not (tmp_path / "typo").exists()


def test_only_its_owner_can_read_the_log(log):
    assert log.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_newer_log_is_refused_untouched(log, read_only):
    with closing(sqlite3.connect(log)) as connection:
        connection.execute("PRAGMA user_version = 999")
    before = log.read_bytes()
    with pytest.raises(StoreError, match=r"newer allotd \(schema 999.*Upgrade"):
        await open_store(log.parent, read_only=read_only)
    assert log.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda whole: b"", id="emptied"),
        pytest.param(lambda whole: whole[: len(whole) // 2], id="truncated"),
        pytest.param(lambda whole: b"x" * 100 + whole[100:], id="header"),
        pytest.param(lambda whole: whole[:40_960] + bytes(8192) + whole[49_152:], id="pages"),
    ],
)
async def test_a_damaged_log_is_refused_with_the_way_back(log, damage):
    log.write_bytes(damage(log.read_bytes()))
    for _ in range(2):  # A refusal lets go of the lock.
        with pytest.raises(StoreError, match=r"is damaged.*allotd log restore"):
            await open_store(log.parent)


async def test_a_file_is_no_data_folder(log):
    with pytest.raises(StoreError, match="as the data folder"):
        await open_store(log)


async def test_an_unknown_store_is_named_without_its_password(tmp_path):
    with pytest.raises(StoreError, match="'mysql'") as refusal:
        await open_store(tmp_path, "mysql://me:secret@127.0.0.1/log")
    assert "secret" not in str(refusal.value)
