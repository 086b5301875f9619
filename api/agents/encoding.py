"""Encodes a node's assignments a piece at a time, since with each task's spec they can be
gigabytes.
"""

from collections.abc import Iterable, Iterator

from msgspec import UNSET
from msgspec.structs import asdict, replace

from allotd.api.http.versions import first_edition_task
from allotd.events import codec
from allotd.projections.views.assignments import Assignment, Assignments, compact


def encode_assignments(listing: Assignments, version: int) -> Iterator[bytes]:
    """In the form that this edition of the API reads."""
    if version >= 2:
        listing = compact(listing)
    yield b'{"items":'
    yield from _array(listing.items if version >= 2 else map(_released, listing.items))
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


def _released(item: Assignment) -> Assignment:
    if item.spec is None:
        return item
    # An agent of 0.1.0 must not run something other than what was asked for.
    if item.spec.needs_later_agent:
        return replace(item, spec=None)
    spec = first_edition_task(item.spec)
    if item.restarts:
        spec = replace(spec, env={**(spec.env or {}), "ALLOTD_RESTARTS": str(item.restarts)})
    return replace(item, spec=spec)
