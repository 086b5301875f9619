"""The append-only log."""

from allotd.events.log.opening import open_store
from allotd.events.log.store import Entry, Store

__all__ = ["Entry", "Store", "open_store"]
