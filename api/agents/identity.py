"""Allows one agent for each node. A second one would end the node's tasks and start them again."""

import asyncio
import math
from collections import OrderedDict

from allotd.events.errors import Conflict
from allotd.events.facts import AGENT_ID_LABEL
from allotd.events.times import describe_duration
from allotd.projections.state.cluster import State


class AgentIdentities:
    def __init__(self, state: State) -> None:
        self._state = state
        self._polled: OrderedDict[str, tuple[str, float]] = OrderedDict()
        """Who last polled for each node, and when. An agent polls before it registers."""

    def admit(self, node: str, agent: str | None) -> None:
        """Refuse a poll while another agent of the node is alive."""
        now, timeout = asyncio.get_running_loop().time(), self._state.config.node_timeout
        while self._polled and next(iter(self._polled.values()))[1] <= now - timeout:
            self._polled.popitem(last=False)
        if self._has_another(node, agent):
            raise Conflict(
                f"another agent, with other --data, runs the node {node}{self._whereabouts(node)}. "
                f"Give this one another --node, or stop that one and wait "
                f"{describe_duration(timeout)}"
            )
        if agent:
            self._polled[node] = agent, now
            self._polled.move_to_end(node)

    def _has_another(self, id: str, agent: str | None) -> bool:
        if id in self._polled:
            return self._polled[id][0] != agent
        # The agent's id is also in the log, so that a second agent can't take over when the daemon
        # restarts.
        node = self._state.nodes.get(id)
        if node is None or node.status in ("lost", "removed") or node.heartbeat == math.inf:
            return False
        labels = node.registration.data.labels or {}
        return labels.get(AGENT_ID_LABEL, agent) != agent

    def _whereabouts(self, id: str) -> str:
        node = self._state.nodes.get(id)
        return f" at {node.address}" if node and node.address else ""
