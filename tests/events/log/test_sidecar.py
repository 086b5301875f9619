"""What is beside the log goes with its backups, and has migrations."""

import shutil
from pathlib import Path

import pytest

from allotd.events.errors import StoreError
from allotd.events.log import open_store
from allotd.events.log.backups import back_up, restore
from allotd.events.log.sidecar import open_database
from allotd.events.log.store import closing_store
from allotd.migrations import runner
from tests.release import sample_sidecar
from tests.release.surfaces import RELEASES


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASES / "0.2.0", tmp_path / "released")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("name", ["log.sqlite", "attachments.sqlite", "any"])
async def test_a_backup_is_whole_under_any_name(released, name, kind, request, tmp_path):
    (tmp_path / "monday").mkdir()
    backup = tmp_path / "monday" / name
    async with closing_store(await open_store(released, read_only=True)) as store:
        await back_up(store, backup)
    url = request.getfixturevalue("database") if kind == "postgres" else None
    await restore(backup, tmp_path / "new", url)
    async with closing_store(await open_store(tmp_path / "new", url)) as store:
        assert await sample_sidecar.contents(store) == (sample_sidecar.SCRIPT, sample_sidecar.TAIL)
    assert list(backup.parent.iterdir()) == [backup]


async def test_a_log_that_was_renamed_in_its_folder_keeps_its_attachments(released, tmp_path):
    await restore((released / "log.sqlite").rename(released / "old"), tmp_path / "new")
    async with closing_store(await open_store(tmp_path / "new")) as store:
        assert await sample_sidecar.contents(store) == (sample_sidecar.SCRIPT, sample_sidecar.TAIL)


async def test_a_later_migration_runs_once_and_an_earlier_version_refuses_its_result(
    released, tmp_path, monkeypatch
):
    later = shutil.copytree(Path(runner.__file__).parent, tmp_path / "migrations")
    number = runner.pending("sidecar", 0)[-1].version + 1
    (later / f"sidecar/{number:04}_notes.sql").write_text("ALTER TABLE allotd_tails ADD note text")
    with monkeypatch.context() as patch:
        patch.setattr(runner.resources, "files", lambda _: later)
        for _ in range(2):
            async with open_database(released / "log.sqlite") as tables:
                assert await tables.run("SELECT note FROM allotd_tails") == [(None,)]
    with pytest.raises(StoreError, match="newer allotd"):
        async with open_database(released / "log.sqlite"):
            pass
