"""Pages. `next` is a place in a fixed order, so a list may change under its reader."""

import heapq
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Annotated, Literal, TypeVar

from msgspec import Meta

from allotd.events import limits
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
    """The start of what is left. Only what is on the page is turned into views."""
    found = list(islice(ordered, limit + 1))
    more = len(found) > limit
    return Page([view(item) for item in found[:limit]], key(found[limit - 1]) if more else None)


def page_by_id(items: Mapping[str, T], after: str, limit: int, view: Callable[[T], V]) -> Page[V]:
    ids = heapq.nsmallest(limit + 1, filter(after.__lt__, items))
    return page(ids, limit, str, lambda key: view(items[key]))
