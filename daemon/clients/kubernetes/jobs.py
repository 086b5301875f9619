"""Pending pods as jobs: one for each pod, or one for what a gang lacks of its minimum."""

from collections import Counter
from collections.abc import Iterable

from msgspec import ValidationError
from msgspec.structs import replace

from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.forming import Gang, Lack
from allotd.daemon.clients.kubernetes.mapping import task_of
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.queues.naming import QueueNames
from allotd.events import codec, limits
from allotd.events.affinity import Neighbours
from allotd.events.commands import DEFAULT_QUEUE, JobSubmitted, Task
from allotd.events.errors import Invalid
from allotd.events.kubernetes.asks import NO_ASKS, Asks
from allotd.events.kubernetes.selectors import CannotPlace, node_label
from allotd.events.parser.entries import digest
from allotd.events.pods import NAMESPACE_PREFIX, Pods

_NAME_CHARACTERS = 200
_ENVELOPE_BYTES = 2048


class Jobs:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self._name = cluster, name
        self.queues = QueueNames({})
        self._tested: set[str | None] = set()
        """The labels that any pod's rules have tested."""
        self.crowding: dict[str, int] = {}
        """By uid: the most pods of its gang that a node turned out to have claims for."""

    def note_rules(self, *rules: Neighbours) -> None:
        tested = {each.label for rule in rules for each in rule.match}
        if not tested <= self._tested:
            self._tested |= tested
            self._cluster.revisit_gangs(self._cluster.in_gang)

    def asks(self, pod: Pod, gang: Gang | None) -> Asks:
        own = pod.needs.asks.over(gang.asks) if gang else pod.needs.asks
        return own.over(self._cluster.owners.asks_of(pod))

    def task(self, pod: Pod, gang: Gang | None) -> Task:
        is_a_run = bool(gang and gang.run and gang.run == pod.controller)
        task = task_of(self._cluster, pod, self.asks(pod, gang), is_a_run)
        self.note_rules(*task.near, *task.apart, *task.spread)
        return task

    def of_pod(self, pod: Pod, gang: Gang | None = None) -> JobSubmitted:
        return self._job(pod.path, [(self.task(pod, gang), [pod])], 1, gang, [self.asks(pod, gang)])

    def of_bound(self, pod: Pod, task: Task) -> JobSubmitted:
        """All that were bound without a job are taken to be needed by their gang."""
        key, gang = pod.gang, None
        if key and key.kind != "job":
            stated = (pod.needs.asks.minimum or "").strip()
            run = pod.controller or "" if key.kind == "named" else ""
            minimum = (
                int(stated[:9])
                if stated.isascii() and stated.isdecimal()
                else len(self._cluster.in_gang[key])
            )
            gang = Gang(key, run, minimum, {}, NO_ASKS, pod.needs.priority)
        return self._job(pod.path, [(task, [pod])], 1, gang, [pod.needs.asks])

    def of_gang(self, gang: Gang, tasks: list[tuple[Pod, Task]], lack: Lack) -> JobSubmitted:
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
        pods = [pod for _, members in groups for pod in members]
        self._refuse_shared_claims(pods)
        name, asks = (
            f"{gang.key.namespace}/gang/{gang.key.name}",
            [self.asks(p, gang) for p in pods],
        )
        return self._job(name, groups, lack.pods, gang, asks)

    def _refuse_shared_claims(self, pods: list[Pod]) -> None:
        claims = (claim for pod in pods for claim in self._cluster.devices.claims_of(pod))
        fresh = Counter(claim.metadata.name for claim in claims if not claim.status.allocation)
        for name, _ in (pair for pair in fresh.items() if pair[1] > 1):
            problem = f"The pods of its gang share the resource claim {name}"
            raise CannotPlace("Unsupported", f"{problem}, which allotd does not support")

    def _job(
        self,
        name: str,
        groups: list[tuple[Task, list[Pod]]],
        minimum: int,
        gang: Gang | None,
        asks: list[Asks],
    ) -> JobSubmitted:
        pods = [pod for _, members in groups for pod in members]
        namespace = pods[0].namespace
        queue = _agreed("name different queues", (self.queues.of(namespace, each) for each in asks))
        within = _agreed("must be within different labels", (each.within for each in asks))
        crowded = (self.crowding[pod.uid] for pod in pods if pod.uid in self.crowding)
        uids = tuple(tuple(pod.uid for pod in members) for _, members in groups)
        names = tuple(tuple(pod.name for pod in members) for _, members in groups)
        spec = JobSubmitted(
            tuple(task for task, _ in groups),
            queue or DEFAULT_QUEUE,
            gang.priority if gang else pods[0].needs.priority,
            minimum,
            preemptible=all(each.preemptible is not False for each in asks),
            within=node_label(within) if within and minimum > 1 else None,
            user=NAMESPACE_PREFIX + namespace,
            name=name[:_NAME_CHARACTERS],
            max_per_node=min(crowded, default=None) if minimum > 1 else None,
            preempts=all(pod.needs.preempts for pod in pods),
        )
        whole = (gang.id, gang.minimum) if gang else ()
        version = digest((spec, uids, *whole))
        spec = replace(spec, pods=Pods(self._name, namespace, uids, names, version, *whole))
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


def _agreed(problem: str, values: Iterable[str | None]) -> str | None:
    if len(named := sorted(set(filter(None, values)))) > 1:
        raise CannotPlace("Refused", f"The pods of its gang {problem}: {', '.join(named[:5])}")
    return next(iter(named), None)
