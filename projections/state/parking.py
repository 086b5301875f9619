"""Facts that wait for a node or an allocation that is not known yet."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from allotd.events.facts import AllocationReported
from allotd.events.record import Record

Awaited = tuple[Literal["node", "allocation"], str]


class Parking:
    def __init__(self) -> None:
        self._facts: dict[Awaited, list[Record[Any]]] = {}
        self.by_principal: Counter[str] = Counter()
        self._reports: dict[str, dict[int, Record[Any]]] = {}
        self._void: set[str] = set()
        """Allocations that ended and were archived while reports of them were parked here."""

    def park(self, awaited: Awaited, record: Record[Any]) -> Literal["parked"]:
        self._facts.setdefault(awaited, []).append(record)
        self.by_principal[record.principal] += 1
        if isinstance(record.data, AllocationReported):
            self._reports.setdefault(record.subject, {})[record.seq] = record
        return "parked"

    def reports_of(self, allocation: str) -> Iterable[Record[Any]]:
        return self._reports[allocation].values() if allocation in self._reports else ()

    def void_reports(self, allocation: str) -> None:
        if allocation in self._reports:
            self._void.add(allocation)

    def release(self, awaited: Awaited) -> list[Record[Any]]:
        """The facts that waited for this, and can still take effect."""
        released = []
        for record in self._facts.pop(awaited, ()):
            self.by_principal[record.principal] -= 1
            is_report = isinstance(record.data, AllocationReported)
            if not is_report or self._release_report(record.subject, record.seq):
                released.append(record)
        return released

    def __iter__(self) -> Iterator[tuple[Awaited, Record[Any]]]:
        for awaited, records in self._facts.items():
            for record in records:
                yield awaited, record

    def _release_report(self, allocation: str, seq: int) -> bool:
        counts = allocation not in self._void
        del self._reports[allocation][seq]
        if not self._reports[allocation]:
            del self._reports[allocation]
            self._void.discard(allocation)
        return counts
