"""Which nodes and allocations belong to a bridge."""

from allotd.events.pods import KUBERNETES_TAINT, POD_PREFIX
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import State
from allotd.projections.state.nodes import Node


def may_adopt(node: Node) -> bool:
    """Whether a bridge may register it: it is gone, or was only imported from Kubernetes."""
    return not node.exists or (node.cluster is None and KUBERNETES_TAINT in node.taints)


def cluster_of(state: State, allocation: Allocation) -> str | None:
    if job := state.jobs.get(allocation.job or ""):
        return job.cluster
    node = state.nodes.get(allocation.node or "")
    return node.cluster if node and allocation.id.startswith(POD_PREFIX) else None
