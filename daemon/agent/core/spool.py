"""Events that the daemon has not acknowledged yet, in order, and the clock that dates them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import islice

from msgspec import Raw, Struct

from allotd.daemon.agent.core.messages import Post, Refused, SetAside, Writes
from allotd.events import codec, limits
from allotd.events.data import Fact
from allotd.events.envelope import Event
from allotd.events.times import TICK, to_datetime
from allotd.events.vocabulary import DECODERS

_BATCH_EVENTS = 500
_PREFIX = "spool/"
_LAST_TIME = "last_time"


class _Entry(Struct):
    """`happened` is by the node's clock. `time` is by the daemon's, and never changes once set."""

    position: int
    id: str
    subject: str
    type: str
    data: Raw
    happened: float
    time: float | None = None

    def event(self) -> Event:
        time = None if self.time is None else to_datetime(self.time)
        return Event(self.subject, DECODERS[self.type](self.data), self.id, time=time)


_decode_entry = codec.decoder(_Entry).decode


class Spool:
    """Nothing is dated or sent until the daemon's clock is known, as the node's may be far off."""

    def __init__(
        self, disk: Mapping[str, bytes], writes: Writes, new_id: Callable[[], str]
    ) -> None:
        kept = [_decode_entry(text) for key, text in disk.items() if key.startswith(_PREFIX)]
        self._entries = {each.position: each for each in sorted(kept, key=lambda e: e.position)}
        self._subjects = Counter((entry.type, entry.subject) for entry in kept)
        self._position = max(self._entries, default=0)
        self._last_time = float(disk.get(_LAST_TIME, b"0"))
        self._writes = writes
        self._new_id = new_id
        self._offset: float | None = None
        self._sent: list[_Entry] = []
        self._suspects = 0
        self.paused = False

    def __len__(self) -> int:
        return len(self._entries)

    def holds(self, kind: type[Fact], subject: str) -> bool:
        return (kind.TYPE, subject) in self._subjects

    @property
    def subjects(self) -> set[str]:
        return {subject for _, subject in self._subjects}

    def withdraw(self, subjects: Collection[str]) -> None:
        if subjects:
            for entry in [each for each in self._entries.values() if each.subject in subjects]:
                self._remove(entry)

    def set_clock(self, daemon_time: float, now: float) -> None:
        first = self._offset is None
        self._offset = daemon_time - now
        if self._last_time > daemon_time + limits.FUTURE_SECONDS:
            # The daemon's clock was set far back, and it would refuse every later time.
            self._last_time = daemon_time
        for entry in self._entries.values() if first else ():
            if entry.time is None:
                entry.happened = min(entry.happened, now)
                self._save(entry)

    def add(self, subject: str, data: Fact, happened: float) -> None:
        self._position += 1
        text = Raw(codec.encode(data))
        entry = _Entry(self._position, self._new_id(), subject, data.TYPE, text, happened)
        self._entries[entry.position] = entry
        self._subjects[entry.type, subject] += 1
        self._save(entry)

    def next_post(self) -> Post | None:
        if self._sent or self.paused or not self._entries or self._offset is None:
            return None
        self._sent = list(islice(self._entries.values(), 1 if self._suspects else _BATCH_EVENTS))
        return Post([entry.event() for entry in self._sent])

    def delivered(self) -> None:
        for entry in self._sent:
            self._remove(entry)
        self._sent = []

    def undelivered(self) -> None:
        self._sent = []

    def refused(self, refusal: Refused) -> SetAside | None:
        """Drop the event at fault. If it is not known which, try each of the batch alone."""
        sent, self._sent = self._sent, []
        index = 0 if len(sent) == 1 else refusal.index
        if index is None or not 0 <= index < len(sent):
            self._suspects = len(sent)
            return None
        if sent[index].position not in self._entries:
            return None
        self._remove(sent[index])
        return SetAside(sent[index].event(), refusal.detail)

    def _save(self, entry: _Entry) -> None:
        if self._offset is not None:
            entry.time = round(max(entry.happened + self._offset, self._last_time + TICK), 6)
            self._last_time = entry.time
            self._writes[_LAST_TIME] = codec.encode(entry.time)
        self._writes[f"{_PREFIX}{entry.position}"] = codec.encode(entry)

    def _remove(self, entry: _Entry) -> None:
        if self._entries.pop(entry.position, None) is None:
            return  # It was withdrawn while on its way.
        self._subjects[entry.type, entry.subject] -= 1
        if not self._subjects[entry.type, entry.subject]:
            del self._subjects[entry.type, entry.subject]
        self._suspects = max(self._suspects - 1, 0)
        self._writes[f"{_PREFIX}{entry.position}"] = None
