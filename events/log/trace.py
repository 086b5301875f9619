"""What a daemon notes of its log in a file apart, so that it outlives the loss of records."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from allotd.events.decisions import LogRestored, TokenIssued, TokenRevoked
from allotd.events.record import Record

TRACE_FILE = "trace.json"


class Mark(NamedTuple):
    """A record's `seq`, its number, and when it was recorded."""

    seq: int = 0
    number: int = 0
    time: float = 0


class Trace(msgspec.Struct):
    """The last record, and the tokens. Those are known by their hashes."""

    last: Mark = Mark()
    working: dict[str, str] = {}
    revoked: set[str] = set()

    @classmethod
    def left_in(cls, folder: Path) -> Self:
        """An empty one, if the folder has none that can be read."""
        try:
            return msgspec.json.decode((folder / TRACE_FILE).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls()

    def follow(self, records: Iterable[Record[Any]]) -> None:
        offset, record = self.last.number - self.last.seq, None
        for record in records:
            kind = type(record.data)
            if kind is TokenIssued:
                self.working[record.subject] = record.data.sha256
                self.revoked.discard(record.data.sha256)
            elif kind is TokenRevoked and record.subject in self.working:
                self.revoked.add(self.working.pop(record.subject))
            elif kind is LogRestored:
                offset = record.data.number - record.seq
        if record:
            self.last = Mark(record.seq, record.seq + offset, record.recorded)


class Loss(msgspec.Struct, frozen=True):
    """Records after the `seq` `after` may be gone. The next leader logs that before all else.

    `marks` are how far the log is known to have come, and `revoked` what it had revoked.
    """

    after: int
    marks: tuple[Mark, ...]
    revoked: frozenset[str] = frozenset()

    def knowing(self, *traces: Trace) -> "Loss":
        marks = (trace.last for trace in traces if trace.last.seq)
        revoked = self.revoked.union(*(trace.revoked for trace in traces))
        return Loss(self.after, (*self.marks, *marks), revoked)
