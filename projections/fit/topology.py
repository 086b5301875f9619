"""Where a gang is tried, under the config's `topology`: the narrowest domains come first."""

from collections.abc import Iterator

import numpy as np

from allotd.projections.constraints.labels import Ints, LabelIndex, NodeMask
from allotd.projections.fit.requests import PlacementRequest

# A gang of mixed tasks can miss a domain that seems to have room, but it does not try them all.
_TRIES_PER_LEVEL = 4


def closest_first(request: PlacementRequest, within: NodeMask | None) -> Iterator[NodeMask]:
    """Sets of nodes that may hold it. After each domain comes, first, the fewest of its parts."""
    table, levels = request.table, request.table.state.config.topology
    everywhere = table.exists if within is None else within
    rooms = [
        (part, table.room_for(part.task_class) * request.open_to(part, everywhere))
        for part in request.parts
    ]
    # The gang needs room for every group, so the scarcest one measures a node.
    scarcest, room = min(rooms, key=lambda pair: pair[1].sum() / max(pair[0].required, 1e-9))
    if not scarcest.required:
        room = sum((room for _, room in rooms), np.zeros(len(table), np.int64))
    wanted = scarcest.required or request.size
    if all(part.task_class is scarcest.task_class for part in request.parts):
        wanted = request.size
    for depth in range(len(levels), 0, -1):
        domains = table.labels.nested_domains(levels[:depth])
        usable = sum(np.minimum(domains.sums(r), p.required + p.spare) for p, r in rooms)
        total = domains.sums(room)
        enough = (total >= wanted) & (usable >= request.size)
        for part, own in rooms:
            enough &= domains.sums(own) >= part.required
        holding = np.flatnonzero(enough)
        for number in holding[np.argsort(total[holding], kind="stable")][:_TRIES_PER_LEVEL]:
            inside = everywhere & (domains.numbers == number)
            if depth < len(levels):
                yield _fewest(table.labels, levels, room, wanted, inside)
            yield inside
    yield _fewest(table.labels, levels, room, wanted, everywhere)


def _fewest(
    labels: LabelIndex, levels: tuple[str, ...], room: Ints, wanted: int, nodes: NodeMask
) -> NodeMask:
    """At each level, the roomiest domains, and for what is left the tightest that holds it."""
    for depth in range(1, len(levels) + 1):
        domains = labels.nested_domains(levels[:depth])
        total = domains.sums(room * nodes)
        order = np.argsort(-total, kind="stable")
        full = int(np.searchsorted(np.cumsum(total[order]), wanted))
        if full < len(order):
            rest = order[full:]
            last = rest[total[rest] >= wanted - total[order[:full]].sum()][-1]
            nodes = nodes & np.isin(domains.numbers, [*order[:full], last])
    return nodes
