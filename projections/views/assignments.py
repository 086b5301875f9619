"""All that should run on one node, as its agent is told."""

import hashlib
import math
from datetime import datetime
from itertools import accumulate, chain
from typing import TYPE_CHECKING

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from allotd.events import limits
from allotd.events.commands import EarlyWarning, Signal, Task
from allotd.events.decisions import Placement
from allotd.events.facts import ONLY_USER_LABEL
from allotd.events.quantities import Resources
from allotd.events.signals import SignalOrder
from allotd.events.times import to_datetime
from allotd.projections.state.lifecycles import AllocationState

# The client imports these structs, and should not have to load the state's modules.
if TYPE_CHECKING:
    from allotd.projections.state.allocations import Allocation
    from allotd.projections.state.cluster import State
    from allotd.projections.state.jobs import Job

# Below the ports that Linux gives to outgoing connections, and Kubernetes to services.
_GANG_PORTS = range(20_000, 30_000)


class Gang(Struct, frozen=True):
    """A task's place among its job's tasks, and where the first of them listens."""

    rank: int
    size: int
    address: str
    port: int
    nodes: tuple[str, ...] = ()
    """Those of the gang by rank, for a task with a job token that is not `idle`."""
    runs_steps: bool = False
    """Its job has `idle` tasks, so its processes are steps, which have ranks of their own."""
    cpus: tuple[int, ...] = ()
    """The whole cores that it has on each of those `nodes`."""
    devices: tuple[int, ...] = ()
    """The GPUs of the other tasks that were placed on this node with it."""


class Stopping(Struct, frozen=True):
    """How a task is stopped. It is `warned` first if it is evicted."""

    signal: str = "TERM"
    grace: float | None = None
    max_grace: float = limits.GRACE_SECONDS
    warning: EarlyWarning | None = None
    warned: bool = False


class Assignment(Struct, frozen=True):
    """Start it if `placed`, and stop it with `signal` if `stopping`.

    If it is `lost`, report it again if it still runs, and otherwise end it. `spec` is null while
    the job is unknown. `user` is the Unix user named by the token that submitted the job, and
    `admin` says that the token is an admin's. In the compact form `spec` is null, and `spec_index`
    says which of the list's `specs` it is.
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
    spec_index: int | UnsetType = UNSET
    number: int = 0
    task_number: int = 0
    restarts: int = 0
    stopping: Stopping | None = None
    signals: tuple[SignalOrder, ...] = ()
    admin_token: int | None = None
    """The `seq` that issued that admin's token, if it names no user."""
    signed_in: bool = False
    """Its `user` was vouched for, and so may not be a system account of the node."""
    cause: str | None = None
    """Why it is `stopping`, if that is known."""


class OutputRead(Struct, frozen=True):
    """Someone waits up to `wait` seconds for an allocation's output, from byte `offset` on."""

    id: str
    allocation: str
    offset: int
    wait: float
    paces: bool = False


class StreamRequest(Struct, frozen=True):
    """Someone waits to enter an allocation. Its agent opens the other end of the stream."""

    id: str
    allocation: str


class Tail(Struct, frozen=True):
    """The last of an ended task's output, which starts at byte `offset`."""

    allocation: str
    offset: int
    data: bytes


class Output(Struct, frozen=True):
    """A task's output from byte `offset` on. That is past the one asked for if some was dropped.

    `ended` says that no more will follow. `size` is how much it has written, if that is known.
    With `unanswered`, this is the end that the daemon kept, and the silent node may have the rest.
    """

    data: bytes
    offset: int
    ended: bool
    size: int | None = None
    unanswered: bool | UnsetType = UNSET


class Assignments(Struct, frozen=True):
    """A node's whole list, at `seq` and at the daemon's `time`.

    `foreign` names its active allocations that belong to no job. Ask again with `version` to wait
    for a change, and do so at least every `interval` seconds. A caller that sends the header
    `Allotd-Version: 2` gets the compact form, which has each spec once, in `specs`.
    """

    items: tuple[Assignment, ...]
    seq: int
    time: datetime
    registered: bool = True
    foreign: tuple[str, ...] = ()
    version: str = ""
    interval: float = 0
    reads: tuple[OutputRead, ...] = ()
    next: str | int | None = None
    specs: tuple[Task, ...] | UnsetType = UNSET
    streams: tuple[StreamRequest, ...] = ()
    restored: int = 0
    """The number of the latest `log.restored`."""


def compact(listing: Assignments) -> Assignments:
    specs = {id(item.spec): item.spec for item in listing.items if item.spec}
    indices = {key: index for index, key in enumerate(specs)}
    items = (
        replace(i, spec=None, spec_index=indices.get(id(i.spec), UNSET)) for i in listing.items
    )
    return replace(listing, items=tuple(items), specs=tuple(specs.values()))


def expand(listing: Assignments) -> Assignments:
    """Undoes `compact`. Tasks of one group share their spec."""
    if (specs := listing.specs) is UNSET:
        return listing
    items = (
        i if i.spec_index is UNSET else replace(i, spec=specs[i.spec_index], spec_index=UNSET)
        for i in listing.items
    )
    return replace(listing, items=tuple(items), specs=UNSET)


