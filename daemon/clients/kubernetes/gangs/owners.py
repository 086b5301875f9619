"""The owners of pods that wait. They are read when needed, as most kinds have very many objects."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote

from allotd.daemon.clients.kubernetes.kinds import Revisit
from allotd.daemon.clients.kubernetes.membership import LWS
from allotd.daemon.clients.kubernetes.objects import Named, Owner
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.events.kubernetes.asks import NO_ASKS, Asks, asks_in
from allotd.events.kubernetes.selectors import CannotPlace

KINDS = {
    "batch": ("Job", "CronJob"),
    "apps": ("ReplicaSet", "Deployment", "StatefulSet"),
    "jobset.x-k8s.io": ("JobSet",),
    "leaderworkerset.x-k8s.io": ("LeaderWorkerSet",),
    "kubeflow.org": ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob"),
    "trainer.kubeflow.org": ("TrainJob",),
    "ray.io": ("RayCluster", "RayJob", "RayService"),
    "sparkoperator.k8s.io": ("SparkApplication",),
}
"""Those that are read, by API group."""

_DEEPEST = 5


class Workload(Named, frozen=True):
    kind: str = ""
    spec: dict[str, Any] | None = None

    @property
    def asks(self) -> Asks:
        return asks_in(self.metadata.labels, self.metadata.annotations)


class Address(NamedTuple):
    path: str
    uid: str


@dataclass
class Entry:
    """`found` is None for an owner that is gone, and the cause for one that can't be read."""

    found: Workload | str | None = "has yet to be read"
    pods: set[str] = field(default_factory=set)
    since: float = field(default_factory=time.monotonic)
    read_at: float = 0


class Owners:
    def __init__(self, pods: dict[str, Pod], revisit: Revisit) -> None:
        self.pods, self.revisit = pods, revisit
        self.entries: dict[Address, Entry] = {}
        self.unread: asyncio.Queue[Address] = asyncio.Queue()

    def of(self, pod: Pod) -> list[Workload]:
        """From its controller upwards. A worker's StatefulSet leads to its leader, and no further
        if that is another scheduler's, so a LeaderWorkerSet is found by its name.
        """
        chain, owner = [], pod.owner
        if pod.gang and pod.gang.kind == "lws" and (name := dict(pod.labels).get(f"{LWS}/name")):
            owner = Owner("", "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name)
        for _ in range(_DEEPEST):
            if owner and owner.kind == "Pod":
                owner = self.pods[owner.uid].owner if owner.uid in self.pods else None
            elif owner and (found := self._read(owner, pod)):
                chain.append(found)
                owner = found.metadata.controller
            else:
                break
        return chain

    def asks_of(self, pod: Pod) -> Asks:
        asks = NO_ASKS
        for owner in self.of(pod) if pod.owner or pod.gang else ():
            asks = asks.over(owner.asks)
        return asks

    def _read(self, owner: Owner, pod: Pod) -> Workload | None:
        if owner.kind not in KINDS.get(owner.api_version.partition("/")[0], ()):
            return None
        parts = (
            *owner.api_version.split("/", 1),
            "namespaces",
            pod.namespace,
            f"{owner.kind.lower()}s",
            owner.name,
        )
        address = Address("/apis/" + "/".join(quote(each, safe="") for each in parts), owner.uid)
        if address not in self.entries:
            self.entries[address] = Entry()
            self.unread.put_nowait(address)
        entry = self.entries[address]
        entry.pods.add(pod.uid)
        if isinstance(entry.found, str):
            raise CannotPlace("WaitingForOwner", f"Its {owner.kind} {owner.name} {entry.found}")
        return entry.found
