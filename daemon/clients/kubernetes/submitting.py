"""Keeps one waiting job for each pending pod or gang, and says why any other pod has none."""

from collections.abc import Iterator

from allotd.daemon.clients.kubernetes import mapping
from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.facts import Change
from allotd.daemon.clients.kubernetes.jobs import Jobs, Lack
from allotd.daemon.clients.kubernetes.ledger import Ledger
from allotd.daemon.clients.kubernetes.pods import GangKey, Pod
from allotd.events.commands import JobSubmitted, JobWithdrawn, Task
from allotd.events.envelope import Event
from allotd.events.kubernetes.selectors import CannotPlace


class Submitter:
    def __init__(self, cluster: Cluster, ledger: Ledger, jobs: Jobs) -> None:
        self._cluster, self._ledger, self._jobs = cluster, ledger, jobs
        self.notes: dict[str, tuple[str, str]] = {}
        """The reason and the message for each pending pod that has no job."""
        self.refused: dict[str, tuple[str, str]] = {}
        """By uid: the version of a job that the daemon refused, and why."""
        self.resting: dict[str, str] = {}
        """Pods that could not be bound, and are not tried again yet; and why."""
        self._formed: dict[GangKey, Lack] = {}
        """The gangs that have their minimum."""

    def for_pod(self, pod: Pod, queue: str | None = None) -> Iterator[Change]:
        try:
            self._check_rest(pod)
            return self._want(self._jobs.of_pod(pod, queue), [pod])
        except CannotPlace as problem:
            return self._hold([pod], problem)

    def for_gang(self, gang: GangKey, changed: list[Pod]) -> Iterator[Change]:
        """`changed` are those of its pending pods that have."""
        by_uid, formed = self._ledger.by_uid, self._formed.pop(gang, None)
        members = [self._cluster.pods.items[uid] for uid in self._cluster.in_gang.get(gang, ())]
        pending = [pod for pod in members if pod.is_pending and pod.uid not in by_uid]
        if not pending:
            return
        try:
            lack = self._jobs.lack(gang, pending, self._present(members, pending))
            if lack.pods <= 1 and not lack.by_role:
                self._formed[gang] = lack = lack._replace(pods=0)
                for pod in changed if lack == formed else pending:
                    yield from self.for_pod(pod, lack.queue)
            elif not any(pod.is_pending and pod.uid in by_uid for pod in members):
                yield from self._together(gang, pending, lack)
        except CannotPlace as problem:
            yield from self._hold(pending, problem)

    def for_bound(self, pod: Pod) -> Event | None:
        """A job for a pod of ours that was bound without one, unless the daemon has refused it."""
        if pod.uid in self.refused:
            return None
        try:
            task = Task(mapping.resources_of(self._cluster, pod))
            return self._submission(self._jobs.of_bound(pod, task))
        except CannotPlace:
            return None

    def _present(self, members: list[Pod], pending: list[Pod]) -> list[Pod]:
        """Pods that succeeded count, but not those of an earlier Job that used the same name."""
        controllers = {pod.controller for pod in pending} - {None}

        def counts(pod: Pod) -> bool:
            if pod.end:
                return pod.end.outcome == "succeeded" and pod.controller in controllers
            must_stop = any(each.stop for each in self._ledger.by_uid.get(pod.uid, ()))
            return bool(pod.node) and pod.status != "stopping" and not must_stop

        return [*filter(counts, members)]

    def _together(self, gang: GangKey, pending: list[Pod], lack: Lack) -> Iterator[Change]:
        if len(pending) < lack.pods:
            problem = f"Its gang needs {lack.pods} pods at once, and has {len(pending)} so far"
            raise CannotPlace("WaitingForGang", problem)
        tasks = []
        for pod in pending:
            try:
                self._check_rest(pod)
                tasks.append((pod, self._jobs.task(pod)))
            except CannotPlace as problem:
                yield from self._hold([pod], problem)
        able = [pod for pod, _ in tasks]
        try:
            spec = self._jobs.of_gang(gang, tasks, lack)
        except CannotPlace as problem:
            yield from self._hold(able, problem)
            return
        chosen = set(_uids(spec))
        later = CannotPlace("WaitingForGang", "It follows once its gang has its minimum")
        yield from self._hold([pod for pod in able if pod.uid not in chosen], later)
        yield from self._want(spec, [pod for pod in able if pod.uid in chosen])

    def _check_rest(self, pod: Pod) -> None:
        if pod.uid in self.resting:
            raise CannotPlace("BindRefused", self.resting[pod.uid])

    def _want(self, spec: JobSubmitted, pods: list[Pod]) -> Iterator[Change]:
        """One that is out of date is withdrawn first, so that no pod is ever in two jobs."""
        version = spec.pods.version if spec.pods else ""
        if (refused := self.refused.get(pods[0].uid)) and refused[0] == version:
            yield from self._hold(pods, CannotPlace("Refused", refused[1]))
            return
        for pod in pods:
            self.notes.pop(pod.uid, None)
        jobs = {job.id: job for pod in pods if (job := self._ledger.job_of.get(pod.uid))}
        for id in (id for id, job in jobs.items() if job.version != version):
            yield withdrawal(id, "its pods have changed")
        if not jobs:
            yield Change([self._submission(spec)], tuple(pod.uid for pod in pods))

    def _hold(self, pods: list[Pod], problem: CannotPlace) -> Iterator[Change]:
        self.notes |= dict.fromkeys((pod.uid for pod in pods), (problem.reason, f"{problem}."))
        for id in {job.id: None for pod in pods if (job := self._ledger.job_of.get(pod.uid))}:
            yield withdrawal(id, str(problem))

    def _submission(self, spec: JobSubmitted) -> Event:
        # A job's id is never used again, though a pod's name is.
        return Event(f"{spec.name}:{self._ledger.seq}", spec)


def withdrawal(job: str, message: str) -> Change:
    return Change([Event(job, JobWithdrawn(message))])


def _uids(spec: JobSubmitted) -> Iterator[str]:
    return (uid for uids in (spec.pods.uids if spec.pods else ()) for uid in uids)
