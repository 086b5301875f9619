"""Any file in cache/ may go, or be spoiled, under a running daemon."""

import shutil

import pytest

from allotd.daemon.server.past import snapshots
from tests.support.builders import config, event, job, node, report
from tests.support.waits import until


def deleting(pattern):
    def delete(cache):
        files = list(cache.glob(pattern))
        assert files
        for file in files:
            file.unlink()

    return delete


def overwriting(cache):
    for name in ("index.sqlite", "index.sqlite-wal"):
        with (cache / name).open("r+b") as file:
            file.write(b"?" * (cache / name).stat().st_size)


HARMS = {
    "folder": shutil.rmtree,
    "overwritten": overwriting,
    **{name: deleting(name) for name in ("*", "*.sqlite", "*-wal", "*-shm", "*.state")},
}


@pytest.mark.parametrize("harm", HARMS)
async def test_answers_stay_the_same(cluster, monkeypatch, harm):
    monkeypatch.setattr(snapshots, "INTERVAL_RECORDS", 3)
    cache = cluster.data / "cache"
    cluster.clock.freeze()
    await cluster.step(config(retention=1), node("n1", cpu=8), job("j", {"cpu": 1}))
    await cluster.step(report("n1/x", "n1", {"cpu": 2}), job("old", {"cpu": 99}))
    await cluster.step(event("job.cancelled", "old"))
    await cluster.advance(3600)
    await until(lambda: list(cache.glob("*.state")))
    monkeypatch.setattr(snapshots, "INTERVAL_RECORDS", 1000)

    async def answers():
        return [
            await cluster.get("/v1/usage", until="now"),
            await cluster.items("/v1/jobs", since="2001-01-01T00:00:00Z"),
        ]

    before = await answers()
    assert [each["id"] for each in before[1]] == ["j", "old"]
    HARMS[harm](cache)
    assert await answers() == before
    assert (cache / "index.sqlite").exists()
    earlier = await cluster.items("/v1/nodes", at=cluster.state.seq - 1)
    assert [each["id"] for each in earlier] == ["n1"]
