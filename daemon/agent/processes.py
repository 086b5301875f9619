"""Finding, signalling and reaping a task's processes."""

import ctypes
import os
import resource
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

_prctl = ctypes.CDLL(None).prctl


class Reaped(NamedTuple):
    """Of the children that have ended: their exit codes by process id, and what each used."""

    codes: dict[int, int]
    usage: list[resource.struct_rusage]
    any_left: bool


def adopt_orphans() -> None:
    """Orphans below this process become its children, so it knows when the last is gone."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def signals_as_pipe(*numbers: int) -> int:
    """A descriptor that gives a byte for each of these signals."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return reading


def reap() -> Reaped:
    codes, usage = {}, []
    try:
        while (child := os.wait4(-1, os.WNOHANG))[0]:
            codes[child[0]] = os.waitstatus_to_exitcode(child[1])
            usage.append(child[2])
    except ChildProcessError:
        return Reaped(codes, usage, any_left=False)
    return Reaped(codes, usage, any_left=True)


def as_a_shell_gives(code: int) -> int:
    return code if code >= 0 else 128 - code


def below(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def variable_of(process: psutil.Process, name: str) -> str | None:
    with suppress(psutil.Error):
        return process.environ().get(name)
    return None


def marked(name: str, value: str) -> list[psutil.Process]:
    """Those with this variable. A container's processes need not descend from us."""
    return [each for each in psutil.process_iter() if variable_of(each, name) == value]


def send(number: int, processes: Iterable[psutil.Process], group: int | None = None) -> None:
    """`group` is signalled as one, so that a fork in it can't slip through.

    Its id is safe until its leader is reaped, and psutil checks any other id.
    """
    for process in processes:
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) != group:
                process.send_signal(number)
    if group:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def number_of(name: str) -> int:
    return signal.Signals[f"SIG{name}"]