def assignments(state: "State", id: str, now: float) -> Assignments:
    node = state.nodes.get(id)
    here = _allocations_on(state, id)
    return Assignments(
        items=tuple(_assignment(state, each, each.job) for each in here if each.job),
        seq=state.seq,
        time=to_datetime(now),
        registered=node is not None and node.exists,
        foreign=tuple(each.id for each in here if each.active and not each.job),
        version=version(state, id),
        interval=interval(state, id),
        restored=state.numbering.latest.number,
    )


def version(state: "State", id: str) -> str:
    """It changes when the node's agent has something to do, not for the agent's own progress."""
    node = state.nodes.get(id)
    node_facts = node and node.exists, node and node.silent, interval(state, id)
    here = _allocations_on(state, id)
    wanted = [(a.id, _placed_at(a), a.active, a.signal, a.signals[-1:]) for a in here]
    return hashlib.blake2b(repr((node_facts, wanted)).encode(), digest_size=8).hexdigest()


def interval(state: "State", id: str) -> float:
    """The longest that a poll is held, so that two can fail before the node is lost."""
    node = state.nodes.get(id)
    return float(min(state.config.node_timeout / 3, node.heartbeat if node else math.inf, 60))


def _allocations_on(state: "State", id: str) -> list["Allocation"]:
    return list(state.nodes[id].allocations.values()) if id in state.nodes else []


def _placed_at(allocation: "Allocation") -> float | None:
    return allocation.placed.time if allocation.placed else None


def _assignment(state: "State", allocation: "Allocation", job_id: str) -> Assignment:
    job, placed = state.jobs.get(job_id), _placed_at(allocation)
    number = state.numbering.of(job.seq) if job else 0
    return Assignment(
        id=allocation.id,
        job=job_id,
        status=allocation.status,
        resources=allocation.resources,
        task=allocation.task,
        index=allocation.index,
        devices=allocation.pinned_devices,
        placed=None if placed is None else to_datetime(placed),
        signal=allocation.signal,
        spec=job.group(allocation.task).task if job else None,
        user=job.user if job else None,
        admin=bool(job and (job.by_admin or _is_at_home(state, job, allocation))),
        gang=_gang(state, job, allocation) if job and allocation.status == "placed" else None,
        number=number,
        task_number=allocation.number or number,
        restarts=allocation.restarts,
        stopping=_stopping(state, job, allocation) if job else None,
        signals=allocation.signals,
        admin_token=job.admin_token if job and job.host_node in (None, allocation.node) else None,
        signed_in=bool(job and job.submission.session and not job.spec.user),
        cause=_cause(job, allocation) if job and allocation.status == "stopping" else None,
    )


def _cause(job: "Job", allocation: "Allocation") -> str | None:
    return "evicted" if _follows_eviction(job, allocation) else allocation.cause or job.cause


def _is_at_home(state: "State", job: "Job", allocation: "Allocation") -> bool:
    """A job that was submitted from a private node may run on that user's nodes."""
    if job.user or not job.host_user:
        return False
    return state.nodes[allocation.node or ""].labels.get(ONLY_USER_LABEL) == job.host_user


def _stopping(state: "State", job: "Job", allocation: "Allocation") -> Stopping | None:
    spec, queue = job.spec, state.queues.get(job.queue)
    most = queue.longest_grace if queue else float(limits.GRACE_SECONDS)
    grace = None if spec.grace is None else float(min(spec.grace, most))
    # The rest of a gang is stopped because one of its tasks was evicted.
    evicted = allocation.is_evicted or _follows_eviction(job, allocation)
    found = Stopping(str(spec.stop_signal or "TERM"), grace, most, spec.warning, evicted)
    return None if found == Stopping(warned=evicted) else found


def _follows_eviction(job: "Job", allocation: "Allocation") -> bool:
    if not (job.eviction and allocation.placed and allocation.status == "stopping"):
        return False
    return job.is_gang and job.eviction.seq > allocation.placed.seq


def _gang(state: "State", job: "Job", allocation: "Allocation") -> Gang | None:
    """Each launch of a gang has its own port, so it never meets what is left of the last."""
    placed, placement = allocation.placed, allocation.placement
    if not (placed and placement and (job.is_gang or job.spec.min_available == "all")):
        return None
    counts = (group.task.count for group in job.groups.values())
    first_ranks = dict(zip(job.groups, accumulate(counts, initial=0), strict=False))

    def rank(member: Placement) -> int:
        return first_ranks[member.task] + job.groups[member.task].indices.index(member.index)

    together = ((member, placed) for member in placed.data.allocations)
    newest_first = reversed(state.attempts[job.id].values())
    before = ((a.placement, a.placed) for a in newest_first if a.placement and a.placed)
    leaders = (pair for pair in chain(together, before) if rank(pair[0]) == 0)
    leader, launch = next(leaders, (placed.data.allocations[0], placed))
    node = state.nodes.get(leader.node)
    address = (node.address if node else None) or leader.node
    port, task = _GANG_PORTS[launch.seq % len(_GANG_PORTS)], job.groups[placement.task].task
    members = sorted(placed.data.allocations, key=rank) if task.token and not task.idle else ()
    nodes, idle = tuple(each.node for each in members), any(each.idle for each in job.spec.tasks)
    cpus = tuple(int(each.resources.numbers.get("cpu", 0)) for each in members)
    size = job.minimum if job.spec.moldable else job.total
    here = (e for e in placed.data.allocations if e.node == placement.node and e is not placement)
    devices = (
        sorted({device for each in here for device in each.devices}) if placement.devices else ()
    )
    return Gang(rank(placement), size, address, port, nodes, idle, cpus, tuple(devices))
