"""Pending pods as jobs: one for each pod, or one for what a gang lacks of its minimum."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from msgspec import ValidationError
from msgspec.structs import replace

from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.mapping import task_of
from allotd.daemon.clients.kubernetes.pods import GangKey, Pod
from allotd.events import codec, limits
from allotd.events.affinity import Neighbours
from allotd.events.commands import DEFAULT_QUEUE, JobSubmitted, Task
from allotd.events.errors import Invalid
from allotd.events.kubernetes.selectors import CannotPlace
from allotd.events.parser.entries import digest
from allotd.events.pods import NAMESPACE_PREFIX, Pods

_NAME_CHARACTERS = 200
_ENVELOPE_BYTES = 2048


class Lack(NamedTuple):
    """How many more pods a gang needs at once: in all, and of some roles."""

    pods: int
    by_role: dict[str, int]
    queue: str | None


class Jobs:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self._name = cluster, name
        self._queues: dict[str, str] = {}
        self._tested: set[str | None] = set()
        """The labels that any pod's rules have tested."""

    def set_queues(self, paths: Collection[str]) -> None:
        """A namespace finds a queue by its path, or by its own name if no other has that."""
        names = Counter(path.rpartition(".")[2] for path in paths)
        self._queues = {n: p for p in paths if names[n := p.rpartition(".")[2]] == 1}
        self._queues |= {path: path for path in paths}

    def note_rules(self, *rules: Neighbours) -> None:
        tested = {each.label for rule in rules for each in rule.match}
        if not tested <= self._tested:
            self._tested |= tested
            self._cluster.changed_gangs |= dict.fromkeys(self._cluster.in_gang)
            self._cluster.wake()

    def task(self, pod: Pod) -> Task:
        task = task_of(self._cluster, pod)
        self.note_rules(*task.near, *task.apart, *task.spread)
        return task

    def of_pod(self, pod: Pod, queue: str | None = None) -> JobSubmitted:
        return self._job(pod.path, [(self.task(pod), [pod])], 1, queue)

    def of_bound(self, pod: Pod, task: Task) -> JobSubmitted:
        return self._job(pod.path, [(task, [pod])], 1, None)

    def lack(self, gang: GangKey, pending: list[Pod], present: list[Pod]) -> Lack:
        """`present` are the members that count towards the minimum already."""
        if gang.kind == "allotd":
            return Lack(_minimum(gang, pending) - len(present), {}, None)
        group = self._cluster.pod_groups[gang.kind].items.get(f"{gang.namespace}/{gang.name}")
        if group is None:
            raise CannotPlace("WaitingForGang", f"Its PodGroup {gang.name} does not exist")
        roles = Counter(group.min_task_member or {})
        # Volcano, too, heeds the roles only if the minimum covers them all.
        by_role = roles - Counter(p.role or "" for p in present)
        by_role = by_role if roles.total() <= group.min_member else Counter()
        lacking = max(group.min_member - len(present), by_role.total())
        queue = None if group.queue == DEFAULT_QUEUE else group.queue
        return Lack(lacking, by_role, queue or None)

    def of_gang(self, gang: GangKey, tasks: list[tuple[Pod, Task]], lack: Lack) -> JobSubmitted:
        """It takes no more like pods than the gang lacks. The rest follow one by one."""
        shapes: dict[tuple[str | None, bytes], list[tuple[Pod, Task]]] = {}
        for pod, task in sorted(tasks, key=lambda pair: (pair[0].created, pair[0].name)):
            tested = {key: value for key, value in _labels(task).items() if key in self._tested}
            shape = pod.role, codec.encode(replace(task, labels=dict(sorted(tested.items()))))
            shapes.setdefault(shape, []).append((pod, task))
        groups, roles = [], dict(lack.by_role)
        if lack.pods == 1:  # Only a role is missing.
            shapes = dict([pair for pair in shapes.items() if pair[0][0] in roles][:1])
        for (role, _), members in shapes.items():
            members = members[: lack.pods]
            first, required = members[0][1], min(roles.get(role or "", 0), len(members))
            roles[role or ""] = roles.get(role or "", 0) - required
            # Each pod's other labels, such as its index, are reported once it is bound.
            shared = {
                key: value
                for key, value in _labels(first).items()
                if all(_labels(task).get(key) == value for _, task in members)
            }
            task = replace(first, count=len(members), min_available=required, labels=shared)
            groups.append((task, [pod for pod, _ in members]))
        if short := sorted(role for role, count in roles.items() if count):
            raise CannotPlace("WaitingForGang", f"Its gang lacks pods of the task {short[0]}")
        if len(tasks) < lack.pods:
            problem = f"Its gang needs {lack.pods} more pods at once, and {len(tasks)} can start"
            raise CannotPlace("WaitingForGang", problem)
        return self._job(f"{gang.namespace}/gang/{gang.name}", groups, lack.pods, lack.queue)

    def _job(
        self, name: str, groups: list[tuple[Task, list[Pod]]], minimum: int, queue: str | None
    ) -> JobSubmitted:
        pods = [pod for _, members in groups for pod in members]
        namespace, named = pods[0].namespace, {pod.needs.queue or queue for pod in pods} - {None}
        if len(named) > 1:
            queues = ", ".join(sorted(filter(None, named))[:5])
            raise CannotPlace("Refused", f"The pods of its gang name different queues: {queues}")
        uids = tuple(tuple(pod.uid for pod in members) for _, members in groups)
        names = tuple(tuple(pod.name for pod in members) for _, members in groups)
        spec = JobSubmitted(
            tuple(task for task, _ in groups),
            next(iter(named), None) or self._queues.get(namespace, DEFAULT_QUEUE),
            max(pod.needs.priority for pod in pods),
            minimum,
            user=NAMESPACE_PREFIX + namespace,
            name=name[:_NAME_CHARACTERS],
            preempts=all(pod.needs.preempts for pod in pods),
        )
        spec = replace(spec, pods=Pods(self._name, namespace, uids, names, digest((spec, uids))))
        # One that the daemon can't read would cost a round trip of its whole batch.
        try:
            if len(text := codec.encode(spec)) > limits.EVENT_BYTES - _ENVELOPE_BYTES:
                raise Invalid(f"its job would take over {limits.EVENT_BYTES // 1024} KiB")
            _decode(text).check()
        except (Invalid, ValidationError) as error:
            raise CannotPlace("Unsupported", f"It is beyond allotd's limits: {error}") from None
        return spec


_decode = codec.decoder(JobSubmitted).decode


def _labels(task: Task) -> dict[str, str]:
    return task.labels or {}


def _minimum(gang: GangKey, pods: list[Pod]) -> int:
    given = {pod.needs.min_available.strip() for pod in pods if pod.needs.min_available}
    if not given:
        problem = "needs the annotation allotd/min-available"
    elif not all(text.isascii() and text.isdecimal() and len(text) < 10 for text in given):
        problem = "has an allotd/min-available that is not a whole number"
    elif len(numbers := set(map(int, given))) > 1:
        problem = f"has pods that differ in allotd/min-available: {min(numbers)}, {max(numbers)}"
    else:
        return numbers.pop()
    raise CannotPlace("Refused", f"Its gang {gang.name} {problem}")
