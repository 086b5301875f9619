"""What a bridge is told of its cluster. It compares this with Kubernetes, and mends the rest."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import Struct

from allotd.events import codec
from allotd.events.affinity import Neighbours
from allotd.events.config import QueueConfig
from allotd.events.data import Name, Priority, Strict
from allotd.events.decisions import AllocationPreempted
from allotd.events.pods import uid_in
from allotd.events.quantities import Resources
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.bridged import cluster_of, may_adopt
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.views import QueueView, Reason
from allotd.projections.views.queues import queue_views


class _Item(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str


class BridgedNode(_Item, frozen=True):
    """A node of the bridge, or one whose name is `taken` by someone else's."""

    taken: bool = False
    digest: int = 0
    cordon: str | None = None
    """The reason, if it is cordoned or draining."""


class WaitingPods(_Item, frozen=True):
    """A job that has not been placed. `pods` pairs each uid with its group."""

    version: str
    pods: tuple[tuple[str, str], ...]
    nominated: tuple[tuple[str, str], ...] = ()
    """The uid and the node of each pod for which room is being freed."""


class BridgedPod(_Item, frozen=True):
    """An allocation that has not ended."""

    uid: str
    node: str
    digest: int
    job: str | None = None
    reported: str | None = None
    """What the bridge last said of it. Without that, it has yet to be bound."""
    placed: int = 0
    """The number of its placement, while it has yet to be bound."""
    together: int = 0
    """How many pods the same decision placed."""
    broken: bool = False
    """It has yet to be bound, and its gang is no longer whole."""
    lost: bool = False
    stop: bool = False
    evicted_for: str | None = None
    gang: str | None = None
    ends_gang: bool = False
    """Its job was cancelled or ran out of time, and its gang can't do without it."""


class BridgeChanges(Struct, omit_defaults=True):
    """What changed since the `cursor` that was sent, or with `reset` the start of everything.

    The state is whole once there is no `more`.
    """

    cursor: str
    seq: int
    """The head's number, which unlike its `seq` never comes again after a restore."""
    reset: bool = False
    more: bool = False
    queues: tuple[str, ...] | None = None
    """Given whenever the config has changed."""
    namespaces: dict[str, tuple[str, ...]] = {}
    """Those that each of the `queues` lists, if any."""
    nodes: list[BridgedNode] = []
    jobs: list[WaitingPods] = []
    pods: list[BridgedPod] = []
    gone_nodes: list[str] = []
    gone_jobs: list[str] = []
    gone_pods: list[str] = []


class Wait(Struct):
    """Why a job waits, and whether more nodes could end that."""

    reason: Reason | None
    message: str
    needs_nodes: bool
    likely: datetime | None = None


class Applicant(Strict, frozen=True):
    """A gang that needs `resources` in all, before it has its pods."""

    gang: Name
    namespace: Name
    queue: Name
    resources: Resources
    priority: Priority = 0
    waited: float = 0
    admitted: bool = False


class BridgedQueues(Struct):
    """The queues that come from the cluster's objects, and the use of each, by its path."""

    declared: tuple[QueueConfig, ...]
    use: dict[str, QueueView]
    waiting: dict[str, int]
    """How many tasks wait, in it and below."""


def node_digest(
    capacity: Resources, labels: Mapping[str, str], taints: Iterable[str], max_tasks: int
) -> int:
    return _digest(_amounts(capacity), sorted(labels.items()), [*taints], max_tasks)


def pod_digest(
    resources: Resources, labels: Iterable[tuple[str, str]], apart: tuple[Neighbours, ...]
) -> int:
    return _digest(_amounts(resources), sorted(labels), apart)


