"""Where a gang is tried, under the config's `topology`: the narrowest domains come first."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.projections.constraints.labels import Domains, Ints, NodeMask
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.task_classes import TaskClass

# A gang of mixed tasks can miss a domain that seems to have room, but it does not try them all.
_TRIES_PER_LEVEL = 4


def closest_first(request: PlacementRequest, within: NodeMask | None) -> Iterator[NodeMask]:
    """Sets of nodes that may hold it. After each domain comes, first, the fewest of its parts."""
    topology = Topology(request, within, request.table.room_for)
    for depth in range(topology.depth, 0, -1):
        for number, _ in islice(topology.holding(depth), _TRIES_PER_LEVEL):
            yield from topology.narrowest_first(depth, number)
    yield topology.fewest(topology.everywhere)


class Topology:
    """The domains as one request sees them. Depth 1 is the widest level.

    `room_for` gives how many tasks of a class each node could take, now or after evictions.
    """

    def __init__(
        self,
        request: PlacementRequest,
        within: NodeMask | None,
        room_for: Callable[[TaskClass], Ints],
    ) -> None:
        table, job, parts = request.table, request.job, request.parts
        self._request, self._levels = request, table.state.config.topology
        self.depth = len(self._levels)
        self.everywhere = table.exists if within is None else within
        self._rooms = [
            (part, room_for(part.task_class) * request.open_to(part, self.everywhere))
            for part in parts
        ]
        # The gang needs room for every group, so the scarcest one measures a node.
        scarcest, self._room = min(
            self._rooms, key=lambda pair: pair[1].sum() / max(pair[0].required, 1e-9)
        )
        if not scarcest.required:
            self._room = sum((room for _, room in self._rooms), np.zeros(len(table), np.int64))
        self._wanted = scarcest.required or request.size
        if all(part.task_class is scarcest.task_class for part in parts):
            self._wanted = request.size
        waiting = job.waiting if request.group is None else job.groups[request.group].waiting
        self._whole = max(int(min(waiting, job.may_add)), request.size)
        """With the tasks beyond its minimum, which follow one by one."""

    def holding(
        self, depth: int, vacant: Ints | None = None, tiers: NDArray[np.float64] | None = None
    ) -> Iterator[tuple[int, Hashable]]:
        """The domains that may hold the request, best first, each with how close it keeps the gang.

        The closest hold the rest of the gang too, or lie in a wider domain that does. Of equals,
        the tightest is best. For evictions, the lowest of the nodes' `tiers` comes before that,
        and then the most room that is `vacant` already.
        """
        domains = self._domains(depth)
        total, usable = domains.sums(self._room), self._usable(domains)
        enough = (total >= self._wanted) & (usable >= self._request.size)
        for part, room in self._rooms:
            enough &= domains.sums(room) >= part.required
        if self._peers.any():
            enough &= domains.sums(self._peers) > 0
        keys = [usable < self._whole]
        for wider in map(self._domains, range(depth - 1, 0, -1)):
            holds_all = np.append(self._usable(wider) >= self._whole, False)
            keys.append(domains.sums(holds_all[wider.numbers]) == 0)
        keys.append(-usable)
        costs = []
        if vacant is not None and tiers is not None:
            lowest = np.full(domains.total + 1, np.inf)
            np.minimum.at(lowest, domains.numbers, np.where(self._room > 0, tiers, np.inf))
            free = domains.sums(vacant * (self._room > 0))
            costs = [free < self._wanted, lowest[:-1], -free]
        order = np.lexsort([*keys, *costs, total][::-1])
        for number in order[enough[order]].tolist():
            yield number, tuple(key[number] for key in keys)

    def narrowest_first(self, depth: int, number: int) -> Iterator[NodeMask]:
        """The nodes of a domain's fewest parts, and then all of its nodes."""
        inside = self.everywhere & (self._domains(depth).numbers == number)
        if depth < self.depth:
            yield self.fewest(inside)
        yield inside

    def fewest(self, nodes: NodeMask) -> NodeMask:
        """At each level, the roomiest domains, and for what is left the tightest that holds it."""
        more = self._whole - self._request.size
        wanted = min(self._wanted + more, max(int((self._room * nodes).sum()), self._wanted))
        for domains in map(self._domains, range(1, self.depth + 1)):
            total = domains.sums(self._room * nodes)
            order = np.argsort(-total, kind="stable")
            full = int(np.searchsorted(np.cumsum(total[order]), wanted))
            if full < len(order):
                rest = order[full:]
                last = rest[total[rest] >= wanted - total[order[:full]].sum()][-1]
                nodes = nodes & np.isin(domains.numbers, [*order[:full], last])
        return nodes

    @cached_property
    def _peers(self) -> NodeMask:
        """The nodes of the gang that a further task joins."""
        request = self._request
        return request.peers.by_node(None) > 0 if request.group else np.zeros(0, np.bool_)

    def _domains(self, depth: int) -> Domains:
        return self._request.table.labels.nested_domains(self._levels[:depth])

    def _usable(self, domains: Domains) -> NDArray[Any]:
        """How many of the gang's waiting tasks each domain could take."""
        if self._request.group:
            return np.asarray(np.minimum(domains.sums(self._room), self._whole))
        by_class: dict[TaskClass, NDArray[Any]] = {}
        most: dict[TaskClass, NDArray[Any]] = {}
        for part, room in self._rooms:
            fit, task_class = domains.sums(room), part.task_class
            own = np.minimum(fit, part.required + part.spare)
            by_class[task_class] = by_class.get(task_class, 0) + own
            # Groups of one class share their room, unless each has a bound on a node of its own.
            most[task_class] = by_class[task_class] if task_class.max_per_node else fit
        usable = sum(np.minimum(tasks, most[task_class]) for task_class, tasks in by_class.items())
        return np.asarray(np.minimum(usable, self._whole))
