"""State as the structs that readers see."""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, get_args

from msgspec.structs import asdict

from allotd.events.commands import Dependency, JobSubmitted
from allotd.events.decisions import AllocationArchived, AllocationPreempted, TokenIssued
from allotd.events.facts import AGENT_VERSION_LABEL, AllocationEnded, is_earlier_protocol
from allotd.events.hostlists import natural
from allotd.events.indices import Indices, Subset
from allotd.events.pods import name_in
from allotd.events.quantities import WHOLE_GPU, to_numbers
from allotd.events.record import Record
from allotd.events.times import to_datetime
from allotd.projections import views
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.lifecycles import AllocationState, JobStatus, NodeStatus
from allotd.projections.state.nodes import Node
from allotd.projections.state.parking import Awaited
from allotd.projections.state.totals import minus
from allotd.projections.state.windows import Window

_EXAMPLES = 5
_AS_SUBMITTED = (
    *("queue", "tasks", "name", "min_available", "within", "preemptible", "max_running"),
    *("max_per_node", "preempts", "pods", "pool", "notify", "after_each", "moldable"),
    *("retries", "on_failure", "on_lost", "on_timeout", "max_restarts", "on_evicted", "warning"),
    *get_args(Dependency),
)


def cluster_view(state: State, settled: bool) -> views.ClusterView:
    capacity = state.capacity
    sick = (node for node in state.nodes.values() if node.unhealthy_devices and node.exists)
    unusable = {"gpu": sum(node.idle_unhealthy for node in sick)}
    return views.ClusterView(
        seq=state.seq,
        nodes={status: state.node_counts[status] for status in get_args(NodeStatus)},
        jobs={status: state.job_counts[status] for status in get_args(JobStatus)},
        allocations={each: state.allocation_counts[each] for each in get_args(AllocationState)},
        capacity=to_numbers(capacity),
        allocated=_beside(capacity, state.allocated),
        occupied=_beside(capacity, state.occupied),
        available=_beside(capacity, minus(capacity, state.allocated, state.occupied, unusable)),
        parked=state.parking.by_principal.total() + sum(1 for _ in _on_removed_nodes(state)),
        settled=settled,
        recorded=_time(state.recorded or None),
    )


def node_view(node: Node) -> views.NodeView:
    available = node.available
    return views.NodeView(
        id=node.id,
        status=node.status,
        reason=node.reason,
        capacity=node.capacity.numbers,
        allocated=_beside(node.capacity, node.allocated),
        occupied=_beside(node.capacity, node.occupied),
        available=_beside(node.capacity, available),
        overcommitted=node.overcommitted,
        labels=node.labels,
        taints=node.taints,
        devices=_device_views(node),
        usage=node.usage.numbers,
        heartbeat=_finite(node.heartbeat),
        max_tasks=node.max_tasks,
        address=node.address,
        device_groups=node.device_groups,
        health_problem=node.health_problem or None,
        old_agent=is_earlier_protocol(node.labels.get(AGENT_VERSION_LABEL, "")),
    )


def window_view(state: State, window: Window) -> views.WindowView:
    nodes = (n.id for n in state.nodes.values() if n.exists and window.covers(n.id, n.labels))
    end = to_datetime(window.end) if window.end < math.inf else None
    spec, start = window.spec, to_datetime(window.start)
    return views.WindowView(
        window.name, start, end, spec.queue, spec.selector, sorted(nodes, key=natural)
    )


def _pod_of(job: Job | None, allocation: Allocation) -> str | None:
    if job and job.spec.pods and (placement := allocation.placement):
        names = job.spec.pods.names[[*job.groups].index(placement.task)]
        return f"{job.spec.pods.namespace}/{names[placement.index]}"
    return name_in(allocation.id)


def allocation_view(state: State, allocation: Allocation) -> views.AllocationView:
    usage = allocation.measured.data.usage if allocation.measured else None
    return views.AllocationView(
        id=allocation.id,
        node=allocation.node,
        job=allocation.job,
        task=allocation.task,
        index=allocation.index,
        resources=allocation.resources.numbers,
        devices=devices_of(state, allocation),
        status=allocation.status,
        started=_time(allocation.started),
        ended=_time(allocation.end.time if allocation.end else None),
        exit_code=allocation.exited.data.exit_code if allocation.exited else None,
        message=allocation.noted.data.message if allocation.noted else None,
        static=bool(allocation.report and allocation.report.data.static),
        usage=usage.numbers if usage else {},
        evicted=eviction_view(allocation.dismissal),
        cause=allocation.cause,
        restarts=allocation.restarts,
        number=allocation.number,
        steps=allocation.steps,
        step_status=allocation.step_status,
        pod=_pod_of(state.jobs.get(allocation.job or ""), allocation),
        checkpointed=_time(allocation.saved.time if allocation.saved else None),
        idle_since=_time(allocation.idle_since if allocation.marked_idle < math.inf else None),
        **measures_of(allocation.end.data if allocation.end else None),
    )


def measures_of(end: AllocationEnded | AllocationArchived | None) -> dict[str, Any]:
    names = "cpu_seconds", "peak_memory", "gpu_seconds", "peak_gpu_memory"
    return {name: getattr(end, name) for name in names} if end else {}


def devices_of(state: State, allocation: Allocation) -> tuple[int, ...]:
    pinned = allocation.pinned_devices
    if pinned or not (allocation.resources.gpu and allocation.node and allocation.active):
        return pinned
    return tuple(device for device, _ in state.nodes[allocation.node].layout.pieces[allocation.id])


def eviction_view(record: Record[Any] | None) -> views.Eviction | None:
    if record is None or not isinstance(record.data, AllocationPreempted):
        return None
    return views.Eviction(
        record.subject, record.data.by, record.data.rule, to_datetime(record.time)
    )


