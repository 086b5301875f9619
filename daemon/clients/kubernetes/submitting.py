"""Keeps one waiting job for each pending pod or gang, and says why any other pod has none."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from allotd.daemon.clients.kubernetes import forming, mapping
from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.facts import Change
from allotd.daemon.clients.kubernetes.forming import Gang, Lack
from allotd.daemon.clients.kubernetes.jobs import Jobs
from allotd.daemon.clients.kubernetes.ledger import Ledger
from allotd.daemon.clients.kubernetes.membership import GangKey
from allotd.daemon.clients.kubernetes.pods import Pod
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
        self._formed: dict[GangKey, dict[str, Gang]] = {}
        """The runs of each gang that have their minimum. A Job is here only if it is a gang."""
        self._ids: tuple[int, Counter[str]] = 0, Counter()

    def for_pod(self, pod: Pod, gang: Gang | None = None) -> Iterator[Change]:
        try:
            self._check_rest(pod)
            return self._want(self._jobs.of_pod(pod, gang), [pod])
        except CannotPlace as problem:
            return self._hold([pod], problem)

    def for_gang(self, key: GangKey, changed: list[Pod]) -> Iterator[Change]:
        """`changed` are those of its pending pods that have."""
        formed = self._formed.pop(key, None)
        if key.kind == "job" and formed is None and not any(map(self._asks_for_a_gang, changed)):
            yield from (change for pod in changed for change in self.for_pod(pod))
            return
        if not (pending := self._unplaced(members := self._cluster.members(key))):
            return
        self._formed[key] = {}
        try:
            runs = [*forming.runs_of(self._cluster, key, members)]
        except CannotPlace as problem:
            yield from self._hold(pending, problem)
            return
        for run, pods in runs:
            if self._unplaced(pods):
                yield from self._for_run(key, run, pods, changed, (formed or {}).get(run))

    def _for_run(
        self, key: GangKey, run: str, members: list[Pod], changed: list[Pod], formed: Gang | None
    ) -> Iterator[Change]:
        pending = self._unplaced(members)
        try:
            gang = forming.form(self._cluster, key, run, members)
            lack = forming.lack_of(gang, self._present(gang, members, pending))
            if lack.pods <= 1 and not lack.by_role:
                self._formed[key][run], news = gang, {pod.uid for pod in changed}
                for pod in (each for each in pending if each.uid in news or gang != formed):
                    yield from self.for_pod(pod, gang)
            elif not any(pod.is_pending and pod.uid in self._ledger.by_uid for pod in members):
                yield from self._together(gang, pending, lack)
        except CannotPlace as problem:
            yield from self._hold(pending, problem)

    def _unplaced(self, pods: list[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.is_pending and pod.uid not in self._ledger.by_uid]

    def _asks_for_a_gang(self, pod: Pod) -> bool:
        with suppress(CannotPlace):
            asks = self._jobs.asks(pod, None)
            return bool(asks.minimum or asks.within)
        return False

    def for_bound(self, pod: Pod) -> Event | None:
        """A job for a pod of ours that was bound without one, unless the daemon has refused it."""
        if pod.uid in self.refused:
            return None
        try:
            task = Task(mapping.resources_of(self._cluster, pod))
            return self._submission(self._jobs.of_bound(pod, task))
        except CannotPlace:
            return None

    def _present(self, gang: Gang, members: list[Pod], pending: list[Pod]) -> list[Pod]:
        """Pods that succeeded count, but not those of an earlier Job that used the same name."""
        controllers = {pod.controller for pod in pending} - {None}
        is_by_name = gang.key.kind in ("named", "job")

        def counts(pod: Pod) -> bool:
            if pod.end:
                is_of_it = pod.controller in controllers or not is_by_name
                return pod.end.outcome == "succeeded" and is_of_it
            must_stop = any(each.stop for each in self._ledger.by_uid.get(pod.uid, ()))
            return bool(pod.node) and pod.status != "stopping" and not must_stop

        return [*filter(counts, members)]

    def _together(self, gang: Gang, pending: list[Pod], lack: Lack) -> Iterator[Change]:
        if len(pending) < lack.pods:
            problem = f"Its gang needs {lack.pods} pods at once, and has {len(pending)} so far"
            raise CannotPlace("WaitingForGang", problem)
        tasks = []
        for pod in pending:
            try:
                self._check_rest(pod)
                tasks.append((pod, self._jobs.task(pod, gang)))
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
        if self._ids[0] != (seq := self._ledger.seq):
            self._ids = seq, Counter()
        used, id = self._ids[1], f"{spec.name}:{seq}"
        used[id] += 1
        return Event(id if used[id] == 1 else f"{id}-{used[id]}", spec)


def withdrawal(job: str, message: str) -> Change:
    return Change([Event(job, JobWithdrawn(message))])


def _uids(spec: JobSubmitted) -> Iterator[str]:
    return (uid for uids in (spec.pods.uids if spec.pods else ()) for uid in uids)
