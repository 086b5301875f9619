"""The append-only log."""

from allotd.events.log.opening import open_store
from allotd.events.log.store import Entry, Store, StoreError

__all__ = ["Entry", "Store", "StoreError", "open_store"]
