"""A stop is only asked for. The task may have ended by itself, and word of it be under way."""

import math

from allotd.projections.editions import Since
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import State


def awaits_end(state: State, allocation: Allocation) -> bool:
    """Whether its node has a heartbeat, so that its end is sure to be heard or the node be lost."""
    node = state.nodes.get(allocation.node or "")
    if state.edition < Since.TRUE_OUTCOMES or node is None or node.heartbeat == math.inf:
        return False
    # Kubernetes may refuse to stop a pod, and calls one that obeys with 0 `Succeeded`.
    return node.cluster is None
