"""The facts that would make the daemon's nodes and allocations agree with the cluster."""

from collections.abc import Iterator
from typing import NamedTuple

import structlog

from allotd.daemon.clients.kubernetes import mapping
from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.jobs import Jobs
from allotd.daemon.clients.kubernetes.ledger import Ledger
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.events.commands import NodeCordoned, NodeUncordoned
from allotd.events.envelope import Event
from allotd.events.errors import Invalid
from allotd.events.facts import AllocationEnded, AllocationReported, AllocationStatus, NodeRemoved
from allotd.events.kubernetes.nodes import cordon_reason
from allotd.events.kubernetes.statuses import DELETED
from allotd.events.pods import IN_KUBERNETES, PodReport, allocation_id
from allotd.projections.views.bridges import BridgedPod, node_digest, pod_digest

log = structlog.get_logger()

_TWICE = AllocationEnded("stopped", message="the pod is charged to another allocation")


class Change(NamedTuple):
    """Events that are logged together or not at all, and the pods that they are about."""

    events: list[Event]
    uids: tuple[str, ...] = ()


class Facts:
    def __init__(self, cluster: Cluster, ledger: Ledger, jobs: Jobs, name: str) -> None:
        self._cluster, self._ledger, self._jobs, self._name = cluster, ledger, jobs, name
        self.bare: set[str] = set()
        """Pods whose labels or rules the daemon refused. They must still be charged."""
        self.ended_by_hand: set[str] = set()
        """Pods whose allocation someone else ended. Its id can't be used again."""

    def of_node(self, name: str) -> list[Event]:
        node, known = self._cluster.nodes.items.get(name), self._ledger.nodes.get(name)
        if known and known.taken:
            if node:
                log.warning("the daemon has another node of this name", node=name)
            return []
        if node is None:
            return [Event(name, NodeRemoved())] if known and known.digest else []
        try:
            found = mapping.node_of(self._cluster, self._name, node)
        except Invalid as error:
            log.warning("can't read a node", node=name, cause=error.detail)
            return []
        described = found.capacity, found.labels or {}, found.taints or (), found.max_tasks or 0
        is_same = known and known.digest == node_digest(*described)
        events = [] if is_same else [Event(name, found)]
        reason, cordon = cordon_reason(node), known.cordon if known else None
        if reason != cordon and (cordon is None or cordon.startswith(IN_KUBERNETES)):
            events.append(Event(name, NodeCordoned(reason) if reason else NodeUncordoned()))
        return events

    def of_gone(self, uid: str, pod: Pod | None) -> list[Event]:
        end = (pod and pod.end) or self._cluster.ends.get(uid, DELETED)
        return [Event(each.id, end) for each in self._ledger.by_uid.get(uid, ())]

    def can_report(self, pod: Pod) -> bool:
        node = self._ledger.nodes.get(pod.node)
        return bool(node and node.digest)

    def of_bound(self, pod: Pod, job: str | None = None, task: str | None = None) -> list[Event]:
        """`job` and `task` are for a pod that the daemon has no allocation for."""
        known = self._ledger.by_uid.get(pod.uid, ())
        kept = min(known, key=lambda a: (not a.reported, a.node != pod.node), default=None)
        ends = [Event(each.id, _TWICE) for each in known if each is not kept]
        return [*self._reports(pod, kept, job, task), *ends]

    def _reports(
        self, pod: Pod, known: BridgedPod | None, job: str | None, task: str | None
    ) -> Iterator[Event]:
        resources = mapping.resources_of(self._cluster, pod)
        labels, apart = ({}, ()) if pod.uid in self.bare else mapping.looks_of(self._cluster, pod)
        self._jobs.note_rules(*apart)
        name = f"{pod.name}@{self._ledger.seq}" if pod.uid in self.ended_by_hand else pod.name
        id = known.id if known else allocation_id(pod.namespace, name, pod.uid)
        status, now = (
            known and known.reported,
            (pod.node, pod_digest(resources, labels.items(), apart)),
        )
        if known is None or known.lost or (known.node, known.digest) != now:
            report = PodReport(self._name, labels, apart)
            yield Event(
                id, AllocationReported(pod.node, resources, job, task, (), pod.static, report)
            )
            status = "running"
        if status != pod.status:
            yield Event(id, AllocationStatus(pod.status))
