"""Facts that wait for a node or an allocation that is not known yet."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

from allotd.events.record import Record

Awaited = tuple[Literal["node", "allocation"], str]


class Parking:
    def __init__(self) -> None:
        self._facts: dict[Awaited, list[Record[Any]]] = {}
        self.by_principal: Counter[str] = Counter()

    def park(self, awaited: Awaited, record: Record[Any]) -> Literal["parked"]:
        self._facts.setdefault(awaited, []).append(record)
        self.by_principal[record.principal] += 1
        return "parked"

    def release(self, awaited: Awaited) -> list[Record[Any]]:
        records = self._facts.pop(awaited, [])
        for record in records:
            self.by_principal[record.principal] -= 1
        return records

    def __iter__(self) -> Iterator[tuple[Awaited, Record[Any]]]:
        for awaited, records in self._facts.items():
            for record in records:
                yield awaited, record
