"""The cluster as the daemon knows it."""

import sys

from msgspec.structs import replace

from allotd.projections.views.bridges import BridgeChanges, BridgedNode, BridgedPod, WaitingPods


class Ledger:
    def __init__(self) -> None:
        self.cursor, self.seq = "", 0
        self._clear()

    def _clear(self) -> None:
        self.nodes: dict[str, BridgedNode] = {}
        self.jobs: dict[str, WaitingPods] = {}
        self.job_of: dict[str, WaitingPods] = {}
        """The job of each waiting pod, by the pod's uid."""
        self.allocations: dict[str, BridgedPod] = {}
        self.by_uid: dict[str, tuple[BridgedPod, ...]] = {}
        self.by_job: dict[str, set[str]] = {}
        """Only the allocations that have yet to be bound, or must stop."""

    def of_job(self, job: str) -> list[BridgedPod]:
        return [self.allocations[id] for id in sorted(self.by_job.get(job, ()))]

    def apply(self, changes: BridgeChanges) -> tuple[list[str], list[str]]:
        """Returns the names of the nodes, and the uids of the pods, that it bears on."""
        if changes.reset:
            self._clear()
        self.cursor, self.seq, uids = changes.cursor, changes.seq, list[str]()
        self.nodes |= {node.id: node for node in changes.nodes}
        for name in changes.gone_nodes:
            self.nodes.pop(name, None)
        for id in (*changes.gone_jobs, *(job.id for job in changes.jobs)):
            for uid, _ in former.pods if (former := self.jobs.pop(id, None)) else ():
                uids.append(uid)
                if self.job_of.get(uid) is former:
                    del self.job_of[uid]
        for job in changes.jobs:
            self.jobs[job.id] = job
            self.job_of |= {uid: job for uid, _ in job.pods}
            uids += (uid for uid, _ in job.pods)
        for id in (*changes.gone_pods, *(pod.id for pod in changes.pods)):
            if gone := self.allocations.pop(id, None):
                uids.append(gone.uid)
                self._unlist(gone)
        for pod in changes.pods:
            reported, gang = (each and sys.intern(each) for each in (pod.reported, pod.gang))
            self._list(replace(pod, node=sys.intern(pod.node), reported=reported, gang=gang))
            uids.append(pod.uid)
        return [*(node.id for node in changes.nodes), *changes.gone_nodes], uids

    def _list(self, pod: BridgedPod) -> None:
        self.allocations[pod.id] = pod
        self.by_uid[pod.uid] = (*self.by_uid.get(pod.uid, ()), pod)
        if pod.job and (pod.placed or pod.stop):
            self.by_job.setdefault(pod.job, set()).add(pod.id)

    def _unlist(self, pod: BridgedPod) -> None:
        if others := tuple(each for each in self.by_uid.pop(pod.uid) if each is not pod):
            self.by_uid[pod.uid] = others
        if (ids := self.by_job.get(pod.job or "")) is not None:
            ids.discard(pod.id)
            if not ids:
                del self.by_job[pod.job or ""]
