"""The parent of one step. The supervisor forks it, and it is gone only once all of the step is."""

import os
import select
import signal
import socket
import subprocess
import termios
import time
from contextlib import suppress

import psutil
from msgspec.structs import replace

from allotd.daemon.agent.linux import processes
from allotd.daemon.agent.runs import control, folder
from allotd.daemon.agent.supervisor.account import CannotStart
from allotd.daemon.agent.supervisor.pmi import PmiServer
from allotd.daemon.agent.supervisor.relays import Relays
from allotd.daemon.agent.supervisor.sandbox import Sandbox, Stdio
from allotd.projections.views.streams import Barrier, Closed, Eof, Open, Opened, Resize, Signal, Use

_HANG_UP_SECONDS = 2
_KILL_AGAIN_SECONDS = 0.05
_LAST_OUTPUT_SECONDS = 5


class StepParent:
    """SIGTERM tells it that the task is stopping. The agent's `Closed` ends the step at once."""

    def __init__(self, sandbox: Sandbox, request: Open, connection: socket.socket) -> None:
        self._sandbox, self._request = sandbox, request
        # It comes first, since podman passes on only the lowest descriptors.
        self._pmi = PmiServer(request.rank) if request.rank else None
        self._connection: socket.socket | None = connection
        self._listener: socket.socket | None = None
        self._signals = processes.signals_as_pipe(signal.SIGCHLD, signal.SIGTERM)
        self._mark = f"{sandbox.home.name}.{os.getpid()}"
        self._ours: list[int] = []
        """The agent's ends: a terminal, or standard output, error and, until its end, input."""
        self._relays: Relays | None = None
        """They take the place of the agent's ends if the caller counts what it has received."""
        self._pid = 0
        self._code: int | None = None
        self._end, self._used = Closed(), processes.Usage(0, 0)
        self._linger = request.linger if request.step else 0
        self._give_up_at: float | None = None
        self._is_stopping = self._told_end = False

    def run(self) -> int:
        """Returns the step's exit code."""
        processes.adopt_orphans()
        kills, earlier = self._sandbox.oom_kills, self._sandbox.oom_kills.count
        try:
            self._start()
        except (CannotStart, OSError, subprocess.SubprocessError) as error:
            code = getattr(error, "exit_code", None) or 126
            self._sandbox.end_step(None)
            self._tell(Closed(code, str(error)[:1000]))
            return code
        if self._request.received:
            self._relays = Relays(self._ours)
        self._greet()
        while self._code is None and self._serve():
            self._reap()
        if self._code is None:
            self._hang_up()
        elif self._pmi and self._pmi.connection and self._pmi.serve():
            self._ask_caller()  # A rank may abort and exit in one breath.
        while self._reap():
            processes.send(signal.SIGKILL, [*processes.below(os.getpid()), *self._members()])
            select.select([self._signals], [], [], _KILL_AGAIN_SECONDS)
            self._signalled()
        if own := kills.count - earlier if self._code else 0:
            kills.blame_step(own)
        use = Use(self._request.number, round(self._used[0], 3), processes.own_peak(self._used[1]))
        ran_out = self._sandbox.end_step(self._code) or bool(own)
        used = () if self._sandbox.plan.container or use.step is None else (use,)
        self._end = replace(self._end, used=used, out_of_memory=ran_out)
        self._see_caller_out()
        return self._code or 0

    def _see_caller_out(self) -> None:
        """Pass on the last output and the exit code, for which the caller may have to come back."""
        last_call = None
        while True:
            if not self._told_end and (self._relays is None or self._relays.are_drained):
                self._tell(self._end)
                self._told_end = True
            if not self._linger and (self._told_end or not self._connection):
                return
            # A reader that has stalled must not keep the task from ending.
            if self._is_stopping:
                last_call = last_call or time.monotonic() + _LAST_OUTPUT_SECONDS
                self._give_up_at = last_call
            if not self._serve():
                break
        if not self._told_end:
            self._tell(Closed(self._code or 1, "its task ended before all its output was read"))

    def _greet(self) -> None:
        self._told_end = False
        if self._relays is None:
            self._tell(Opened(), self._ours)
            return
        ends = self._relays.connect()
        self._tell(Opened(self._relays.received), ends)
        for descriptor in ends:
            os.close(descriptor)

    def _start(self) -> None:
        request, sandbox = self._request, self._sandbox
        if request.step:
            self._listener = control.listen(sandbox.home, control.step_socket(request.step))
        stdio = self._make_terminal() if request.terminal else self._make_pipes()
        env = {**(request.env or {}), folder.STEP_VARIABLE: self._mark}
        if request.command and self._pmi:
            with self._pmi.theirs as theirs:
                env |= self._pmi.variables
                self._pid = sandbox.start_step(request, stdio, env, [theirs.fileno()])
        elif request.command:
            self._pid = sandbox.start_step(request, stdio, env, [])
        else:
            self._pid = sandbox.start(stdio, env, terminal=bool(request.terminal))
        for descriptor in set(stdio):
            os.close(descriptor)

    def _make_terminal(self) -> Stdio:
        assert self._request.terminal is not None
        master, slave = os.openpty()
        termios.tcsetwinsize(master, (self._request.terminal.rows, self._request.terminal.columns))
        os.fchown(slave, self._sandbox.account.uid, -1)
        self._ours = [master]
        return slave, slave, slave

    def _make_pipes(self) -> Stdio:
        account, request = self._sandbox.account, self._request
        (stdin, our_in), (our_out, stdout), (our_error, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._ours = [our_out, our_error, our_in]
        for descriptor in (stdin, stdout, stderr):
            os.fchown(descriptor, account.uid, -1)
        for field, path, target in (
            ("output", request.output, stdout),
            ("error", request.error, stderr),
        ):
            if path:
                file = account.open_output(path, field, overwrite=request.overwrite)
                os.set_blocking(file, True)
                os.dup2(file, target, inheritable=False)
                os.close(file)
        return stdin, stdout, stderr

    def _serve(self) -> bool:
        """Wait for one thing to happen. Returns whether the caller is there, or may come back."""
        left = None if self._give_up_at is None else self._give_up_at - time.monotonic()
        if left is not None and left <= 0:
            return False
        poll = select.poll()
        poll.register(self._signals, select.POLLIN)
        pmi = self._pmi.connection if self._pmi else None
        for each in filter(None, (self._connection, self._listener, pmi)):
            poll.register(each, select.POLLIN)
        for descriptor, event in self._relays.awaited() if self._relays else ():
            poll.register(descriptor, event)
        ready = dict(poll.poll(None if left is None else left * 1000))
        if self._relays:
            self._relays.move(ready)
        if self._pmi and pmi and pmi.fileno() in ready and self._pmi.serve():
            self._ask_caller()
        if self._signals in ready:
            self._signalled()
        if self._connection and self._connection.fileno() in ready:
            self._hear(self._connection)
        elif self._listener and self._listener.fileno() in ready:
            self._connection, self._give_up_at = self._listener.accept()[0], None
            self._greet()
        return True

    def _signalled(self) -> None:
        with suppress(BlockingIOError):
            if signal.SIGTERM in os.read(self._signals, 512):
                self._linger, self._is_stopping = 0, True
                if self._request.terminal:  # A shell at a prompt ignores SIGTERM.
                    self._send(signal.SIGHUP)

    def _hear(self, connection: socket.socket) -> None:
        message, _ = control.receive_message(connection)
        if isinstance(message, Signal):
            self._send(processes.number_of(message.signal))
        elif isinstance(message, Barrier):
            if self._pmi:
                self._pmi.release(message)
        elif isinstance(message, Resize):
            if self._request.terminal:
                with suppress(OSError, termios.error):
                    termios.tcsetwinsize(self._ours[0], (message.rows, message.columns))
        elif isinstance(message, Eof):
            if self._relays:
                self._relays.end_input()
            elif len(self._ours) == 3:
                os.close(self._ours.pop())
        elif isinstance(message, Open) and self._relays:
            if not (message.received and self._relays.send_from(message.received)):
                self._tell(Closed(error="its output can't be resumed from there without a gap"))
                self._relays.disconnect()
            self._ask_caller()
        else:
            self._linger = 0 if message else self._linger
            self._connection, self._give_up_at = None, time.monotonic() + self._linger

    def _ask_caller(self) -> None:
        if self._connection and self._pmi and self._pmi.awaited:
            with suppress(OSError):
                control.send_large(self._connection, self._pmi.awaited)

    def _tell(self, message: Opened | Closed, descriptors: list[int] | None = None) -> None:
        if self._connection:
            with suppress(OSError):
                control.send(self._connection, message, descriptors or ())

    def _hang_up(self) -> None:
        self._send(signal.SIGHUP)
        self._send(signal.SIGCONT)
        deadline = time.monotonic() + _HANG_UP_SECONDS
        while self._reap() and self._code is None and (left := deadline - time.monotonic()) > 0:
            select.select([self._signals], [], [], left)
            self._signalled()

    def _send(self, number: int) -> None:
        if self._sandbox.plan.container:
            processes.send(number, self._members())
        else:
            group = self._pid if self._code is None else None
            processes.send(number, processes.below(os.getpid()), group)

    def _members(self) -> list[psutil.Process]:
        """The step's processes in the task's container."""
        if self._sandbox.plan.container is None:
            return []
        return processes.marked(folder.STEP_VARIABLE, self._mark)

    def _reap(self) -> bool:
        """Whether any of its processes is left."""
        ended, used, left = processes.reap()
        self._used = processes.Usage(self._used[0] + used[0], max(self._used[1], used[1]))
        if self._pid in ended and self._code is None:
            self._code = processes.as_a_shell_gives(code := ended[self._pid])
            self._end = Closed(self._code, signal=-code if code < 0 else None)
        return left or (self._code is not None and bool(self._members()))
