"""When each node was last heard from. Heartbeats are not logged; only what follows from them is."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from allotd.events.decisions import NodeLost, NodeReturned
from allotd.events.envelope import Event
from allotd.events.facts import AllocationReported, NodeRegistered, NodeUpdated
from allotd.events.record import Record
from allotd.projections.state.cluster import State


class Heartbeats:
    """Every timer starts at `now`: a node is never blamed for time the daemon was away."""

    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self._heard = OrderedDict.fromkeys(filter(self._expected, state.nodes), now)
        self._returned: dict[str, None] = {}

    def hear(self, id: str, now: float) -> None:
        node = self._state.nodes.get(id)
        if node and node.status == "lost":
            self._returned[id] = None
        if node and node.heartbeat < math.inf:
            self._heard[id] = now
            self._heard.move_to_end(id)

    def observe(self, records: Iterable[Record[Any]], now: float) -> None:
        """A fresh fact from whoever registered a node is a sign of life."""
        state = self._state
        for record in records:
            if isinstance(record.data, AllocationReported):
                node = state.nodes.get(record.data.node)
            elif isinstance(record.data, NodeRegistered | NodeUpdated):
                node = state.nodes.get(record.subject)
            else:
                continue
            if node is None or (node.heartbeat == math.inf and not node.silent):
                continue
            fresh = now - record.time < state.config.node_timeout
            untimed = node.id not in self._heard and not node.silent
            if untimed or (fresh and record.principal == node.registration.principal):
                self.hear(node.id, now)

    @property
    def due_at(self) -> float:
        if self._returned:
            return -math.inf
        return next(iter(self._heard.values()), math.inf) + self._state.config.node_timeout

    def decide(self, now: float) -> list[Event]:
        nodes = self._state.nodes
        back = [id for id in self._returned if (n := nodes.get(id)) and n.status == "lost"]
        decisions = [Event(id, NodeReturned()) for id in back]
        self._returned.clear()
        while self.due_at <= now:
            id, _ = self._heard.popitem(last=False)
            if self._expected(id):
                decisions.append(Event(id, NodeLost()))
        return decisions

    def _expected(self, id: str) -> bool:
        node = self._state.nodes.get(id)
        return (
            node is not None
            and node.heartbeat < math.inf
            and node.status not in ("lost", "removed")
        )
