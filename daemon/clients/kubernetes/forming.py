"""Works out each gang from its pods: who is of it, and what it needs at once."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.gangs import groups, operators
from allotd.daemon.clients.kubernetes.gangs.operators import Size
from allotd.daemon.clients.kubernetes.membership import GangKey
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.events.kubernetes.asks import NO_ASKS, Asks
from allotd.events.kubernetes.selectors import CannotPlace


class Gang(NamedTuple):
    """`run` is the controller whose pods are a gang of their own, beside others of that name."""

    key: GangKey
    run: str
    minimum: int
    roles: dict[str, int]
    asks: Asks
    priority: int

    @property
    def id(self) -> str:
        return gang_id(self.key, self.run)


class Lack(NamedTuple):
    """How many more pods a gang needs at once: in all, and of some roles."""

    pods: int
    by_role: dict[str, int]


def gang_id(key: GangKey, run: str = "") -> str:
    return "/".join(filter(None, (key.kind, key.namespace, key.name[:140], run[:36])))


def runs_of(cluster: Cluster, key: GangKey, members: list[Pod]) -> Iterator[tuple[str, list[Pod]]]:
    """Under one name, a controller that reaches the minimum alone is a run of its own. Jobs that
    are too small for a run, even together, go with one of those.
    """
    by_controller: dict[str, list[Pod]] = {}
    for pod in members:
        by_controller.setdefault(pod.controller or "", []).append(pod)
    if key.kind != "named":
        yield "", members
        return
    sizes = {uid: _declared(cluster, pods) for uid, pods in by_controller.items()}
    runs, rest = {}, []
    for uid, pods in sorted(by_controller.items()):
        stated = _stated(key, pods, NO_ASKS) if any(p.needs.asks.minimum for p in pods) else None
        if uid and stated and max(len(pods), sizes[uid] or 0) >= stated:
            runs[uid] = pods
        else:
            rest += pods
    small = [sizes[uid] for uid in by_controller.keys() - runs.keys()]
    if runs and small and None not in small:
        joined = max(runs, key=lambda uid: any(pod.is_live for pod in runs[uid]))
        if sum(filter(None, small)) < (_stated(key, runs[joined], NO_ASKS) or 0):
            runs[joined], rest = runs[joined] + rest, []
    yield from runs.items()
    if rest:
        yield "", rest


def form(cluster: Cluster, key: GangKey, run: str, members: list[Pod]) -> Gang:
    """At least one of the members waits."""
    live = sorted(
        (pod for pod in members if pod.is_live), key=lambda pod: (pod.role or "", pod.name)
    )
    pending = [pod for pod in live if pod.is_pending]
    first, asks = pending[0], NO_ASKS
    if key.kind in groups.APIS:
        size = _of_group(cluster, key)
    elif key.kind == "named":
        size = Size(0, {})
    else:
        size = operators.size_of(key.kind, cluster.owners.of(first), members)
    # What one pod asks of its own node alone does not bind the others.
    for each in {pod.needs.asks: None for pod in live}:
        asks = asks.over(replace(each, node_pool=None, unsupported=None))
    asks = asks.over(size.asks)
    if asks.within and asks.unsupported == groups.HARD_TOPOLOGY:
        asks = replace(asks, unsupported=None)
    minimum = size.minimum
    if key.kind not in groups.APIS:
        stated = _stated(key, pending, cluster.owners.asks_of(first))
        if stated is None and key.kind == "named":
            raise CannotPlace(
                "Refused", f"Its gang {key.name} needs the annotation allotd/min-available"
            )
        minimum = minimum if stated is None else stated
    priority = max(pod.needs.priority for pod in live)
    priority = priority or cluster.priorities.items.get(size.priority_class, 0)
    roles = size.roles if sum(size.roles.values()) <= minimum else {}
    return Gang(key, run, minimum, roles, asks, priority)


def lack_of(gang: Gang, present: list[Pod]) -> Lack:
    """`present` are the members that count towards the minimum already."""
    by_role = Counter(gang.roles) - Counter(pod.role or "" for pod in present)
    return Lack(max(gang.minimum - len(present), by_role.total()), by_role)


def _of_group(cluster: Cluster, key: GangKey) -> Size:
    group = cluster.groups[key.kind].items.get(f"{key.namespace}/{key.name}")
    if group is None:
        raise CannotPlace("WaitingForGang", f"Its PodGroup {key.name} does not exist")
    if group.resources and not (group.asks.unsupported or cluster.is_admitted(key, group)):
        reason, message = cluster.not_admitted.get(key) or (
            ("WaitingForGang", "Its gang is not admitted yet")
        )
        raise CannotPlace(reason, message.removesuffix("."))
    return Size(group.minimum, group.roles, group.asks, group.priority_class)


def _declared(cluster: Cluster, pods: list[Pod]) -> int | None:
    """How many pods their Job runs at once. That is looked up only while one of them waits."""
    owners = (
        cluster.owners.of(waiting)
        if (waiting := next((p for p in pods if p.is_pending), None))
        else []
    )
    return operators.pods_of_job(owners[0]) if owners and owners[0].kind == "Job" else None


def _stated(key: GangKey, pods: list[Pod], owners: Asks) -> int | None:
    given = {pod.needs.asks.minimum.strip() for pod in pods if pod.needs.asks.minimum}
    given = given or ({owners.minimum.strip()} if owners.minimum else set())
    if not all(text.isascii() and text.isdecimal() and len(text) < 10 for text in given):
        problem = "has an allotd/min-available that is not a whole number"
    elif len(numbers := set(map(int, given))) > 1:
        problem = f"has pods that differ in allotd/min-available: {min(numbers)}, {max(numbers)}"
    else:
        return numbers.pop() if numbers else None
    raise CannotPlace("Refused", f"Its gang {key.name} {problem}")
