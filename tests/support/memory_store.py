"""A log that lasts as long as its process, for simulations and tests."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice

from allotd.events.data import DAEMON
from allotd.events.errors import StoreError
from allotd.events.log.store import Entry, check_continues


class MemoryStore:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._by_key: dict[tuple[str, str], Entry] = {}
        self._by_subject: defaultdict[str, list[Entry]] = defaultdict(list)

    async def head(self) -> int:
        return len(self.entries)

    async def append(self, entries: Sequence[Entry]) -> None:
        check_continues(len(self.entries), entries)
        keyed = [((entry.source, entry.id), entry) for entry in entries if entry.source != DAEMON]
        by_key = dict(keyed)
        if len(by_key) < len(keyed) or any(key in self._by_key for key in by_key):
            raise StoreError("a (source, id) can be logged only once")
        self._by_key.update(by_key)
        self.entries += entries
        for entry in entries:
            self._by_subject[entry.subject].append(entry)

    async def read(
        self,
        after: int,
        limit: int,
        *,
        until: int | None = None,
        subject: str | None = None,
        type: str | None = None,
        source: str | None = None,
    ) -> list[bytes]:
        end = len(self.entries) if until is None else min(until, len(self.entries))
        lines = (
            entry.line
            for entry in map(self.entries.__getitem__, range(after, end))
            if subject in (None, entry.subject)
            and type in (None, entry.type)
            and source in (None, entry.source)
        )
        return list(islice(lines, limit))

    async def logged(self, keys: Collection[tuple[str, str]]) -> list[bytes]:
        found = {self._by_key[key] for key in keys if key in self._by_key}
        return [entry.line for entry in sorted(found)]

    async def about(self, subjects: Collection[str], types: Collection[str]) -> list[bytes]:
        found = (entry for name in set(subjects) for entry in self._by_subject.get(name, ()))
        return [entry.line for entry in sorted(found) if entry.type in types]

    async def close(self) -> None:
        """The entries stay, so that a simulated daemon can restart on them."""
