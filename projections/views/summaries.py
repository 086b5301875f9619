"""Summaries of the whole cluster, which stay small and quick however large it is."""

import heapq
import math
from datetime import datetime
from itertools import islice
from typing import Literal

from msgspec import Struct

from allotd.events.decisions import EvictionRule
from allotd.events.quantities import to_numbers
from allotd.events.times import to_datetime
from allotd.projections.state.cluster import State
from allotd.projections.state.lifecycles import JobStatus, NodeStatus
from allotd.projections.state.nodes import Node
from allotd.projections.views import (
    Amounts,
    ClusterView,
    JobView,
    ParkedView,
    Reason,
    TaskCounts,
    entities,
)
from allotd.projections.views.conditions import FAULTS, WORST_FIRST, Condition, Conditions, shortage
from allotd.projections.views.nodes import lost_at
from allotd.projections.views.room import Room, room_on

SAMPLES = 6


class TroubledNode(Struct):
    """`short` is by how much it is overcommitted. For `gpu`, that counts single devices too."""

    id: str
    status: NodeStatus
    overcommitted: bool
    short: Amounts
    lost_at: datetime | None
    unhealthy_devices: tuple[int, ...]
    health_problem: str | None
    conditions: list[Condition]


class EvictedJob(Struct):
    job: str
    by: str
    rule: EvictionRule
    time: datetime


class Summary(Struct):
    """With the worst of the nodes that are lost, unhealthy or overcommitted, a few parked facts,
    and the latest evictions. `placed` counts the jobs that have a task on a node. `has_had_jobs`
    counts archived ones too.
    """

    cluster: ClusterView
    overcommitted: int
    troubled: list[TroubledNode]
    parked: list[ParkedView]
    evicted: list[EvictedJob]
    nodes: int
    unhealthy: int
    placed: int
    room: dict[str, Room]
    has_had_jobs: bool


class JobRow(Struct):
    """`reason` is why some of its tasks wait, if they do. `pod` is its first, if it has any."""

    id: str
    queue: str
    status: JobStatus
    reason: Reason | None
    message: str | None
    owner: str
    priority: int
    min_available: int | Literal["all"]
    allocated: Amounts
    pending: Amounts
    counts: TaskCounts
    submitted: datetime
    number: int
    name: str | None
    pod: str | None
    user: str | None


def summary(state: State, settled: bool, now: float) -> Summary:
    nodes, conditions = [n for n in state.nodes.values() if n.exists], Conditions(state, now)
    found = {node.id: conditions.of(node) for node in nodes}
    worst = {id: each[0].kind for id, each in found.items() if each and each[0].kind in FAULTS}
    troubled = heapq.nsmallest(SAMPLES, ((WORST_FIRST.index(k), id) for id, k in worst.items()))
    resources = state.capacity | state.allocated | state.occupied
    return Summary(
        entities.cluster_view(state, settled),
        sum(each.kind == "overcommitted" for id in worst for each in found[id]),
        [_troubled(state.nodes[id], found[id]) for _, id in troubled],
        [entities.parked_view(*pair) for pair in islice(state.parking, SAMPLES)],
        _evicted(state),
        len(nodes),
        sum(node.is_unhealthy for node in nodes),
        sum(bool(job.active) for job in state.jobs.values()),
        {name: room_on(nodes, name, conditions.takes_tasks) for name in resources},
        bool(state.jobs) or state.archived_until > -math.inf,
    )


def job_row(view: JobView, reason: Reason | None) -> JobRow:
    shared = (name for name in JobRow.__struct_fields__ if name not in ("reason", "pod"))
    pod = f"{view.pods.namespace}/{view.pods.names[0][0]}" if view.pods else None
    return JobRow(reason=reason, pod=pod, **{name: getattr(view, name) for name in shared})


def _troubled(node: Node, conditions: list[Condition]) -> TroubledNode:
    short, health = (
        to_numbers(shortage(node)),
        (node.unhealthy_devices, node.health_problem or None),
    )
    return TroubledNode(
        node.id, node.status, node.overcommitted, short, lost_at(node), *health, conditions
    )


def _evicted(state: State) -> list[EvictedJob]:
    found = ((job.eviction, id) for id, job in state.jobs.items() if job.eviction)
    return [
        EvictedJob(id, record.data.by, record.data.rule, to_datetime(record.time))
        for record, id in heapq.nlargest(SAMPLES, found, key=lambda pair: pair[0].seq)
    ]
