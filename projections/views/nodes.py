"""Summaries of nodes: all of them on one map, their sizes, and one in full."""

import heapq
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Literal, NamedTuple

from msgspec import Struct

from allotd.events.hostlists import natural
from allotd.events.quantities import GPU, WHOLE_GPU, to_number
from allotd.events.times import to_datetime
from allotd.projections.state.cluster import State
from allotd.projections.state.lifecycles import NodeStatus
from allotd.projections.state.nodes import Node
from allotd.projections.views import Amounts, NodeView, entities
from allotd.projections.views.attempts import AttemptRow, attempt_row
from allotd.projections.views.conditions import WORST_FIRST, Condition, ConditionKind, Conditions
from allotd.projections.views.room import Room, room_on

LISTED = 50
_MOST_ALLOCATIONS = 1000
_FEW_GROUPS = 64

NodeCondition = Literal[
    "ready", "cordoned", "draining", "lost", "overcommitted", "unhealthy", "maintenance", "booked"
]
NodeOrder = Literal["trouble", "free", "allocated", "foreign"]


class MappedNode(Struct, array_like=True, gc=False):
    """An array of id, status, overcommitted, capacity, allocated, occupied and group."""

    id: str
    status: NodeStatus
    overcommitted: bool
    capacity: float
    allocated: float
    occupied: float
    group: str | None


class NodeGroup(Struct):
    value: str | None
    nodes: int
    room: Room


class NodeRow(Struct):
    id: str
    status: NodeStatus
    overcommitted: bool
    reason: str | None
    room: Room
    conditions: list[Condition]


class NodeMap(Struct):
    """One `resource` of every node that matches, and the first of them `listed` in more detail.

    `labels` are those that nodes share enough to be grouped by. `unhealthy` counts a node's GPUs.
    `conditions` has the nodes that have any, each with its worst first.
    """

    resource: str
    resources: list[str]
    labels: list[str]
    nodes: list[MappedNode]
    groups: list[NodeGroup]
    listed: list[NodeRow]
    unhealthy: dict[str, int]
    conditions: dict[str, list[ConditionKind]]


class MapRequest(NamedTuple):
    resource: str | None
    condition: NodeCondition | None
    search: str | None
    group: str | None
    order: NodeOrder


class NodeType(Struct):
    """Nodes that are alike in capacity, taints and the chosen labels. `ids` come on request."""

    capacity: Amounts
    labels: dict[str, str]
    taints: tuple[str, ...]
    count: int = 0
    ids: list[str] = []


class NodeSummary(Struct):
    """`allocations` have not ended, so lost ones are among them. There are `more` beyond these.

    `shares` gives, for each GPU, the part of it that each allocation takes.
    """

    node: NodeView
    room: dict[str, Room]
    lost_at: datetime | None
    allocations: list[AttemptRow]
    more: int
    shares: list[dict[str, float]]
    windows: list[str]
    conditions: list[Condition]
    takes_tasks: bool


def node_map(state: State, request: MapRequest, now: float) -> NodeMap:
    conditions = Conditions(state, now)
    usual = (each for each in (GPU, "cpu", *state.capacity) if each in state.capacity)
    name, group = request.resource or next(usual, "cpu"), request.group or ""
    nodes = [node for node in state.nodes.values() if node.exists]
    values = Counter(label for label, _ in set(chain(*(node.labels.items() for node in nodes))))
    most = max(_FEW_GROUPS, len(nodes) // 2)
    labels = sorted(label for label, count in values.items() if count <= most or label == group)
    kinds = {node.id: [each.kind for each in conditions.of(node)] for node in nodes}
    if request.condition == "ready":
        nodes = list(filter(conditions.takes_tasks, nodes))
    elif request.condition:
        nodes = [node for node in nodes if _is(node, kinds[node.id], request.condition)]
    nodes = sorted(_found(nodes, (request.search or "").lower()), key=lambda node: natural(node.id))
    members: dict[str | None, list[Node]] = {}
    for node in nodes:
        members.setdefault(node.labels.get(group), []).append(node)
    in_order = sorted(members, key=lambda value: (value is None, natural(value or "")))
    room = partial(room_on, resource=name, takes_tasks=conditions.takes_tasks)
    first = heapq.nlargest(LISTED, nodes, key=_rank(request.order, name, kinds, room))
    return NodeMap(
        name,
        sorted(state.capacity),
        labels,
        [_mapped(node, name, group) for node in nodes],
        [NodeGroup(value, len(members[value]), room(members[value])) for value in in_order],
        [
            NodeRow(n.id, n.status, n.overcommitted, n.reason, room([n]), conditions.of(n))
            for n in first
        ],
        {node.id: len(node.unhealthy_devices) for node in nodes if node.unhealthy_devices},
        {node.id: kinds[node.id] for node in nodes if kinds[node.id]},
    )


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


def node_summary(state: State, node: Node, now: float) -> NodeSummary:
    shown = sorted(node.allocations, key=natural)[:_MOST_ALLOCATIONS]
    views = (entities.allocation_view(state, node.allocations[id]) for id in shown)
    shares: list[dict[str, float]] = [{} for _ in node.layout.free]
    for id, pieces in sorted(node.layout.pieces.items()):
        for device, size in pieces:
            if device < len(shares):
                shares[device][id] = size / WHOLE_GPU
    conditions, resources = (
        Conditions(state, now),
        (*node.capacity, *node.allocated, *node.occupied),
    )
    return NodeSummary(
        entities.node_view(node),
        {name: room_on([node], name, conditions.takes_tasks) for name in resources},
        lost_at(node),
        [attempt_row(view, now) for view in views],
        len(node.allocations) - len(shown),
        shares,
        [name for name, window in state.windows.items() if window.covers(node.id, node.labels)],
        conditions.of(node),
        conditions.takes_tasks(node),
    )


def lost_at(node: Node) -> datetime | None:
    return to_datetime(node.fell_silent) if node.status == "lost" else None


def _mapped(node: Node, resource: str, group: str) -> MappedNode:
    return MappedNode(
        node.id,
        node.status,
        node.overcommitted,
        node.capacity.numbers.get(resource, 0),
        to_number(resource, node.allocated.get(resource, 0)),
        to_number(resource, node.occupied.get(resource, 0)),
        node.labels.get(group),
    )


def _is(node: Node, kinds: list[ConditionKind], wanted: NodeCondition) -> bool:
    return wanted in (*kinds, node.status) or (wanted == "unhealthy" and node.is_unhealthy)


def _found(nodes: list[Node], text: str) -> list[Node]:
    def has(node: Node) -> bool:
        if "=" in text:
            return any(f"{label}={value}".lower() == text for label, value in node.labels.items())
        return any(text in word.lower() for word in (node.id, *node.labels.values()))

    return list(filter(has, nodes)) if text else nodes


def _rank(
    order: NodeOrder,
    resource: str,
    kinds: dict[str, list[ConditionKind]],
    room: Callable[[list[Node]], Room],
) -> Callable[[Node], float]:
    def trouble(node: Node) -> int:
        place = WORST_FIRST.index(kinds[node.id][0]) if kinds[node.id] else len(WORST_FIRST)
        return (resource in node.capacity.units) - 2 * place

    ranks: dict[NodeOrder, Callable[[Node], float]] = {
        "trouble": trouble,
        "free": lambda node: room([node]).free,
        "allocated": lambda node: node.allocated.get(resource, 0),
        "foreign": lambda node: node.occupied.get(resource, 0),
    }
    return ranks[order]
