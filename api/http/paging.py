"""Pages. `next` is a place in a fixed order, so a list may change under its reader."""

import heapq
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Literal, TypeVar

from msgspec import Meta

from allotd.events import codec, limits
from allotd.projections.views import Page

T = TypeVar("T")
V = TypeVar("V")

DEFAULT_LIMIT = 1000

Limit = Annotated[int, Meta(ge=1, le=limits.PAGE_ITEMS)]
Seq = Annotated[int, Meta(ge=0, le=2**53)]
Order = Literal["oldest", "newest"]


def page(
    ordered: Iterable[T], limit: int, key: Callable[[T], str | int], view: Callable[[T], V]
) -> Page[V]:
    """The start of what is left: `limit` items, or fewer where they are large, but at least one."""
    items: list[V] = []
    size, cursor = 0, None
    for found in ordered:
        if len(items) == limit:
            return Page(items, cursor)
        item = view(found)
        size += len(codec.encode(item)) + len(",")
        if items and size > limits.PAGE_BYTES:
            return Page(items, cursor)
        items.append(item)
        cursor = key(found)
    return Page(items, None)


def page_by_id(items: Mapping[str, T], after: str, limit: int, view: Callable[[T], V]) -> Page[V]:
    ids = heapq.nsmallest(limit + 1, filter(after.__lt__, items))
    return page(ids, limit, str, lambda key: view(items[key]))
