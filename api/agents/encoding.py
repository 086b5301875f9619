"""Encodes a node's assignments a piece at a time, since with each task's spec they can be
gigabytes.
"""

from collections.abc import Iterable, Iterator

from msgspec import UNSET
from msgspec.structs import asdict

from allotd.events import codec
from allotd.projections.views.assignments import Assignments


def encode_assignments(listing: Assignments) -> Iterator[bytes]:
    yield b'{"items":'
    yield from _array(listing.items)
    if listing.specs is not UNSET:
        yield b',"specs":'
        yield from _array(listing.specs)
    rest = {k: v for k, v in asdict(listing).items() if k not in ("items", "specs")}
    yield b"," + codec.encode(rest)[1:]


def _array(values: Iterable[object]) -> Iterator[bytes]:
    yield b"["
    for position, value in enumerate(values):
        yield b"," * bool(position) + codec.encode(value)
    yield b"]"
