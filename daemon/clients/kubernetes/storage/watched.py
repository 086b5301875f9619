"""Claims, volumes and classes as their watches show them, and the pods that each bears on."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from allotd.daemon.clients.kubernetes.kinds import Kind, Revisit, index, namespaced
from allotd.daemon.clients.kubernetes.objects import Metadata
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.storage import objects
from allotd.daemon.clients.kubernetes.storage.objects import Claim, Volume

_API = "/apis/storage.k8s.io/v1"
_Stored = TypeVar("_Stored", Claim, Volume)


class Storage:
    def __init__(
        self,
        revisit: Revisit,
        host_changed: Callable[[str], None],
        node_changed: Callable[[str | None], None],
    ) -> None:
        """`node_changed` is given None for all nodes."""
        self._revisit, self._host_changed, self._node_changed = revisit, host_changed, node_changed
        self._pods_of: dict[str, set[str]] = {}
        self._claims_of: dict[str, set[str]] = {}
        self._unbound: dict[str, set[str]] = {}
        self.free: dict[str, set[str]] = {}
        """The volumes that nobody claims, by class."""
        self.kept_for: dict[str, set[str]] = {}
        """The volumes that name each claim."""
        self.free_on: dict[str, Counter[str]] = {}
        """How many free local volumes each host has, by class."""
        self.assumed: set[str] = set()
        """Volumes that are being claimed, though the watch has yet to show it."""
        self.limited_drivers: set[str] = set()
        """The storage drivers for which any node has a limit on volumes."""

        self.claims = Kind[Claim](
            "/api/v1/persistentvolumeclaims", Claim, _trimmed, self._claim_changed, namespaced
        )
        self.volumes = Kind[Volume](
            "/api/v1/persistentvolumes", Volume, _trimmed, self._volume_changed
        )
        self.limits = Kind[dict[str, int]](
            f"{_API}/csinodes", objects.CsiNode, _limits, self._limits_changed
        )
        self.classes: Kind[objects.StorageClass] = self._offers(
            "storageclasses", objects.StorageClass
        )
        self.drivers: Kind[objects.Driver] = self._offers("csidrivers", objects.Driver)
        self.capacities: Kind[objects.Capacity] = self._offers(
            "csistoragecapacities", objects.Capacity
        )
        self.capacities.key = namespaced
        self.kinds: list[Kind[Any]] = [self.claims, self.volumes, self.limits]
        self.kinds += self.classes, self.drivers, self.capacities

    def note(self, pod: Pod, is_there: bool) -> None:
        for claim, _ in pod.claims:
            index(self._pods_of, f"{pod.namespace}/{claim}", pod.uid, is_there)

    def claims_of(self, pod: Pod) -> list[Claim]:
        paths = (f"{pod.namespace}/{name}" for name in dict(pod.claims))
        return [claim for path in paths if (claim := self.claims.items.get(path))]

    def _offers(self, plural: str, type: type) -> Kind[Any]:
        def changed(*_: object) -> None:
            self._revisit_claims({path for paths in self._unbound.values() for path in paths})

        def keep(found: Any) -> Any:
            return replace(found, metadata=Metadata())

        return Kind(f"{_API}/{plural}", type, keep, changed, optional=True)

    def _revisit_claims(self, paths: set[str]) -> None:
        self._revisit([uid for path in paths for uid in self._pods_of.get(path, ())])

    def _claim_changed(self, path: str, *claims: Claim | None) -> None:
        for claim, is_there in zip(claims, (False, True), strict=True):
            if claim and claim.is_bound:
                index(self._claims_of, claim.spec.volume_name, path, is_there)
            elif claim:
                index(self._unbound, claim.spec.storage_class_name, path, is_there)
        self._revisit_claims({path})

    def _volume_changed(self, name: str, *volumes: Volume | None) -> None:
        for volume, is_there in zip(volumes, (False, True), strict=True):
            if volume and (claim := volume.spec.claim_ref):
                index(self.kept_for, path := f"{claim.namespace}/{claim.name}", name, is_there)
                self._revisit_claims({path})
            elif volume and volume.is_free:
                index(self.free, kind := volume.spec.storage_class_name, name, is_there)
                self._revisit_claims(self._unbound.get(kind, set()))
                if volume.host:
                    self.free_on.setdefault(volume.host, Counter())[kind] += 1 if is_there else -1
                    self._host_changed(volume.host)
        if not (volumes[1] and volumes[1].is_free):
            self.assumed.discard(name)
        self._revisit_claims(self._claims_of.get(name, set()))

    def _limits_changed(self, node: str, _: object, limits: dict[str, int] | None) -> None:
        self._node_changed(node)
        if (limits or {}).keys() - self.limited_drivers:
            self.limited_drivers.update(limits or ())
            self._node_changed(None)
            self._revisit_claims(set(self._pods_of))


def _trimmed(found: _Stored) -> _Stored:
    about, read = found.metadata, (objects.BOUND, objects.SELECTED_NODE)
    notes = about.annotations or {}
    kind = notes.get(objects.OLDER_CLASS, found.spec.storage_class_name)
    about = replace(about, annotations={key: notes[key] for key in read if key in notes})
    return replace(found, metadata=about, spec=replace(found.spec, storage_class_name=kind))


def _limits(node: objects.CsiNode) -> dict[str, int]:
    counts = {driver.name: driver.allocatable.count for driver in node.spec.drivers or ()}
    return {driver: count for driver, count in counts.items() if count is not None}
