"""The cluster as its watches show it, and which parts of it have changed."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from allotd.daemon.clients.kubernetes import objects, pods
from allotd.daemon.clients.kubernetes.pods import GangKey, GangKind, Pod
from allotd.events.facts import AllocationEnded
from allotd.events.kubernetes.objects import Metadata, Node

V = TypeVar("V")


class Kind(Generic[V]):
    """The objects at one path of the API. `keep` gives what is kept of each, if anything."""

    def __init__(
        self,
        path: str,
        type: type,
        keep: Callable[[Any], V | None],
        changed: Callable[[str, V | None, V | None], None],
        key: Callable[[Metadata], str] = lambda about: about.name,
        optional: bool = False,
    ) -> None:
        self.path, self.type, self.key, self.optional = path, type, key, optional
        self.items: dict[str, V] = {}
        self.is_listed = False
        self._keep, self._changed = keep, changed

    def put(self, found: Any) -> None:
        self._set(self.key(found.metadata), self._keep(found))

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._set(key, None)

    def _set(self, key: str, value: V | None) -> None:
        if (former := self.items.get(key)) != value:
            if value is None:
                del self.items[key]
            else:
                self.items[key] = value
            self._changed(key, former, value)


class Cluster:
    def __init__(self, scheduler: str, woken: asyncio.Event) -> None:
        self._woken = woken
        self.changed_pods: dict[str, None] = {}
        self.changed_nodes: dict[str, None] = {}
        self.changed_gangs: dict[GangKey, None] = {}
        self.was_interrupted = True
        """A watch has been down, so the daemon may have decided on old facts."""
        self.ends: dict[str, AllocationEnded] = {}
        """How the pods that were deleted since the last pass had ended."""
        self.on_node: dict[str, set[str]] = {}
        self.in_gang: dict[GangKey, set[str]] = {}
        self._by_claim: dict[str, set[str]] = {}
        self._by_volume: dict[str, set[str]] = {}
        self._selecting_namespaces: set[str] = set()
        self.limited_drivers: set[str] = set()
        """The storage drivers for which any node has a limit on volumes."""

        self.pods = Kind[Pod](
            "/api/v1/pods",
            objects.Pod,
            lambda pod: pods.digest(pod, scheduler),
            self._pod_changed,
            lambda about: about.uid,
        )
        self.nodes = Kind[Node]("/api/v1/nodes", Node, _node, self._node_changed)
        self.namespaces = Kind[dict[str, str]](
            "/api/v1/namespaces",
            objects.Named,
            lambda namespace: namespace.metadata.labels or {},
            lambda *_: self.revisit(self._selecting_namespaces),
        )
        self.claims = Kind[objects.Claim](
            "/api/v1/persistentvolumeclaims", objects.Claim, _claim, self._claim_changed, _path
        )
        self.volumes = Kind[objects.PersistentVolume](
            "/api/v1/persistentvolumes", objects.PersistentVolume, _volume, self._volume_changed
        )
        self.volume_limits = Kind[dict[str, int]](
            "/apis/storage.k8s.io/v1/csinodes", objects.CsiNode, _limits, self._limits_changed
        )
        self.pod_groups = {
            "volcano": self._pod_groups("volcano", "scheduling.volcano.sh/v1beta1"),
            "coscheduling": self._pod_groups("coscheduling", "scheduling.x-k8s.io/v1alpha1"),
        }
        self.kinds: list[Kind[Any]] = [self.pods, self.nodes, self.namespaces, self.claims]
        self.kinds += self.volumes, self.volume_limits, *self.pod_groups.values()

    @property
    def is_listed(self) -> bool:
        return all(kind.is_listed for kind in self.kinds)

    def wake(self) -> None:
        self._woken.set()

    def revisit(self, uids: Iterable[str]) -> None:
        self.changed_pods |= dict.fromkeys(uids)
        self.wake()

    def _pod_changed(self, uid: str, former: Pod | None, pod: Pod | None) -> None:
        for each, is_there in ((former, False), (pod, True)):
            if each is None:
                continue
            if each.node and not each.end:
                _index(self.on_node, each.node, uid, is_there)
            if each.gang:
                _index(self.in_gang, each.gang, uid, is_there)
                self.changed_gangs[each.gang] = None
            for claim, _ in each.claims:
                _index(self._by_claim, f"{each.namespace}/{claim}", uid, is_there)
        self._selecting_namespaces.discard(uid)
        if pod and pod.needs.selects_namespaces:
            self._selecting_namespaces.add(uid)
        if pod is None and former and former.end:
            self.ends[uid] = former.end
        self.revisit([uid])

    def _node_changed(self, name: str, former: object, node: object) -> None:
        self.changed_nodes[name] = None
        self.revisit(self.on_node.get(name, ()) if former is None else ())

    def _claim_changed(self, path: str, *claims: objects.Claim | None) -> None:
        for claim, is_there in zip(claims, (False, True), strict=True):
            if claim:
                _index(self._by_volume, claim.spec.volume_name, path, is_there)
        self.revisit(self._by_claim.get(path, ()))

    def _volume_changed(self, name: str, *_: object) -> None:
        for claim in self._by_volume.get(name, ()):
            self.revisit(self._by_claim.get(claim, ()))

    def _limits_changed(self, node: str, _: object, limits: dict[str, int] | None) -> None:
        self.changed_nodes[node] = None
        if (limits or {}).keys() - self.limited_drivers:
            self.limited_drivers.update(limits or ())
            self.changed_nodes |= dict.fromkeys(self.nodes.items)
            self.revisit(uid for uids in self._by_claim.values() for uid in uids)
        self.wake()

    def _pod_groups(self, kind: GangKind, api: str) -> Kind[objects.PodGroupSpec]:
        def changed(path: str, *_: object) -> None:
            self.changed_gangs[GangKey(kind, *path.split("/"))] = None
            self.wake()

        path = f"/apis/{api}/podgroups"
        return Kind(path, objects.PodGroup, lambda group: group.spec, changed, _path, optional=True)


def _path(about: Metadata) -> str:
    return f"{about.namespace}/{about.name}"


def _node(node: Node) -> Node:
    """The node, without the fields that change at every heartbeat."""
    ready = tuple(replace(c, message="") for c in node.status.conditions or () if c.type == "Ready")
    about = Metadata(node.metadata.name, labels=node.metadata.labels)
    return Node(about, node.spec, replace(node.status, conditions=ready))


def _claim(claim: objects.Claim) -> objects.Claim:
    """A claim counts as bound only once its controller has said so."""
    about = claim.metadata
    is_bound = "pv.kubernetes.io/bind-completed" in (about.annotations or ())
    return objects.Claim(
        objects.Metadata(
            deletion_timestamp=about.deletion_timestamp, owner_references=about.owner_references
        ),
        claim.spec if is_bound else replace(claim.spec, volume_name=""),
    )


def _volume(volume: objects.PersistentVolume) -> objects.PersistentVolume:
    return replace(volume, metadata=objects.Metadata(labels=volume.metadata.labels))


def _limits(node: objects.CsiNode) -> dict[str, int]:
    counts = {driver.name: driver.allocatable.count for driver in node.spec.drivers or ()}
    return {driver: count for driver, count in counts.items() if count is not None}


def _index(index: dict[Any, set[str]], key: object, member: str, is_there: bool) -> None:
    if is_there:
        index.setdefault(key, set()).add(member)
    elif key in index:
        index[key].discard(member)
        if not index[key]:
            del index[key]
