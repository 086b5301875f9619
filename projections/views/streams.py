"""The messages of a stream into a running task. Its bytes travel beside them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from allotd.events.commands import Mount
from allotd.events.data import Count
from allotd.events.signal_names import SignalName

STEP_IS_OVER = "the step is over"
"""The `error` for a `resume` that comes too late."""

Cells = Annotated[int, Meta(ge=0, lt=2**16)]
Offset = Annotated[int, Meta(ge=0, le=2**53)]
Limit = Literal["AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"]


class Message(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    pass


class Resize(Message, frozen=True):
    rows: Cells
    columns: Cells


class StepImage(Struct, frozen=True):
    """A container for one step. The image's own variables stand, except those that are `forced`."""

    image: str
    mounts: tuple[Mount, ...] = ()
    forced: tuple[str, ...] = ()


class Rank(Struct, frozen=True):
    """A step's place in an MPI program. `known` is what all the ranks know from the start."""

    rank: Count
    size: Count
    program: Annotated[str, Meta(pattern=r"^[\w.-]{1,64}$", max_length=64)]
    known: dict[str, str] = {}


class Use(Struct, frozen=True):
    """What a step has used, or else the whole task. Its `peak_memory` leaves the steps out."""

    step: int | None
    cpu_seconds: float
    peak_memory: int | None


class Open(Message, frozen=True):
    """The caller's first message. It starts a step, reaches a `port`, or else attaches to the
    command of an `interactive` task.

    A step that is given a name as `step` outlives a broken connection for `linger` seconds.
    Within those, a caller can `resume` it. `output` and `error` are files for it to append to,
    or to `overwrite`. Unless it is to `inherit`, it has only `env` and the agent's own variables.
    `devices` are positions among the task's GPUs, for it to see only those.

    `received` counts the bytes of output and of error that the caller has, from (0, 0) on. A step
    that is started with it is resumed from exactly there.

    `number` is the one that signals and accounts know the step by. `limits` are soft ones, such as
    STACK, where -1 is none. With a `rank`, it is served PMI-1, and the caller answers each
    `Barrier`. To `measure` starts nothing, and is answered by `Closed`.
    """

    command: tuple[str, ...] | None = None
    port: Annotated[int, Meta(ge=1, lt=2**16)] | None = None
    terminal: Resize | None = None
    env: dict[str, str] | None = None
    workdir: str | None = None
    output: str | None = None
    error: str | None = None
    step: Annotated[str, Meta(pattern="^[0-9a-f]{1,32}$", max_length=32)] | None = None
    linger: Annotated[float, Meta(ge=0, le=3600)] = 0
    resume: bool = False
    overwrite: bool = False
    inherit: bool = True
    devices: tuple[int, ...] | None = None
    received: tuple[Offset, Offset] | None = None
    number: Count | None = None
    umask: Annotated[int, Meta(ge=0, le=0o777)] | None = None
    limits: dict[Limit, Annotated[int, Meta(ge=-1, le=2**63 - 1)]] | None = None
    container: StepImage | None = None
    rank: Rank | None = None
    measure: bool = False


class Opened(Message, frozen=True):
    """`received` counts the bytes of input that the step has, for the caller to go on from.

    It is left out if the caller gave no count, or if an agent of 0.2.0 started the task.
    """

    received: Offset | None = None


class Credit(Message, frozen=True):
    """The sender has passed on this many bytes, and so has room for as many more."""

    size: Annotated[int, Meta(ge=1)]


class Eof(Message, frozen=True):
    """The sender has no more bytes."""


class Signal(Message, frozen=True):
    signal: SignalName


class Barrier(Message, frozen=True):
    """From a rank, what it has put since its last barrier. To it, what all the ranks have."""

    number: int
    values: dict[str, str] = {}


class Abort(Message, frozen=True):
    """A rank wants the whole program ended, with this exit code."""

    code: int


class Closed(Message, frozen=True):
    """The last message: the command's exit `code`, an `error`, or both."""

    code: int | None = None
    error: str | None = None
    used: tuple[Use, ...] = ()
    signal: int | None = None
    out_of_memory: bool = False


AnyMessage = Open | Opened | Credit | Eof | Resize | Signal | Barrier | Abort | Closed
