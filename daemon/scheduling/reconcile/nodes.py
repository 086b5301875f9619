"""Cordons a node where tasks fail to start, and empties one whose drain is past its deadline."""

from allotd.daemon.scheduling.cache.timers import Timers
from allotd.daemon.scheduling.cycle import Cycle
from allotd.events import limits
from allotd.events.commands import NodeCordoned
from allotd.events.decisions import AllocationDismissed
from allotd.projections.state.cluster import Changes
from allotd.projections.state.nodes import Node


class NodeReconciler:
    def __init__(self) -> None:
        self._drains = Timers()

    def run(self, cycle: Cycle, changes: Changes) -> None:
        for id in changes.nodes | dict.fromkeys(self._drains.expired(cycle.now)):
            if node := cycle.state.nodes.get(id):
                self._reconcile(cycle, node)
        cycle.wake(self._drains.next_at)

    def _reconcile(self, cycle: Cycle, node: Node) -> None:
        if node.status == "ready" and (node.problem or node.failed_starts >= limits.FAILED_STARTS):
            reason = node.problem or f"{node.failed_starts} tasks in a row failed to start here"
            cycle.decide(node.id, NodeCordoned(reason), halt=True)
        if node.drain_deadline > cycle.now or cycle.is_full:
            self._drains.set(node.id, node.drain_deadline)
            return
        for allocation in node.allocations.values():
            is_task = allocation.job in cycle.state.jobs and allocation.job not in cycle.stopping
            if is_task and allocation.live and allocation.status != "stopping":
                cycle.decide(allocation.id, AllocationDismissed("drain"), halt=True)
