"""All that should run on one node, as its agent is told."""

from datetime import datetime

from msgspec import Struct

from allotd.events.commands import Signal, Task
from allotd.events.quantities import Resources
from allotd.projections.lifecycles import AllocationState


class Gang(Struct, frozen=True):
    """A task's place among its job's tasks, and where the first of them listens."""

    rank: int
    size: int
    address: str
    port: int


class Assignment(Struct, frozen=True):
    """Start it if `placed`, and stop it with `signal` if `stopping`.

    If it is `lost`, report it again if it still runs, and otherwise end it. `spec` is null while
    the job is unknown. `user` is the Unix user named by the token that submitted the job, and
    `admin` says that the token is an admin's.
    """

    id: str
    job: str
    status: AllocationState
    resources: Resources
    task: str | None = None
    index: int | None = None
    devices: tuple[int, ...] = ()
    placed: datetime | None = None
    signal: Signal | None = None
    spec: Task | None = None
    user: str | None = None
    admin: bool = False
    gang: Gang | None = None


class OutputRead(Struct, frozen=True):
    """Someone waits up to `wait` seconds for an allocation's output, from byte `offset` on."""

    id: str
    allocation: str
    offset: int
    wait: float


class Assignments(Struct, frozen=True):
    """A node's whole list, at `seq` and at the daemon's `time`.

    `foreign` names its active allocations that belong to no job. Ask again with `version` to wait
    for a change, and do so at least every `interval` seconds.
    """

    items: tuple[Assignment, ...]
    seq: int
    time: datetime
    registered: bool = True
    foreign: tuple[str, ...] = ()
    version: str = ""
    interval: float = 0
    reads: tuple[OutputRead, ...] = ()
    next: None = None