def job_view(state: State, job: Job) -> views.JobView:
    attempts, counts = state.attempts_of(job.id), job.counts
    cancelled = sum(len(group.cancelled) for group in job.groups.values())
    return views.JobView(
        status=job.status,
        message=job.message,
        user=job.user,
        allocated=to_numbers(job.allocated),
        pending=to_numbers(job.demand({name: each.waiting for name, each in job.groups.items()})),
        counts=views.TaskCounts(
            job.total,
            job.waiting + job.blocked,
            job.active,
            counts["succeeded"],
            job.failed_tasks,
            cancelled,
        ),
        failures=job.failures,
        priority=job.priorities.own,
        nice=job.priorities.nice,
        time_limit=_finite(job.time_limit),
        held=job.held,
        started=_time(min((allocation.started for allocation in attempts), default=None)),
        finished=_time(finish_time(job, attempts)),
        cause=job.cause,
        cancelled=cancelled_indices(job),
        cancelled_by=job.cancelled_by,
        **submitted_fields(state, job.submission, job.spec),
    )


def submitted_fields(
    state: State, submission: Record[JobSubmitted], spec: JobSubmitted
) -> dict[str, Any]:
    """The fields of a `JobView` that its owner chose. `spec` has any later changes."""
    return {name: getattr(spec, name) for name in _AS_SUBMITTED} | {
        "id": submission.subject,
        "number": state.numbering.of(submission.seq),
        "owner": submission.principal,
        "identity": state.identities.of_job(submission),
        "submitted": to_datetime(submission.time),
        "annotations": spec.annotations or {},
        "not_before": spec.not_before and to_datetime(spec.not_before.instant(submission.recorded)),
        "stop_signal": str(spec.stop_signal or "TERM"),
        "grace": None if spec.grace is None else _finite(spec.grace),
    }


def indices_text(subsets: list[Subset]) -> str:
    """The groups of a job share one list of indices."""
    if len(subsets) == 1:
        return subsets[0].text
    return str(Indices.union(run for each in subsets for run in each.indices.ranges))


def cancelled_indices(job: Job) -> str | None:
    cancelled = [group.cancelled for group in job.groups.values() if group.cancelled]
    return indices_text(cancelled) if cancelled else None


def finish_time(job: Job, attempts: Iterable[Allocation]) -> float | None:
    """When its last task ended, which is long before the verdict if the news came late."""
    if job.finished is None or job.outcome == "cancelled":
        return job.finished
    ends = (each.end.time if each.end else math.inf for each in attempts)
    return min(job.finished, max(ends, default=math.inf))


def parked_facts(state: State) -> list[tuple[Awaited, Record[Any]]]:
    """Every fact that waits, in the order of the log."""
    return sorted((*state.parking, *_on_removed_nodes(state)), key=lambda pair: pair[1].seq)


def parked_view(awaited: Awaited, fact: Record[Any]) -> views.ParkedView:
    time = to_datetime(fact.time)
    return views.ParkedView(fact.seq, fact.id, fact.source, fact.type, fact.subject, time, *awaited)


def token_view(token: Record[TokenIssued]) -> views.TokenView:
    issued = token.data
    return views.TokenView(
        token.subject,
        issued.role,
        issued.node,
        issued.user,
        to_datetime(token.time),
        issued.cluster,
        issued.expires,
    )


def revoked_token_view(state: State, token: Record[TokenIssued]) -> views.RevokedToken:
    identity = state.identities.of_token(token)
    is_last = not state.identities.tokens_of(identity)
    left = [j for j in state.jobs.values() if is_last and j.identity == identity and not j.outcome]
    running = [job.id for job in left if job.active]
    return views.RevokedToken(
        **asdict(token_view(token)),
        running=len(running),
        waiting=len(left) - len(running),
        examples=tuple(running[:_EXAMPLES]),
    )


def _on_removed_nodes(state: State) -> Iterator[tuple[Awaited, Record[Any]]]:
    """Facts dated after a node's removal are merged at once, but wait for it to register again."""
    for node in state.removed_nodes.values():
        reports = (allocation.report for allocation in node.allocations.values())
        facts = {fact.seq: fact for fact in (*node.sources.values(), *reports) if fact}
        for fact in facts.values():
            if node.parks(fact):
                yield ("node", node.id), fact


def _device_views(node: Node) -> list[views.DeviceView]:
    free, pieces = node.layout
    allocated = [0] * len(free)
    sharers: list[list[str]] = [[] for _ in free]
    for id in sorted(pieces):
        for device, size in pieces[id]:
            if device < len(free):
                sharers[device].append(id)
                allocated[device] += size if node.allocations[id].job else 0
    return [
        views.DeviceView(
            index=device,
            allocated=allocated[device] / WHOLE_GPU,
            occupied=(WHOLE_GPU - left - allocated[device]) / WHOLE_GPU,
            available=(min(left, 0) if device in node.unhealthy_devices else left) / WHOLE_GPU,
            allocations=sharers[device],
            healthy=device not in node.unhealthy_devices,
        )
        for device, left in enumerate(free)
    ]


def _beside(capacity: Mapping[str, int], amounts: Mapping[str, int]) -> views.Amounts:
    """`amounts`, with a zero for each resource of `capacity` that they lack."""
    return to_numbers({**dict.fromkeys(capacity, 0), **amounts})


def _finite(seconds: float) -> float | None:
    return float(seconds) if math.isfinite(seconds) else None


def _time(instant: float | None) -> datetime | None:
    return None if instant is None or math.isinf(instant) else to_datetime(instant)
