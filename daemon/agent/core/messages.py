"""What the agent's state machine is told, and what it asks for."""

from msgspec import Struct

from allotd.daemon.agent.core.pinning import Cpus
from allotd.events.envelope import Event
from allotd.events.facts import AllocationEnded, NodeRegistered
from allotd.events.quantities import Resources
from allotd.events.signals import SignalOrder
from allotd.projections.views.assignments import Assignment, Assignments

Writes = dict[str, bytes | None]
"""Changes to the agent's key-value disk, where None deletes."""


class Run(Struct):
    """What the agent remembers of an allocation that it took on. `key` is never used twice."""

    id: str
    key: str
    boot: str
    seq: int
    placed: float | None
    resources: Resources
    devices: tuple[int, ...]
    started: bool = False
    over_memory: bool = False
    was_lost: bool = False
    """The daemon once gave it up, and so may have given its room to another task."""
    end: AllocationEnded | None = None
    signalled: int = 0
    """The `seq` of the last signal that it was sent."""
    peak_memory: int = 0
    gpu_seconds: float | None = None
    peak_gpu_memory: int | None = None
    cpus: tuple[int, ...] = ()
    """The cores that the task is pinned to."""
    slurm: bool = False


class Started(Struct):
    """The task's process began `ago` seconds before now."""

    id: str
    ago: float = 0
    message: str | None = None


class Saved(Struct):
    """The task said, `ago` seconds before now, that it had saved its work."""

    id: str
    ago: float = 0


class Exited(Struct):
    """The task is over, and none of its processes is left.

    `code` is None if no command was tried. `interrupted` says who made it stop: the `agent`, the
    `system` on its way down, or the kernel for its use of `memory`.
    """

    id: str
    code: int | None
    ago: float = 0
    interrupted: str | None = None
    message: str | None = None
    node_fault: bool = False
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    node_problem: str | None = None


class Vanished(Struct):
    """Nothing runs, and no result was left. If it never `began`, it can safely be started."""

    id: str
    began: bool = True


class Stray(Struct, frozen=True):
    """What a group of processes that the agent did not start uses."""

    resources: Resources
    devices: tuple[int, ...] = ()


class Measured(Struct):
    """Use by each task, by each stray, and, if `strays` were looked for, by the whole node."""

    tasks: dict[str, Resources]
    strays: dict[str, Stray] | None = None
    node: Resources | None = None
    gpus: dict[str, tuple[float, int]] = {}
    """For each task with GPUs: how many of them are busy, and its bytes of their memory."""


class Described(Struct):
    """What the node has to offer, and how healthy it is."""

    registration: NodeRegistered
    cpus: Cpus


class Delivered(Struct):
    """The last `Post` was logged."""


class Undelivered(Struct):
    """The last `Post` got no answer, or one that may change. Back off before saying so."""


class Refused(Struct):
    """The last `Post` will never be taken. `index` is the event at fault, if the daemon said."""

    detail: str
    index: int | None = None


class Disconnected(Struct):
    """A poll failed. The daemon that answers the next may have another log.

    The agent is `replaced` if the daemon takes another for the node's.
    """

    replaced: bool = False


Stimulus = (
    Assignments
    | Disconnected
    | Started
    | Saved
    | Exited
    | Vanished
    | Measured
    | Described
    | Delivered
    | Undelivered
    | Refused
)


class Start(Struct):
    """Start the task as this Unix `user`, and then do as for `Watch`."""

    run: Run
    assignment: Assignment
    user: str
    spare_memory: int | None = None
    as_root: bool = False


class Watch(Struct):
    """Find a task after a restart. Answer `Started` if it did, then `Exited` or `Vanished`."""

    run: Run


class Stop(Struct):
    """Its stop signal, and SIGKILL after the grace period or at once. It may be repeated."""

    run: Run
    kill: bool = False
    warn: bool = False
    cause: str | None = None


class KillLargest(Struct):
    """Kill the task's largest process, as the kernel does to a `slurm` task with a cgroup."""

    run: Run


class SendSignal(Struct):
    run: Run
    order: SignalOrder


class Discard(Struct):
    """Delete what an ended task left behind."""

    run: Run


class Post(Struct):
    """Send these, and answer `Delivered`, `Undelivered` or `Refused`. One is out at a time."""

    events: list[Event]


class SetAside(Struct):
    """Tell the operator that this event was refused for good."""

    event: Event
    detail: str


Effect = Start | Watch | Stop | KillLargest | SendSignal | Discard | Post | SetAside


class Reaction(Struct):
    """Make all the `writes` durable, in one transaction, and only then carry out the `effects`."""

    writes: Writes
    effects: list[Effect]
