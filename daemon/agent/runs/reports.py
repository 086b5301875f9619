"""How a supervisor tells its agent of a task's start and result.

Each is a file in the run's folder. While the disk takes none, it goes through the ALIVE FIFO.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from allotd.daemon.agent.runs import folder

FIFO_BYTES = 2**16
_AGAIN_SECONDS = 1


class _Unwritten(msgspec.Struct):
    start: folder.Start | None = None
    result: folder.Result | None = None


class Reporter:
    """The supervisor's end."""

    def __init__(self, home: Path, alive: int) -> None:
        self._home, self._alive = home, alive
        self._unwritten = _Unwritten()
        self.due = float("inf")
        """When to `flush` again, by the monotonic clock."""

    def started(self, start: folder.Start) -> None:
        self._unwritten.start = start
        self.flush()
        os.write(self._alive, b".")

    def ended(self, result: folder.Result) -> None:
        """Returns once the result is on disk, as an agent that hears of it may yet forget it."""
        self._unwritten.result = result
        while not self.flush() and self._home.exists():
            time.sleep(_AGAIN_SECONDS)

    def flush(self) -> bool:
        """Whether all is on disk."""
        home, unwritten = self._home, self._unwritten
        try:
            if unwritten.start:
                folder.write(home / folder.STARTED, unwritten.start, home / folder.BEGAN)
                unwritten.start = None
            if unwritten.result:
                folder.write(home / folder.RESULT, unwritten.result)
                unwritten.result = None
        except OSError:
            # What no agent has read yet is replaced, so the FIFO never fills.
            self._drain()
            with suppress(BlockingIOError):
                os.write(self._alive, b"\n" + msgspec.json.encode(unwritten) + b"\n")
            self.due = time.monotonic() + _AGAIN_SECONDS
            return False
        self.due = float("inf")
        return True

    def _drain(self) -> None:
        os.set_blocking(self._alive, False)
        with suppress(BlockingIOError):
            while os.read(self._alive, FIFO_BYTES):
                pass


class Reports:
    """The agent's end."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._heard = _Unwritten()

    def hear(self, news: bytes) -> bool:
        """Take in one read of the FIFO. Returns whether the task's result has come that way."""
        for line in news.split(b"\n")[1:]:
            with suppress(msgspec.DecodeError):
                self._heard = msgspec.json.decode(line, type=_Unwritten)
        return self._heard.result is not None

    def start(self) -> folder.Start | None:
        return self._heard.start or folder.read(self._home / folder.STARTED, folder.Start)

    def result(self) -> folder.Result | None:
        return self._heard.result or folder.read(self._home / folder.RESULT, folder.Result)
