"""The two proofs of RFC 9162 about a log's first `size` records. In JSON, hashes are base64."""

from msgspec import Struct

from allotd.events.log.merkle import consistency_spans, inclusion_spans
from allotd.events.log.tiles import Tiles


class InclusionProof(Struct):
    """The record `seq` is leaf `index` of the tree with this root. `hashes` go from the leaf up."""

    seq: int
    index: int
    size: int
    root: bytes
    leaf_hash: bytes
    hashes: list[bytes]


class ConsistencyProof(Struct):
    """The tree of `size` records starts with the tree of `old` records."""

    old: int
    old_root: bytes
    size: int
    root: bytes
    hashes: list[bytes]


async def prove_inclusion(tiles: Tiles, seq: int, size: int) -> InclusionProof:
    index = seq - 1
    hashes = [await tiles.hash(span) for span in inclusion_spans(index, size)]
    root, leaf = await tiles.hash((0, size)), await tiles.hash((index, seq))
    return InclusionProof(seq, index, size, root, leaf, hashes)


async def prove_consistency(tiles: Tiles, old: int, size: int) -> ConsistencyProof:
    hashes = [await tiles.hash(span) for span in consistency_spans(old, size)]
    old_root, root = await tiles.hash((0, old)), await tiles.hash((0, size))
    return ConsistencyProof(old, old_root, size, root, hashes)
