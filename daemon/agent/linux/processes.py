"""Finding, signalling and reaping a task's processes."""

import ctypes
import os
import re
import resource
import signal
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_FORK_GROWTH_BYTES = 4 * 2**20
_HIGHEST = re.compile(rb"^VmHWM:\s+(\d+)", re.MULTILINE)

_prctl = ctypes.CDLL(None).prctl


class Usage(NamedTuple):
    cpu_seconds: float
    peak_memory: int


class Reaped(NamedTuple):
    """Of the children that have ended: their exit codes by process id, and what they used."""

    codes: dict[int, int]
    usage: Usage
    any_left: bool


def adopt_orphans() -> None:
    """Orphans below this process become its children, so it knows when the last is gone."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


@contextmanager
def killed_first() -> Iterator[None]:
    """If the machine runs out of memory, the kernel first takes the children started meanwhile."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.callback(os.close, score := os.open("/proc/self/oom_score_adj", os.O_RDWR))
            before = os.read(score, 16)
            os.write(score, b"1000")
            stack.callback(os.write, score, before)
        yield


def signals_as_pipe(*numbers: int) -> int:
    """A descriptor that gives a byte for each of these signals."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return reading


def reap(ours: Container[int] = ()) -> Reaped:
    """Of `ours`, which are not the task's, only their children's CPU time counts."""
    codes, cpu_seconds, peak = {}, 0.0, 0
    try:
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            pid = child.si_pid
            cpu_seconds += childrens_cpu_seconds(pid) if pid in ours else 0
            _, status, used = os.wait4(pid, 0)
            cpu_seconds += 0 if pid in ours else used.ru_utime + used.ru_stime
            codes[pid], peak = os.waitstatus_to_exitcode(status), max(peak, used.ru_maxrss * 1024)
    except ChildProcessError:
        return Reaped(codes, Usage(cpu_seconds, peak), any_left=False)
    return Reaped(codes, Usage(cpu_seconds, peak), any_left=True)


def childrens_cpu_seconds(pid: int) -> float:
    with suppress(psutil.Error):
        times = psutil.Process(pid).cpu_times()
        return times.children_user + times.children_system
    return 0


def own_peak(peak: int) -> int | None:
    """A process's peak is at least that of the copy of this one which it began as."""
    inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + _FORK_GROWTH_BYTES
    return peak if peak > inherited else None


def usage_of(processes: Iterable[psutil.Process]) -> Usage:
    """So far, with the children that they have reaped. The peak is at least what they hold now."""
    cpu_seconds, held, peak = 0.0, 0, 0
    for process in processes:
        with suppress(psutil.Error, OSError):
            cpu_seconds += sum(process.cpu_times()[:4])
            held += process.memory_info().rss
            highest = _HIGHEST.search(Path(f"/proc/{process.pid}/status").read_bytes())
            peak = max(peak, int(highest[1]) * 1024 if highest else 0)
    return Usage(cpu_seconds, max(held, peak))


def set_limits(limits: Mapping[Any, int]) -> None:
    """Soft limits, by name. One that is over its hard limit is set to that."""
    for name, wanted in limits.items():
        kind = getattr(resource, f"RLIMIT_{name}")
        hard = resource.getrlimit(kind)[1]
        is_over = hard != resource.RLIM_INFINITY and not 0 <= wanted <= hard
        resource.setrlimit(kind, (hard if is_over else wanted, hard))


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
