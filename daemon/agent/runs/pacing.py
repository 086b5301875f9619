"""Slows a `paced` task to the speed of its reader, so that no output is dropped unread."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from allotd.daemon.agent.runs import folder

_SILENCE_SECONDS = 60


class _Place(msgspec.Struct):
    """How much the reader had at a moment. The node's processes share the monotonic clock."""

    offset: int
    time: float


def note_read(home: Path, offset: int) -> None:
    with suppress(OSError):
        folder.write(home / folder.READER, _Place(offset, time.monotonic()))


class Pace:
    def __init__(self, home: Path, output_limit: int) -> None:
        self._file = home / folder.READER
        # Half of the limit is always kept, and the rest of that is for what is still in the pipes.
        self._most_unread = output_limit // 4
        self._place = _Place(0, time.monotonic())

    def must_wait(self, written: int) -> bool:
        """A reader that has gone silent holds nothing up."""
        if written - self._place.offset > self._most_unread:
            self._place = folder.read(self._file, _Place) or self._place
        is_there = time.monotonic() - self._place.time < _SILENCE_SECONDS
        return is_there and written - self._place.offset > self._most_unread
