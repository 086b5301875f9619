"""Compares the cluster with what the daemon knows, and says what to post, bind and evict.

Everything follows from the two states, never from the changes that led to them. So a bridge that
has just started, or has missed something, does what any other would.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import structlog

from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.facts import Change, Facts
from allotd.daemon.clients.kubernetes.jobs import Jobs
from allotd.daemon.clients.kubernetes.ledger import Ledger
from allotd.daemon.clients.kubernetes.membership import GangKey
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.queues.naming import QueueNames
from allotd.daemon.clients.kubernetes.submitting import Submitter, withdrawal
from allotd.events.commands import JobSubmitted, JobWithdrawn
from allotd.events.envelope import Event
from allotd.events.facts import AllocationEnded, AllocationReported
from allotd.projections.views.bridges import BridgeChanges, BridgedPod

log = structlog.get_logger()

K = TypeVar("K")
Targets = list[tuple[BridgedPod, Pod]]

_PER_PASS = 1000


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    binds: dict[str, Targets] = field(default_factory=dict)
    """The pods to bind and their nodes, by job."""
    evictions: dict[str, Targets] = field(default_factory=dict)
    """By the job that they make room for, or else by their own."""


class Reconciler:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster, self.ledger = cluster, Ledger()
        self.jobs = Jobs(cluster, name)
        self._facts = Facts(cluster, self.ledger, self.jobs, name)
        self.submitter = Submitter(cluster, self.ledger, self.jobs)
        self.binding: set[str] = set()
        """The jobs that are being bound."""
        self.bound: set[str] = set()
        """Pods that have been bound, though the watch has yet to show it."""
        self.failed: dict[str, str] = {}
        """The jobs that could not be bound, and why."""
        self.told: list[Event] = []
        """Facts that came of carrying out decisions."""
        self._pending: dict[str, None] = {}
        self._decided: dict[str, None] = {}
        self._trusted_from, self._has_learned = 0, False

    @property
    def has_work(self) -> bool:
        cluster = self.cluster
        changed = cluster.changed_nodes or cluster.changed_pods or cluster.changed_gangs
        has_own = self._pending or self._decided or self.told
        return bool(changed or has_own or cluster.was_interrupted)

    def follow(self, changes: BridgeChanges) -> None:
        cluster, (nodes, uids) = self.cluster, self.ledger.apply(changes)
        cluster.changed_nodes |= dict.fromkeys(nodes)
        cluster.revisit(uids)
        for node in changes.nodes:
            cluster.revisit(u for u in cluster.on_node.get(node.id, ()) if self._is_uncharged(u))
        if changes.reset:
            self.start_over()
        if changes.queues is not None:
            self.jobs.queues = QueueNames(dict.fromkeys(changes.queues) | changes.namespaces)
            self.submitter.refused.clear()
            cluster.revisit_pending()

    def start_over(self) -> None:
        """For when it is not known what the daemon has been told."""
        cluster = self.cluster
        cluster.changed_nodes |= dict.fromkeys([*cluster.nodes.items, *self.ledger.nodes])
        cluster.revisit([*cluster.pods.items, *self.ledger.by_uid, *self.ledger.job_of])
        cluster.was_interrupted = True

    def plan(self) -> Plan:
        """Nodes come first, then what takes room on them, and only then what wants room."""
        cluster, plan = self.cluster, Plan()
        plan.changes, self.told = [Change([event]) for event in self.told], []
        of_nodes = map(self._facts.of_node, _take(cluster.changed_nodes))
        plan.changes += (Change(events) for events in of_nodes if events)
        if not (plan.changes or cluster.changed_nodes):
            for uid in _take(cluster.changed_pods):
                self._pod(uid, plan)
        if cluster.was_interrupted:
            events = (event for change in plan.changes for event in change.events)
            self._has_learned |= any(map(_may_take_room, events))
            if plan.changes or cluster.changed_nodes or cluster.changed_pods:
                return _without_needless_withdrawals(plan)
            self._trusted_from = self.ledger.seq if self._has_learned else self._trusted_from
            cluster.was_interrupted = self._has_learned = False
        for job in _take(self._decided):
            self._carry_out(job, plan)
        self._submit(plan)
        return _without_needless_withdrawals(plan)

    def refused(self, change: Change, cause: str) -> None:
        first = change.events[0]
        if isinstance(first.data, JobSubmitted) and first.data.pods:
            why = first.data.pods.version, f"The daemon refuses it: {cause}"
            self.submitter.refused |= dict.fromkeys(change.uids, why)
            self.cluster.revisit(change.uids)
            return
        log.warning(
            "the daemon refused an event", type=first.type, subject=first.subject, cause=cause
        )
        if isinstance(first.data, AllocationReported) and self._facts.bare.isdisjoint(change.uids):
            self._facts.bare.update(change.uids)
            self.cluster.revisit(change.uids)

    def had_no_effect(self, change: Change) -> None:
        if self._facts.ended_by_hand.isdisjoint(change.uids):
            self._facts.ended_by_hand.update(change.uids)
            self.cluster.revisit(change.uids)

    def _is_uncharged(self, uid: str) -> bool:
        return all(each.lost for each in self.ledger.by_uid.get(uid, ()))

    def _pod(self, uid: str, plan: Plan) -> None:
        pod, job = self.cluster.pods.items.get(uid), self.ledger.job_of.get(uid)
        allocations = self.ledger.by_uid.get(uid, ())
        self._decided |= {a.job: None for a in allocations if a.job and (a.placed or a.stop)}
        if pod and pod.gang:
            self.cluster.changed_gangs[pod.gang] = None
        if pod and pod.is_pending and not allocations:
            self._pending[uid] = None
            return
        self.submitter.notes.pop(uid, None)
        events: list[Event] = []
        if pod is None or pod.end:
            events = self._facts.of_gone(uid, pod)
            self._forget(uid)
        elif pod.node and self._facts.can_report(pod):
            self.bound.discard(uid)
            events = self._report(pod)
        plan.changes += [Change(events, (uid,))] if events else []
        if job:
            plan.changes.append(withdrawal(job.id, "a pod of it no longer waits"))

    def _report(self, pod: Pod) -> list[Event]:
        if not pod.ours or pod.uid in self.ledger.by_uid:
            return self._facts.of_bound(pod)
        if job := self.ledger.job_of.get(pod.uid):
            return self._facts.of_bound(pod, job.id, dict(job.pods)[pod.uid])
        if submission := self.submitter.for_bound(pod):
            return [submission, *self._facts.of_bound(pod, submission.subject)]
        return self._facts.of_bound(pod)

    def _forget(self, uid: str) -> None:
        for uids in (self.bound, self._facts.bare, self._facts.ended_by_hand):
            uids.discard(uid)
        self.cluster.ends.pop(uid, None)
        self.submitter.refused.pop(uid, None)
        self.jobs.crowding.pop(uid, None)

    def _submit(self, plan: Plan) -> None:
        cluster = self.cluster
        gangs: dict[GangKey, list[Pod]] = {gang: [] for gang in _take(cluster.changed_gangs)}
        for uid in _take(self._pending):
            pod = cluster.pods.items.get(uid)
            if pod is None or not pod.is_pending or uid in self.ledger.by_uid:
                continue
            if pod.gang:
                gangs.setdefault(pod.gang, []).append(pod)
            else:
                plan.changes += self.submitter.for_pod(pod)
        for gang, changed in gangs.items():
            plan.changes += self.submitter.for_gang(gang, changed)

    def _carry_out(self, job: str, plan: Plan) -> None:
        if job in self.binding:
            return
        pods, failure = self.cluster.pods.items, self.failed.pop(job, None)
        found = [(each, pods.get(each.uid)) for each in self.ledger.of_job(job)]
        here = [(each, pod) for each, pod in found if pod and not pod.end]
        unbound = [(each, pod) for each, pod in here if not (pod.node or pod.uid in self.bound)]
        for each, pod in here:
            if each.stop and pod.node and pod.status != "stopping":
                plan.evictions.setdefault(each.evicted_for or job, []).append((each, pod))
        if ended := next((pod for each, pod in here if each.ends_gang), None):
            plan.changes += self._rest_of_gang(ended, job)
        if not unbound:
            return
        is_missing_one = any(each.placed and pod is None for each, pod in found)
        if cause := failure or self._objection(unbound, is_missing_one):
            ends = [
                Event(each.id, AllocationEnded("stopped", message=cause)) for each, _ in unbound
            ]
            plan.changes.append(Change([*withdrawal(job, cause).events, *ends]))
        else:
            plan.binds[job] = unbound

    def _rest_of_gang(self, pod: Pod, ended: str) -> list[Change]:
        """The other jobs of a gang end with one that it can't do without."""
        members = self.cluster.members(pod.gang) if pod.gang else []
        own = {each.gang for each in self.ledger.by_uid[pod.uid]}
        found = (each for member in members for each in self.ledger.by_uid.get(member.uid, ()))
        jobs = {each.job: None for each in found if each.job and each.gang in own and not each.stop}
        return [withdrawal(job, f"its gang can't do without {ended}") for job in jobs]

    def _objection(self, unbound: Targets, is_missing_one: bool) -> str | None:
        for each, pod in unbound:
            if is_missing_one or each.broken or not pod.is_pending:
                return "a pod of it went away before all were bound"
            if each.stop:
                return "it was stopped before it was bound"
            if each.lost or each.node not in self.cluster.nodes.items:
                return f"its node {each.node} went away before it was bound"
        # A gang that is partly bound is finished instead, since its pods can't be unbound.
        first = unbound[0][0]
        if first.placed <= self._trusted_from and len(unbound) == first.together:
            return "it was placed while the daemon's view of the cluster was out of date"
        return None


def _take(changed: dict[K, None]) -> list[K]:
    taken = list(islice(changed, _PER_PASS))
    for key in taken:
        del changed[key]
    return taken


def _may_take_room(event: Event) -> bool:
    return event.data.ABOUT == "node" or isinstance(event.data, AllocationReported)


def _without_needless_withdrawals(plan: Plan) -> Plan:
    """A job is withdrawn once. One that gets a late report is not, or that pod would be evicted."""
    reports: Iterable[object] = (event.data for change in plan.changes for event in change.events)
    settled = {each.job for each in reports if isinstance(each, AllocationReported)}
    kept = []
    for change in plan.changes:
        first = change.events[0]
        if isinstance(first.data, JobWithdrawn) and len(change.events) == 1:
            if first.subject in settled:
                continue
            settled.add(first.subject)
        kept.append(change)
    plan.changes = kept
    return plan
