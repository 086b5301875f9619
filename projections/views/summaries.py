"""Summaries of the whole cluster, which stay small and quick however large it is."""

import heapq
from collections import Counter
from datetime import datetime
from itertools import chain, islice
from typing import Literal

from msgspec import Struct

from allotd.events.decisions import EvictionRule
from allotd.events.quantities import GPU, to_number, to_numbers
from allotd.events.times import to_datetime
from allotd.projections.projection import Projection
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

SAMPLES = 6
_MOST_GROUPS = 64

NodeCondition = Literal["ready", "cordoned", "draining", "lost", "overcommitted"]


class TroubledNode(Struct):
    """`short` is by how much it is overcommitted. For `gpu`, that counts single devices too."""

    id: str
    status: NodeStatus
    overcommitted: bool
    short: Amounts


class EvictedJob(Struct):
    job: str
    by: str
    rule: EvictionRule
    time: datetime


class Summary(Struct):
    """With a few lost or overcommitted nodes, a few parked facts, and the latest evictions."""

    cluster: ClusterView
    overcommitted: int
    troubled: list[TroubledNode]
    parked: list[ParkedView]
    evicted: list[EvictedJob]


class JobRow(Struct):
    """`reason` is why some of its tasks wait, if they do."""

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


class MappedNode(Struct, array_like=True, gc=False):
    """An array of id, status, overcommitted, capacity, allocated, occupied and group."""

    id: str
    status: NodeStatus
    overcommitted: bool
    capacity: float
    allocated: float
    occupied: float
    group: str | None


class NodeMap(Struct):
    """One `resource` of every node. `labels` are those with few enough values to group by."""

    resource: str
    resources: list[str]
    labels: list[str]
    nodes: list[MappedNode]


class NodeType(Struct):
    """Nodes that are alike in capacity, taints and the chosen labels. `ids` come on request."""

    capacity: Amounts
    labels: dict[str, str]
    taints: tuple[str, ...]
    count: int = 0
    ids: list[str] = []


class TrendPoint(Struct):
    """These totals held from `time` until the next point."""

    time: datetime
    capacity: Amounts
    allocated: Amounts
    occupied: Amounts
    waiting: int


class TrendView(Struct):
    """`began` is when the log did, and `now` the daemon's time."""

    began: datetime
    now: datetime
    points: list[TrendPoint]


def summary(state: State, settled: bool) -> Summary:
    overcommitted = {node.id for node in state.nodes.values() if node.overcommitted}
    lost = (node.id for node in state.nodes.values() if node.status == "lost")
    troubled = heapq.nsmallest(SAMPLES, overcommitted.union(lost))
    return Summary(
        entities.cluster_view(state, settled),
        len(overcommitted),
        [_troubled(state.nodes[id]) for id in troubled],
        [entities.parked_view(*pair) for pair in islice(state.parking, SAMPLES)],
        _evicted(state),
    )


def job_row(view: JobView, reason: Reason | None) -> JobRow:
    shared = (name for name in JobRow.__struct_fields__ if name != "reason")
    return JobRow(reason=reason, **{name: getattr(view, name) for name in shared})


def node_map(
    state: State,
    resource: str | None,
    condition: NodeCondition | None,
    search: str | None,
    group: str | None,
) -> NodeMap:
    name = resource or next(
        (each for each in (GPU, "cpu", *state.capacity) if each in state.capacity), "cpu"
    )
    nodes = [node for _, node in sorted(state.nodes.items()) if node.exists]
    pairs = set(chain.from_iterable(node.labels.items() for node in nodes))
    values = Counter(label for label, _ in pairs)
    labels = sorted(label for label, count in values.items() if count <= _MOST_GROUPS)
    if condition == "overcommitted":
        nodes = [node for node in nodes if node.overcommitted]
    elif condition:
        nodes = [node for node in nodes if node.status == condition]
    if search:
        nodes = _found(nodes, search.lower())
    mapped = [
        MappedNode(
            node.id,
            node.status,
            node.overcommitted,
            node.capacity.numbers.get(name, 0),
            to_number(name, node.allocated.get(name, 0)),
            to_number(name, node.occupied.get(name, 0)),
            node.labels.get(group or ""),
        )
        for node in nodes
    ]
    return NodeMap(name, sorted(state.capacity), labels, mapped)


def node_types(state: State, prefixes: tuple[str, ...], *, with_ids: bool) -> list[NodeType]:
    types: dict[object, NodeType] = {}
    for node in (node for node in state.nodes.values() if node.exists):
        labels = {label: v for label, v in node.labels.items() if label.startswith(prefixes)}
        key = node.capacity, frozenset(labels.items()), node.taints
        if key not in types:
            types[key] = NodeType(node.capacity.numbers, labels, node.taints)
        types[key].count += 1
        types[key].ids += [node.id] if with_ids else []
    return list(types.values())


def trend(state: Projection, now: float, span: float) -> TrendView:
    start = now - span
    points = [
        TrendPoint(
            to_datetime(max(point.time, start)),
            to_numbers(point.capacity),
            to_numbers(point.allocated),
            to_numbers(point.occupied),
            point.waiting,
        )
        for point in state.trend.since(state, start)
    ]
    return TrendView(to_datetime(state.trend.began), to_datetime(now), points)


def _troubled(node: Node) -> TroubledNode:
    short = {name: -left for name, left in node.available.items() if left < 0}
    if shared := -sum(left for left in node.layout.free if left < 0):
        short[GPU] = max(shared, short.get(GPU, 0))
    return TroubledNode(node.id, node.status, node.overcommitted, to_numbers(short))


def _evicted(state: State) -> list[EvictedJob]:
    found = ((job.eviction, id) for id, job in state.jobs.items() if job.eviction)
    return [
        EvictedJob(id, record.data.by, record.data.rule, to_datetime(record.time))
        for record, id in heapq.nlargest(SAMPLES, found, key=lambda pair: pair[0].seq)
    ]


def _found(nodes: list[Node], text: str) -> list[Node]:
    if "=" not in text:
        return [node for node in nodes if text in node.id.lower()]
    return [
        node
        for node in nodes
        if any(f"{label}={value}".lower() == text for label, value in node.labels.items())
    ]
