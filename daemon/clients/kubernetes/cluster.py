"""The cluster as its watches show it, and which parts of it have changed."""

import asyncio
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from allotd.daemon.clients.kubernetes import objects, pods
from allotd.daemon.clients.kubernetes.devices.rules import GPU_DRIVER
from allotd.daemon.clients.kubernetes.devices.watched import Devices
from allotd.daemon.clients.kubernetes.gangs import groups
from allotd.daemon.clients.kubernetes.gangs.groups import Group
from allotd.daemon.clients.kubernetes.gangs.owners import Owners
from allotd.daemon.clients.kubernetes.kinds import Kind, index, namespaced
from allotd.daemon.clients.kubernetes.membership import GangKey, GangKind
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.storage.objects import HOST
from allotd.daemon.clients.kubernetes.storage.watched import Storage
from allotd.events.facts import AllocationEnded
from allotd.events.kubernetes.objects import Metadata, Node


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
        self.avoided: set[str] = set()
        """The keys of the `PreferNoSchedule` taints that any node has had."""
        self.has_claimed_gpus = False
        self.admitted: set[str] = set()
        """The uids of the PodGroups that have been admitted."""
        self.not_admitted: dict[GangKey, tuple[str, str]] = {}
        self._by_host: dict[str, set[str]] = {}
        self._selecting_namespaces: set[str] = set()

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
        self.priorities = Kind[int](
            "/apis/scheduling.k8s.io/v1/priorityclasses",
            objects.PriorityClass,
            lambda found: found.value,
            lambda *_: self.revisit_gangs(self.in_gang),
            optional=True,
        )
        self.budgets = Kind[objects.DisruptionBudget](
            "/apis/policy/v1/poddisruptionbudgets",
            objects.DisruptionBudget,
            lambda found: replace(found, metadata=objects.Metadata()),
            key=namespaced,
            optional=True,
        )
        self.groups = {kind: self._groups(kind, api) for kind, api in groups.APIS.items()}
        self.owners = Owners(self.pods.items, self.revisit)
        self.storage = Storage(self.revisit, self._revisit_host, self._revisit_node)
        self.devices = Devices(self.revisit, self._devices_changed)
        self.kinds: list[Kind[Any]] = [self.pods, self.nodes, self.namespaces, self.priorities]
        self.kinds += self.budgets, *self.groups.values(), *self.storage.kinds, *self.devices.kinds

    @property
    def is_listed(self) -> bool:
        return all(kind.is_listed for kind in self.kinds)

    def members(self, gang: GangKey) -> list[Pod]:
        return [self.pods.items[uid] for uid in self.in_gang.get(gang, ())]

    def is_admitted(self, key: GangKey, group: Group) -> bool:
        """Volcano's say so themselves. Any that has a pod on a node has been."""
        says_so = key.kind == "volcano" and group.phase not in ("", "Pending")
        return says_so or group.uid in self.admitted or any(pod.node for pod in self.members(key))

    def wake(self) -> None:
        self._woken.set()

    def revisit(self, uids: Iterable[str]) -> None:
        self.changed_pods |= dict.fromkeys(uids)
        self.wake()

    def revisit_gangs(self, gangs: Iterable[GangKey]) -> None:
        self.changed_gangs |= dict.fromkeys(gangs)
        self.wake()

    def revisit_pending(self) -> None:
        self.revisit(uid for uid, pod in self.pods.items.items() if pod.is_pending)

    def _revisit_node(self, name: str | None) -> None:
        self.changed_nodes |= dict.fromkeys(self.nodes.items if name is None else [name])
        self.wake()

    def _revisit_host(self, host: str) -> None:
        for name in self._by_host.get(host, ()):
            self._revisit_node(name)

    def _devices_changed(self, node: str) -> None:
        self._revisit_node(node)
        if GPU_DRIVER in self.devices.drivers and not self.has_claimed_gpus:
            self.has_claimed_gpus = True
            self.revisit_pending()

    def _pod_changed(self, uid: str, former: Pod | None, pod: Pod | None) -> None:
        for each, is_there in ((former, False), (pod, True)):
            if each is None:
                continue
            if each.node and not each.end:
                index(self.on_node, each.node, uid, is_there)
            if each.gang:
                index(self.in_gang, each.gang, uid, is_there)
                self.changed_gangs[each.gang] = None
            if each.claims or each.device_claims:
                self.storage.note(each, is_there)
                self.devices.note(each, is_there)
        self._selecting_namespaces.discard(uid)
        if pod and pod.needs.selects_namespaces:
            self._selecting_namespaces.add(uid)
        if pod is None and former and former.end:
            self.ends[uid] = former.end
        self.revisit([uid])

    def _node_changed(self, name: str, former: Node | None, node: Node | None) -> None:
        for each, is_there in ((former, False), (node, True)):
            if each and (host := (each.metadata.labels or {}).get(HOST)):
                index(self._by_host, host, name, is_there)
        taints = node.spec.taints or () if node else ()
        if keys := {t.key for t in taints if t.effect == "PreferNoSchedule"} - self.avoided:
            self.avoided |= keys
            self.revisit_pending()
        self.changed_nodes[name] = None
        self.revisit(self.on_node.get(name, ()) if former is None else ())

    def _groups(self, kind: GangKind, api: str) -> Kind[Group]:
        def changed(path: str, former: Group | None, group: Group | None) -> None:
            if former and not (group and group.uid == former.uid):
                self.admitted.discard(former.uid)
            self.revisit_gangs([GangKey(kind, *path.split("/"))])

        path = f"/apis/{api}/podgroups"
        return Kind(path, groups.PodGroup, groups.digest, changed, namespaced, optional=True)


def _node(node: Node) -> Node:
    """The node, without the fields that change at every heartbeat."""
    ready = tuple(replace(c, message="") for c in node.status.conditions or () if c.type == "Ready")
    about = Metadata(node.metadata.name, labels=node.metadata.labels)
    return Node(about, node.spec, replace(node.status, conditions=ready))