def bridged_queues(state: State, cluster: str, now: float) -> BridgedQueues:
    declared = tuple(each for each in state.config.queues if each.managed_by == cluster)
    tops = {each.name for each in declared}
    use = {v.name: v for v in queue_views(state, now) if v.name.partition(".")[0] in tops}
    waiting = dict.fromkeys(use, 0)
    by_queue = Counter[str]()
    for job in state.jobs.values() if use else ():
        if job.waiting:
            by_queue[job.queue] += job.waiting
    for path in by_queue.keys() & use.keys():
        for queue in state.queues[path].lineage():
            waiting[queue.path] += by_queue[path]
    return BridgedQueues(declared, use, waiting)


def bridged_node(state: State, cluster: str, id: str) -> BridgedNode | None:
    node = state.nodes.get(id)
    if node is None or not node.exists:
        return None
    # A drain is an admin's to end, even where Kubernetes cordoned the node first.
    reason = None if node.status == "draining" else node.reason
    cordon = None if node.status == "ready" else reason or ""
    if node.cluster != cluster:
        return BridgedNode(id, not may_adopt(node), cordon=cordon)
    digest = node_digest(node.capacity, node.labels, node.taints, node.max_tasks)
    return BridgedNode(id, False, digest, cordon)


def waiting_pods(state: State, cluster: str, id: str) -> WaitingPods | None:
    job = state.jobs.get(id)
    pods = job.spec.pods if job and job.waiting else None
    if job is None or pods is None or pods.cluster != cluster:
        return None
    groups = dict(zip(job.groups, pods.uids, strict=True))
    unused = {name: iter(uids) for name, uids in groups.items()}
    slots = job.nomination.slots if job.nomination else ()
    return WaitingPods(
        id,
        pods.version,
        tuple((uid, name) for name, uids in groups.items() for uid in uids),
        tuple((uid, slot.node) for slot in slots if (uid := next(unused[slot.task], None))),
    )


def bridged_pod(state: State, cluster: str, id: str) -> BridgedPod | None:
    allocation = state.allocations.get(id)
    if not allocation or allocation.end or cluster_of(state, allocation) != cluster:
        return None
    job, profile = state.jobs.get(allocation.job or ""), allocation.profile
    uid, reported, placed = uid_in(id), _reported(allocation), allocation.placed
    if job and job.spec.pods and (placement := allocation.placement):
        uid = job.spec.pods.uids[[*job.groups].index(placement.task)][placement.index]
    looks = (profile.labels, profile.apart) if profile else ((), ())
    cause = allocation.dismissal.data if allocation.dismissal else None
    told = cause or allocation.stop_requested or (job and job.outcome)
    return BridgedPod(
        id,
        uid,
        allocation.node or "",
        pod_digest(allocation.resources, *looks),
        allocation.job,
        reported,
        placed=state.numbering.of(placed.seq) if placed and not reported else 0,
        together=len(placed.data.allocations) if placed and not reported else 0,
        broken=bool(job and not reported and job.present(job.counts) < job.minimum),
        lost=not allocation.active,
        stop=bool(job and told and not allocation.refusal),
        evicted_for=cause.by if isinstance(cause, AllocationPreempted) else None,
        gang=job.spec.pods.gang if job and job.spec.pods else None,
        ends_gang=bool(job and job.outcome and _ends_its_gang(state, job)),
    )


def _ends_its_gang(state: State, job: Job) -> bool:
    pods = job.spec.pods
    if not (pods and pods.gang and (job.cancelled_by or job.cause == "time_limit")):
        return False
    others = state.gangs.get((pods.cluster, pods.gang), {}).values()
    is_vital = any(task.min_available for task in job.spec.tasks)
    return is_vital or sum(each.present(each.counts) for each in others) < pods.minimum


def _reported(allocation: Allocation) -> str | None:
    if allocation.progress and allocation.progress.newer_than(allocation.report):
        return allocation.progress.data.status
    return "running" if allocation.report else None


def _amounts(resources: Resources) -> list[tuple[str, int]]:
    return sorted(pair for pair in resources.items() if pair[1])


def _digest(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(codec.encode(values), digest_size=6).digest())
