"""The agent's connections to its launcher, and to the supervisors that have nothing to do."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

IDLE_SECONDS = 2.0
_LAUNCHER = "allotd.daemon.agent.supervisor.launcher"


class Pool:
    """A supervisor ends once it has no task, and its connection is closed."""

    def __init__(self) -> None:
        self._launcher: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._idle: dict[socket.socket, asyncio.TimerHandle] = {}

    def warm_up(self) -> None:
        with suppress(OSError):
            self._to_launcher()

    def hand_over(self, message: bytes, descriptors: Sequence[int]) -> socket.socket:
        """Gives the connection of the supervisor that got them, to be put back or closed."""
        while self._idle:
            supervisor, timer = self._idle.popitem()
            timer.cancel()
            with suppress(OSError):
                socket.send_fds(supervisor, [message], descriptors)
                return supervisor
            supervisor.close()
        ours, theirs = _socket_pair()
        with theirs:
            try:
                socket.send_fds(ours, [message], descriptors)
                socket.send_fds(self._to_launcher(), [b"."], [theirs.fileno()])
            except OSError:
                ours.close()
                raise
        return ours

    def put_back(self, supervisor: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._idle[supervisor] = loop.call_later(IDLE_SECONDS, self._dismiss, supervisor)

    def close(self) -> None:
        for supervisor in list(self._idle):
            self._dismiss(supervisor)
        self._end_launcher()

    def _dismiss(self, supervisor: socket.socket) -> None:
        self._idle.pop(supervisor).cancel()
        supervisor.close()

    def _end_launcher(self) -> None:
        if self._launcher:
            self._launcher[1].close()
            self._launcher[0].wait()
            self._launcher = None

    def _to_launcher(self) -> socket.socket:
        if self._launcher is None or self._launcher[0].poll() is not None:
            self._end_launcher()
            ours, theirs = _socket_pair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-Pm", _LAUNCHER, str(theirs.fileno())],
                    cwd="/",
                    env={k: v for k, v in os.environ.items() if not k.startswith("ALLOTD_")},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            self._launcher = process, ours
        return self._launcher[1]


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
