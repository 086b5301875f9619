"""Carries a step's input and output through its parent, which outlives connections and agents.

Each connection gets pipes of its own. What was in the last one's is sent again.
"""

import os
import select
from collections.abc import Container, Sequence

from allotd.daemon.common.resending import Sent

END_OF_INPUT = b"\x04"
"""What ends the input of a terminal."""

_READ_BYTES = 2**18


class _Relay:
    """It moves bytes from `source` to `sink` without ever blocking, and owns both."""

    def __init__(self) -> None:
        self.source: int | None = None
        self.sink: int | None = None
        self.pending = memoryview(b"")

    def read(self) -> bytes:
        assert self.source is not None
        try:
            data = os.read(self.source, _READ_BYTES)
        except BlockingIOError:
            return b""
        except OSError:  # So ends a terminal whose last user has gone.
            data = b""
        if not data:
            self.set_source(None)
        self.pending = memoryview(data)
        return data

    def write(self) -> None:
        assert self.sink is not None
        try:
            self.pending = self.pending[os.write(self.sink, self.pending) :]
        except BlockingIOError:
            pass
        except OSError:
            self.set_sink(None)

    def set_source(self, descriptor: int | None) -> None:
        self.source = _replaced(self.source, descriptor)

    def set_sink(self, descriptor: int | None) -> None:
        self.sink = _replaced(self.sink, descriptor)


class _Output(_Relay):
    """While nobody is connected it reads nothing, so the step waits."""

    def __init__(self, source: int | None) -> None:
        super().__init__()
        self.set_source(source)
        self.sent = Sent()
        self.is_connected = False

    @property
    def is_done(self) -> bool:
        return self.source is None and not self.pending

    def awaited(self) -> tuple[int, int] | None:
        if self.sink is None or not self.is_connected:
            return None
        if self.pending or self.source is None:
            return self.sink, select.POLLOUT
        return self.source, select.POLLIN

    def move(self) -> None:
        if self.pending:
            self.write()
        elif self.source is not None:
            self.sent.add(self.read())
        else:
            self.set_sink(None)


class _Input(_Relay):
    """What the step no longer reads is dropped."""

    def __init__(self, sink: int, ending: bytes) -> None:
        super().__init__()
        self.set_sink(sink)
        self.received = 0
        self.was_ended = False
        """The caller said `Eof`. The end of a pipe may only mean that the agent has gone."""
        self._ending = ending

    def awaited(self) -> tuple[int, int] | None:
        if self.sink is not None and (self.pending or (self.was_ended and self.source is None)):
            return self.sink, select.POLLOUT
        return None if self.source is None else (self.source, select.POLLIN)

    def move(self) -> None:
        if self.pending and self.sink is not None:
            self.write()
        elif self.source is not None:
            self.received += len(self.read())
        elif self._ending:
            self.pending, self._ending = memoryview(self._ending), b""
        else:
            self.set_sink(None)


class Relays:
    def __init__(self, ends: Sequence[int]) -> None:
        """`ends` are a terminal, or the pipes of standard output, error and input."""
        if len(ends) == 1:
            self._outputs = _Output(os.dup(ends[0])), _Output(None)
            self._input = _Input(os.dup(ends[0]), END_OF_INPUT)
        else:
            self._outputs = _Output(ends[0]), _Output(ends[1])
            self._input = _Input(ends[2], b"")

    @property
    def received(self) -> int:
        return self._input.received

    @property
    def are_drained(self) -> bool:
        """Whether the present connection has been given all the output that there will be."""
        return all(each.is_connected and each.is_done for each in self._outputs)

    def connect(self) -> list[int]:
        """New pipes for output, error and input. The caller closes the ends that it is given."""
        theirs = []
        for output in self._outputs:
            reading, writing = os.pipe()
            output.set_sink(writing)
            output.is_connected = False
            theirs.append(reading)
        reading, writing = os.pipe()
        self._input.set_source(reading)
        self._input.was_ended = False
        return [*theirs, writing]

    def send_from(self, offsets: Sequence[int]) -> bool:
        """Go on with the output from these offsets. False if that can't be done without a gap."""
        for output, offset in zip(self._outputs, offsets, strict=True):
            if (missed := output.sent.since(offset)) is None:
                return False
            output.pending, output.is_connected = memoryview(missed), True
        return True

    def disconnect(self) -> None:
        for output in self._outputs:
            output.set_sink(None)
            output.is_connected = False

    def end_input(self) -> None:
        self._input.was_ended = True

    def awaited(self) -> list[tuple[int, int]]:
        """The descriptors to poll, each with its event."""
        return [found for each in (*self._outputs, self._input) if (found := each.awaited())]

    def move(self, ready: Container[int]) -> None:
        for each in (*self._outputs, self._input):
            if (found := each.awaited()) and found[0] in ready:
                each.move()


def _replaced(old: int | None, new: int | None) -> int | None:
    if old is not None:
        os.close(old)
    if new is not None:
        os.set_blocking(new, False)
    return new
