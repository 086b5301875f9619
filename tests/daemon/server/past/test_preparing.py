import os

import pytest

from allotd.api.queries.index.follower import INDEX_FILE
from allotd.api.queries.index.tables import Tables
from allotd.daemon.server.past import preparing
from allotd.events.errors import StoreError
from allotd.events.log.folder import lock_folder
from tests.daemon.server.past.logs import entries_of, fold, views_of
from tests.daemon.server.past.test_snapshots import RECORDS, restart, store_of
from tests.release.released import Release, each_wheel
from tests.support.agents import allotd, environment
from tests.support.builders import job, node
from tests.support.processes import ALLOTD, Server


async def prepare(store, data):
    """The first `seq` at which each part was reported."""
    first = {}
    await preparing.prepare(store, data / "cache", lambda part, seq, _: first.setdefault(part, seq))
    return first


def names_in(data):
    return sorted(each.name.partition("-")[0] for each in (data / "cache").iterdir())


async def test_a_daemon_replays_only_what_came_after(tmp_path):
    store = await store_of(RECORDS[:207])
    await prepare(store, tmp_path)
    await store.append(entries_of(RECORDS[207:]))
    assert await restart(store, tmp_path) == (207, views_of(fold(RECORDS)))
    assert Tables(tmp_path / "cache" / INDEX_FILE).seq == 207


async def test_the_other_versions_files_are_untouched_until_the_restart(tmp_path):
    store, cache = await store_of(RECORDS), tmp_path / "cache"
    cache.mkdir()
    for name in ("100.state", INDEX_FILE):
        (cache / name).write_bytes(b"another version's")
    await prepare(store, tmp_path)
    assert (cache / "100.state").read_bytes() == (cache / INDEX_FILE).read_bytes()
    await restart(store, tmp_path)
    assert names_in(tmp_path) == ["230.state", INDEX_FILE]


async def test_run_again_it_goes_on_from_where_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "_STEP_RECORDS", 10)
    store = await store_of(RECORDS[:200])
    assert (await prepare(store, tmp_path))["state"] == 10
    await store.append(entries_of(RECORDS[200:]))
    assert await prepare(store, tmp_path) == {"state": 210, "index": 200}


async def test_a_daemon_of_other_code_leaves_it_for_the_right_one(tmp_path, monkeypatch):
    store = await store_of(RECORDS)
    await prepare(store, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(preparing, "code_fingerprint", lambda: b"other")
        assert (await restart(store, tmp_path))[0] == 0
    assert (await restart(store, tmp_path))[0] == 230


async def test_one_that_is_under_way_is_neither_taken_over_nor_run_twice(tmp_path):
    store = await store_of(RECORDS)
    await prepare(store, tmp_path)
    [folder] = (tmp_path / "cache").iterdir()
    with lock_folder(folder):
        assert await restart(store, tmp_path) == (0, views_of(fold(RECORDS)))
        with pytest.raises(StoreError, match="in use"):
            await prepare(store, tmp_path)


@each_wheel
async def test_it_works_beside_a_released_daemon(wheel, tmp_path):
    data = tmp_path / "data"
    async with Server(data, program=Release(wheel, tmp_path / "old").program) as server:
        await server.post(node("n1", cpu=4), job("before", {"cpu": 1}))
        seq = (await server.settle())["seq"]
        code, said, errors = await allotd("log", "prepare", "--data", data, env=environment())
        assert (code, errors) == (0, "")
        assert said.startswith(f"Prepared up to seq {seq}.")
        await server.post(job("after", {"cpu": 1}))
        await server.stop()
        server.program = (ALLOTD,)
        await server.start()
        assert [each["id"] for each in await server.items("/v1/jobs")] == ["before", "after"]
        # One that could not be read would have been deleted.
        assert f"{seq}.state" in names_in(data)


async def test_a_folder_that_is_missing_or_anothers_is_refused(tmp_path):
    others = tmp_path if os.geteuid() == 0 else tmp_path.root
    if os.geteuid() == 0:
        os.chown(tmp_path, 65534, -1)
    for data, cause in ((tmp_path / "typo", "no data folder"), (others, "another user's")):
        code, _, errors = await allotd("log", "prepare", "--data", data, env=environment())
        assert code == 1
        assert cause in errors
