import asyncio
import gzip

import pytest

from allotd.events.errors import Conflict, Invalid
from allotd.events.log import open_store
from allotd.events.log.backups import back_up, restore
from allotd.events.log.merkle import leaf_hash, root_of
from allotd.events.log.store import closing_store
from tests.events.log.entries import entries, entry, lines

LINES = lines(entries(1, 3000))
EXPORT = b"".join(line + b"\n" for line in LINES)
WHOLE = (len(LINES), root_of(list(map(leaf_hash, LINES))))


@pytest.fixture
def export(tmp_path):
    (tmp_path / "log.ndjson").write_bytes(EXPORT)
    return tmp_path / "log.ndjson"


async def lines_in(folder):
    async with closing_store(await open_store(folder)) as store:
        return await store.read(0, 99_999)


async def test_a_backup_of_a_live_log_restores_to_the_same_root(tmp_path):
    async with closing_store(await open_store(tmp_path / "live")) as live:
        await live.append(entries(1, 3000))
        async with closing_store(await open_store(tmp_path / "live", read_only=True)) as reader:
            copying = asyncio.create_task(back_up(reader, tmp_path / "backup"))
            for seq in range(3001, 3031, 3):
                await live.append(entries(seq, seq + 2))
            copied = await copying
    assert copied.size in range(3000, 3031, 3)
    assert await restore(tmp_path / "backup", tmp_path / "new") == copied
    assert await lines_in(tmp_path / "new") == lines(entries(1, copied.size))
    assert {path.name for path in tmp_path.iterdir()} == {"live", "backup", "new"}


async def test_an_export_and_a_folder_restore_alike(export, tmp_path):
    assert await restore(export, tmp_path / "a") == WHOLE
    assert await restore(tmp_path / "a", tmp_path / "b") == WHOLE
    assert await lines_in(tmp_path / "b") == LINES


async def test_a_restore_drops_what_was_cached_of_the_folders_former_log(export, tmp_path):
    (tmp_path / "data/cache").mkdir(parents=True)
    await restore(export, tmp_path / "data")
    assert not (tmp_path / "data/cache").exists()


async def test_nothing_is_overwritten(export, tmp_path):
    await restore(export, tmp_path / "data")
    export.write_bytes(entry(1, id="other").line)
    with pytest.raises(Conflict, match="never overwrites"):
        await restore(export, tmp_path / "data")
    async with closing_store(await open_store(tmp_path / "data")) as store:
        with pytest.raises(Conflict, match="never overwrites"):
            await restore(export, tmp_path / "data")
        with pytest.raises(Conflict, match="already exists"):
            await back_up(store, export)
        with pytest.raises(Invalid, match="there is no folder"):
            await back_up(store, tmp_path / "absent" / "copy")
    assert await lines_in(tmp_path / "data") == LINES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(EXPORT[:-40], "line 3000: it is cut short", id="cut"),
        pytest.param(EXPORT.replace(LINES[2500], b"{}"), "line 2501: it is not a stored", id="{}"),
        pytest.param(EXPORT.replace(LINES[6], b""), "line 7: it is empty", id="blank"),
        pytest.param(EXPORT.replace(LINES[6], b"[" * 99_999), "line 7: ", id="deep"),
        pytest.param(EXPORT.replace(b'"7"', b'"\xff"'), "line 7: ", id="not UTF-8"),
        pytest.param(EXPORT.replace(LINES[6] + b"\n", b""), "line 7: it holds seq 8", id="dropped"),
        pytest.param(EXPORT + EXPORT, "line 3001: it holds seq 1", id="doubled"),
        pytest.param(EXPORT.replace(b"\n", b"\r\n"), "line 1: it ends in CR LF", id="CRLF"),
        pytest.param(EXPORT.decode().encode("utf-8-sig"), "byte order mark", id="BOM"),
        pytest.param(EXPORT.decode().encode("utf-16"), "UTF-16", id="UTF-16"),
        pytest.param(gzip.compress(EXPORT), "compressed", id="gzip"),
        pytest.param(b"", "no record", id="empty"),
    ],
)
async def test_a_damaged_export_names_its_first_bad_line_and_makes_nothing(
    export, tmp_path, content, cause
):
    export.write_bytes(content)
    with pytest.raises(Invalid, match=cause):
        await restore(export, tmp_path / "data")
    assert not list(tmp_path.glob("data/log*"))
