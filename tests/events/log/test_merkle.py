"""The tree, against pymerkle and the verification steps of RFC 9162."""

import pymerkle
import pytest

from allotd.events.log import merkle
from allotd.events.log.tiles import Tiles
from tests.events.log.entries import entries, entry
from tests.events.log.rfc9162 import consistency_holds, inclusion_holds
from tests.support.memory_store import MemoryStore

SIZE = 70


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr("allotd.events.log.tiles.TILE_RECORDS", 4)
    monkeypatch.setattr("allotd.events.log.tiles.FILE_TILES", 4)


@pytest.fixture
async def store():
    store = MemoryStore()
    await store.append(entries(1, SIZE))
    return store


def reference_for(store):
    return pymerkle.InmemoryTree.init_from_entries([each.line for each in store.entries])


async def test_every_root_matches_pymerkle(store):
    reference, tiles, frontier = reference_for(store), Tiles(store), merkle.Frontier()
    assert await tiles.hash((0, 0)) == frontier.root() == reference.get_root(0)
    for size, each in enumerate(store.entries, 1):
        frontier.add(each.line)
        assert await tiles.hash((0, size)) == frontier.root() == reference.get_root(size)


async def test_every_inclusion_proof_holds(store):
    reference, tiles = reference_for(store), Tiles(store)
    for size in range(1, SIZE + 1):
        root = reference.get_root(size)
        for index, each in enumerate(store.entries[:size]):
            proof = [await tiles.hash(span) for span in merkle.inclusion_spans(index, size)]
            assert inclusion_holds(each.line, index, size, root, proof)
            assert not inclusion_holds(each.line + b" ", index, size, root, proof)
            theirs = reference.prove_inclusion(index + 1, size).path
            assert sorted(theirs) == sorted([merkle.leaf_hash(each.line), *proof])


async def test_every_consistency_proof_holds_and_no_altered_one(store):
    reference, tiles, wrong = reference_for(store), Tiles(store), bytes(32)
    roots = [reference.get_root(size) for size in range(SIZE + 1)]
    for size, root in enumerate(roots):
        for old, old_root in enumerate(roots[: size + 1]):
            proof = [await tiles.hash(span) for span in merkle.consistency_spans(old, size)]
            if 0 < old < size:
                assert consistency_holds(old, old_root, size, root, proof)
            assert merkle.is_consistent(old, old_root, size, root, proof)
            assert not merkle.is_consistent(old, wrong, size, root, proof)
            assert not merkle.is_consistent(old, old_root, size, root, [*proof, wrong])
            assert not old or not merkle.is_consistent(old, old_root, size, wrong, proof)
            for position in range(len(proof)):
                altered = [*proof[:position], wrong, *proof[position + 1 :]]
                assert not merkle.is_consistent(old, old_root, size, root, altered)


def test_a_shorter_log_never_continues_a_longer_one():
    assert not merkle.is_consistent(5, bytes(32), 4, bytes(32), [])


async def test_cached_tiles_spare_reading_the_log(store, tmp_path):
    root = await Tiles(store, tmp_path).hash((0, SIZE))
    store.entries[20] = entry(21, id="altered")
    assert await Tiles(store, tmp_path).hash((0, SIZE)) == root
    assert await Tiles(store).hash((0, SIZE)) != root


async def test_a_damaged_cache_is_ignored(store, tmp_path):
    root = await Tiles(store, tmp_path).hash((0, SIZE))
    cached = tmp_path / "32.tiles"
    cached.write_bytes(cached.read_bytes()[:40] + bytes(8) + cached.read_bytes()[48:])
    (tmp_path / "48.tiles").write_bytes(b"")
    assert await Tiles(store, tmp_path).hash((0, SIZE)) == root


async def test_another_logs_cache_is_ignored(store, tmp_path):
    await Tiles(store, tmp_path).extend(SIZE)
    other = MemoryStore()
    await other.append([entry(seq, subject="other") for seq in range(1, 41)])
    assert await Tiles(other, tmp_path).hash((0, 40)) == reference_for(other).get_root(40)
