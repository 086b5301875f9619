"""The Merkle tree of RFC 9162, section 2.1. A proof is the hashes of some spans of leaves."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

Span = tuple[int, int]
"""The leaves from the first index up to, but not including, the second."""

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()


def leaf_hash(line: bytes) -> bytes:
    return sha256(b"\0" + line).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def root_of(hashes: Sequence[bytes]) -> bytes:
    """The root above a row of hashes, all of one level."""
    while len(hashes) > 1:
        odd_one = hashes[-1:] if len(hashes) % 2 else ()
        hashes = [*map(node_hash, hashes[::2], hashes[1::2]), *odd_one]
    return hashes[0] if hashes else EMPTY_ROOT


def split(start: int, end: int) -> int:
    """Where a span's right subtree starts: after the largest power of two short of its size."""
    return start + (1 << (end - start - 1).bit_length() - 1)


class Frontier:
    """The root of a stream of leaves, from one hash per level."""

    def __init__(self) -> None:
        self.size = 0
        self._subtrees: list[bytes] = []

    def add(self, line: bytes) -> None:
        self.size += 1
        subtree, carry = leaf_hash(line), self.size
        while not carry & 1:
            subtree = node_hash(self._subtrees.pop(), subtree)
            carry >>= 1
        self._subtrees.append(subtree)

    def root(self) -> bytes:
        *rest, root = self._subtrees or [EMPTY_ROOT]
        for left in reversed(rest):
            root = node_hash(left, root)
        return root


def inclusion_spans(index: int, size: int) -> list[Span]:
    """The proof that a leaf is in the tree: its siblings, from the bottom up."""
    spans = []
    start, end = 0, size
    while end - start > 1:
        middle = split(start, end)
        spans.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return spans[::-1]


def consistency_spans(old: int, size: int) -> list[Span]:
    """The proof that the tree of `size` leaves starts with the tree of `old` leaves."""
    spans = []
    start, end = 0, size
    while 0 < old < end:
        middle = split(start, end)
        spans.append((middle, end) if old <= middle else (start, middle))
        start, end = (start, middle) if old <= middle else (middle, end)
    if start:  # Otherwise this span is the old tree, whose root the verifier has.
        spans.append((start, end))
    return spans[::-1]


def is_consistent(
    old: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> bool:
    spans = consistency_spans(old, size)
    if old > size or len(proof) != len(spans):
        return False
    if not old:
        return old_root == EMPTY_ROOT
    known = dict(zip(spans, proof, strict=True))
    if old == size or old.bit_count() == 1:
        known[0, old] = old_root
    return _fold(known, 0, old) == old_root and _fold(known, 0, size) == root


def _fold(known: Mapping[Span, bytes], start: int, end: int) -> bytes:
    if (start, end) in known:
        return known[start, end]
    middle = split(start, end)
    return node_hash(_fold(known, start, middle), _fold(known, middle, end))
