"""The sets of nodes in which victims are looked for, best first."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from allotd.daemon.scheduling.cache.columns import Floats
from allotd.projections.constraints.labels import Ints, NodeMask
from allotd.projections.fit.node_table import LARGEST, WHOLE, NodeTable
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.task_classes import TaskClass
from allotd.projections.fit.topology import Topology

# Of a job's domains `within`, only the roomiest are searched by the topology.
_DOMAINS_KEPT_CLOSE = 4


class Area(NamedTuple):
    key: Hashable
    rank: Hashable
    """The costs of plans are compared only within the first rank that has one."""
    nodes: NodeMask | None


def anywhere(request: PlacementRequest, domains: list[int]) -> Iterator[Area]:
    """Each of the domains that the job may stay `within`."""
    return (Area(domain, None, request.nodes_of(domain)) for domain in domains)


def close_areas(
    request: PlacementRequest, domains: list[int], free: Floats, takeable: Floats, tiers: Floats
) -> Iterator[Area]:
    """The narrowest domains of the topology that evictions could clear, the cheapest first."""
    table = request.table
    room_for = partial(_room_in, table, free + takeable)
    vacant = _room_in(table, free, request.hardest_first[0].task_class)
    topologies = {
        domain: Topology(request, request.nodes_of(domain), room_for)
        for domain in domains[:_DOMAINS_KEPT_CLOSE]
    }
    for depth in range(len(table.state.config.topology), 0, -1):
        for domain, topology in topologies.items():
            for number, closeness in topology.holding(depth, vacant, tiers):
                for width, nodes in enumerate(topology.narrowest_first(depth, number)):
                    yield Area((domain, depth, number, width), (depth, closeness, width), nodes)
    for domain, topology in topologies.items():
        yield Area((domain,), 0, topology.fewest(topology.everywhere))


def _room_in(table: NodeTable, amounts: Floats, task_class: TaskClass) -> Ints:
    """An upper bound on how many tasks each node takes, as it ignores how GPUs are shared."""
    need = [each for each in table.need(task_class.resources) if each[0] not in (WHOLE, LARGEST)]
    room = np.min([amounts[column] // units for column, units in need], axis=0)
    return np.asarray(room.clip(0, task_class.max_per_node), np.int64)
