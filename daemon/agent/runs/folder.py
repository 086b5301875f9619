"""A run's folder, which is all that the agent and the run's supervisor share.

A supervisor outlives upgrades of its agent, so what it writes here may only gain fields.
"""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from allotd.events.commands import Mount
from allotd.events.signals import Audience

T = TypeVar("T")

ALIVE = "alive"
"""A FIFO that the supervisor holds open, so that its reader sees it start its task, and go."""
CONTROL = "control"
"""A FIFO for STOP and KILL. The agent never signals a process id, which may have been reused."""
SOCKET = "socket"
"""Takes signals and steps."""
CONTAINER_ID = "container"
BEGAN = "began"
"""It is made before anything is done for the task, and then becomes STARTED."""
STARTED = "started"
RESULT = "result"
READER = "reader"
"""How far the reader of a `paced` task has come."""
CAUSE = "cause"
"""Why a `slurm` task is being stopped."""

STOP, KILL, WARN, KILL_LARGEST = b"s", b"k", b"w", b"m"
"""`WARN` is a stop that starts with the job's warning."""
RUN_VARIABLE = "ALLOTD_RUN"
STEP_VARIABLE = "ALLOTD_STEP"

_OUTPUT = "output."
_INPUTS = ("env", "script", "upload")


class Container(msgspec.Struct):
    """`options` go between the engine's `run` and the image."""

    engine: str
    name: str
    image: str
    options: list[str]
    mounts: tuple[Mount, ...] = ()
    allowed_mounts: tuple[Mount, ...] = ()


class Gpu(msgspec.Struct, frozen=True):
    number: int
    uuid: str = ""
    minor: int | None = None


class Engine(msgspec.Struct):
    """What a container needs. `gpus` are the task's own."""

    path: str
    gpus: tuple[Gpu, ...] = ()
    allowed_mounts: tuple[Mount, ...] = ()


class Plan(msgspec.Struct):
    """How to run one task.

    Each of the exported `environment`, `env`, `env_file` and `fixed_env` overrides those before it.
    """

    command: list[str]
    user: str
    env: dict[str, str]
    fixed_env: dict[str, str]
    env_file: str | None
    workdir: str | None
    output: str | None
    container: Container | None
    cgroup: str | None
    cores: float
    memory: int
    grace: float
    output_limit: int
    error: str | None = None
    stop_signal: str = "TERM"
    warning: tuple[str, Audience, float] | None = None
    """A signal, who gets it, and how long before the stop signal."""
    interactive: bool = False
    idle: bool = False
    overwrite: bool = False
    attachments: dict[str, str] = {}
    """The files that the agent has fetched, by the task's field."""
    scratch: str | None = None
    """A folder to make for the task's own files, and to delete when it ends. TMPDIR is in it."""
    ca_file: str | None = None
    default_env: dict[str, str] = {}
    """The variables that the task gets unless its job, or a file of variables, sets them."""
    cpus: tuple[int, ...] = ()
    closed_gpus: tuple[int, ...] = ()
    """The minor numbers of the GPUs that it may not open."""
    spare_memory: int | None = None
    """The memory limit of a task that names no `memory`. It changes as others come and go."""
    paced: bool = False
    as_root: bool = False
    signed_in: bool = False
    prolog: str | None = None
    epilog: str | None = None
    hook_seconds: float = 300
    engine: Engine | None = None
    slurm: bool = False


class Start(msgspec.Struct):
    time: float
    supervisor: int
    message: str | None = None


class Result(msgspec.Struct):
    """The fields of `Exited`, with `time` by the node's wall clock."""

    time: float
    code: int | None
    interrupted: str | None = None
    message: str | None = None
    node_fault: bool = False
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    node_problem: str | None = None


def write(path: Path, value: object, draft: Path | None = None) -> None:
    """A reader sees all of it or none."""
    draft = draft or Path(f"{path}.draft")
    draft.write_bytes(msgspec.json.encode(value))
    draft.replace(path)


def drop_inputs(folder: Path) -> None:
    """Delete the copies of a task's attachments and variables, which are large or secret."""
    with suppress(OSError):
        for name in os.listdir(folder):  # noqa: PTH208, as this runs for every task.
            if name.startswith(_INPUTS):
                path = folder / name
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """A folder that is gone needs no sync, as the agent has its result already."""
    for each in (path, path.parent):
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(each, os.O_RDONLY))
            os.fsync(descriptor)


def read(path: Path, kind: type[T]) -> T | None:
    """None if it is not there, or was cut short by a power failure."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


class OutputWriter:
    """Keeps the newest output, at most `limit` bytes, in two files named by their first offset."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._segment = max(limit // 2, 1)
        self._previous: int | None = None
        self._first = self.written = 0

    def write(self, data: bytes) -> None:
        """What can't be written is still counted, so that readers see the gap."""
        end = self.written + len(data)
        try:
            while data:
                if self.written - self._first == self._segment:
                    self._begin_file()
                with self._path(self._first).open("ab", buffering=0) as file:
                    count = file.write(data[: self._first + self._segment - self.written])
                self.written += count
                data = data[count:]
        except OSError:
            self.written = end
            with suppress(OSError):
                self._begin_file()

    def _begin_file(self) -> None:
        oldest, self._previous, self._first = self._previous, self._first, self.written
        if oldest is not None:
            self._path(oldest).unlink(missing_ok=True)
        self._path(self._first).touch()

    def _path(self, first: int) -> Path:
        return self._folder / f"{_OUTPUT}{first}"


def read_tail(folder: Path, limit: int) -> tuple[int, bytes]:
    """The last of the output, and where that starts."""
    if not (size := output_size(folder)):
        return 0, b""
    start, data = read_output(folder, max(size - limit, 0), limit)
    return start, data + read_output(folder, start + len(data), limit - len(data))[1]


def output_size(folder: Path) -> int:
    """All that was written, dropped or not."""
    return sum(first + path.stat().st_size for first, path in output_files(folder)[-1:])


def output_files(folder: Path) -> list[tuple[int, Path]]:
    return sorted((int(path.suffix[1:]), path) for path in folder.glob(f"{_OUTPUT}*"))


def read_output(folder: Path, offset: int, limit: int) -> tuple[int, bytes]:
    """Output and where it starts, which is past `offset` if older output was dropped."""
    for first, path in output_files(folder):
        start = max(offset, first)
        try:
            with path.open("rb") as file:
                data = os.pread(file.fileno(), limit, start - first)
        except FileNotFoundError:
            return read_output(folder, offset, limit)
        if data:
            return start, data
        offset = start
    return offset, b""


def drop_output(folder: Path) -> None:
    """An empty file is left at its end, so that readers can tell how much is missing."""
    end = output_size(folder)
    for _, path in output_files(folder):
        path.unlink()
    (folder / f"{_OUTPUT}{end}").touch()
