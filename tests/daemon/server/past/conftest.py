import pytest


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    monkeypatch.setattr("allotd.daemon.server.past.snapshots.INTERVAL_RECORDS", 50)
    monkeypatch.setattr("allotd.events.log.tiles.TILE_RECORDS", 8)
    monkeypatch.setattr("allotd.events.log.tiles.FILE_TILES", 4)
