"""Joins this process's terminal, or its standard streams, to a stream into a task."""

import asyncio
import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from allotd.api.client.streams import DATA, PIECE_BYTES, Stream
from allotd.events.signal_names import SignalName
from allotd.projections.views.streams import Closed, Eof, Open, Resize, Signal

_PASSED_ON = signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2
_SMALL_BYTES = 512


def opening(command: tuple[str, ...] | None, *, terminal: bool) -> Open:
    if not terminal:
        return Open(command)
    return Open(command, terminal=window_size(), env={"TERM": os.environ.get("TERM", "xterm")})


def window_size() -> Resize:
    for descriptor in (0, 1, 2):
        with suppress(termios.error):
            return Resize(*termios.tcgetwinsize(descriptor))
    return Resize(24, 80)


async def attend(stream: Stream, *, stdin: bool, terminal: bool) -> Closed:
    """Until the command has ended. Signals are passed on to it."""
    loop, sending = asyncio.get_running_loop(), set[asyncio.Task[None]]()

    def send_soon(message: Resize | Signal) -> None:
        sending.add(task := loop.create_task(stream.send(message)))
        task.add_done_callback(sending.discard)

    for number in _PASSED_ON:
        loop.add_signal_handler(number, send_soon, Signal(SignalName.of(number.name)))
    loop.add_signal_handler(signal.SIGWINCH, lambda: send_soon(window_size()))
    try:
        with raw_terminal(enabled=terminal and stdin):
            if stdin:
                pass_input(lambda data: stream.write(data) if data else stream.send(Eof()))
            elif not terminal:
                await stream.send(Eof())
            while not isinstance(item := await stream.read(), Closed):
                if isinstance(item, tuple):
                    await show(1 if item[0] == DATA else 2, item[1])
            return item
    finally:
        for number in (*_PASSED_ON, signal.SIGWINCH):
            loop.remove_signal_handler(number)


def pass_input(send: Callable[[bytes], Awaitable[None]]) -> None:
    """From a thread, since making standard input non-blocking would change it for the shell too."""
    loop = asyncio.get_running_loop()

    async def sent(data: bytes) -> None:
        await send(data)

    def run() -> None:
        with suppress(ConnectionError, RuntimeError, CancelledError):
            while True:
                data = _read_input()
                asyncio.run_coroutine_threadsafe(sent(data), loop).result()
                if not data:
                    return

    threading.Thread(target=run, daemon=True).start()


async def show(descriptor: int, data: bytes) -> None:
    """A reader that stalls must not keep the event loop from answering pings."""
    if len(data) <= _SMALL_BYTES and select.select([], [descriptor], [], 0)[1]:
        _write(descriptor, data)
    else:
        await asyncio.to_thread(_write, descriptor, data)


@contextmanager
def raw_terminal(*, enabled: bool) -> Iterator[None]:
    if not (enabled and sys.stdin and sys.stdin.isatty()):
        yield
        return
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, saved)


def _read_input() -> bytes:
    with suppress(OSError):
        select.select([0], [], [])
        return os.read(0, PIECE_BYTES)
    return b""


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
