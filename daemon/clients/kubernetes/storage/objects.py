"""The fields of claims, volumes and their classes that bear on placement."""

from allotd.daemon.clients.kubernetes.objects import Named, Present
from allotd.events.kubernetes.objects import (
    LabelSelector,
    NodeSelector,
    Object,
    Quantities,
    Requirements,
)
from allotd.events.quantities import parse_quantity

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND = "pv.kubernetes.io/bind-completed"
OLDER_CLASS = "volume.beta.kubernetes.io/storage-class"
HOST = "kubernetes.io/hostname"


class _Stored(Object, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class ClaimSpec(_Stored, frozen=True):
    volume_name: str = ""
    resources: Requirements = Requirements()
    selector: LabelSelector | None = None


class Claim(Named, frozen=True):
    spec: ClaimSpec = ClaimSpec()

    def annotation(self, key: str) -> str | None:
        return (self.metadata.annotations or {}).get(key)

    @property
    def is_bound(self) -> bool:
        """Only once its controller has said so."""
        return bool(self.spec.volume_name) and self.annotation(BOUND) is not None

    @property
    def size(self) -> int:
        return size_in(self.spec.resources.requests)


class VolumeAffinity(Object, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Object, frozen=True):
    driver: str


class Reference(Object, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class VolumeSpec(_Stored, frozen=True):
    capacity: Quantities | None = None
    claim_ref: Reference | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    csi: CsiSource | None = None
    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    gce_persistent_disk: Present | None = None
    portworx_volume: Present | None = None
    vsphere_volume: Present | None = None


class Phase(Object, frozen=True):
    phase: str = ""


class Volume(Named, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()

    @property
    def is_free(self) -> bool:
        is_taken = self.spec.claim_ref or self.metadata.deletion_timestamp
        return self.status.phase == "Available" and not is_taken

    @property
    def host(self) -> str | None:
        """The host name of the only node that can reach it, as for a local disk."""
        required = self.spec.node_affinity.required
        match required.node_selector_terms if required else None:
            case [term] if len(term.match_expressions) == 1 and not term.match_fields:
                [only] = term.match_expressions
                if (only.key, only.operator, len(only.values)) == (HOST, "In", 1):
                    return only.values[0]
        return None


class TopologyLabel(Object, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class Topology(Object, frozen=True):
    match_label_expressions: tuple[TopologyLabel, ...] = ()


class StorageClass(Named, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[Topology, ...] = ()


class DriverSpec(Object, frozen=True):
    storage_capacity: bool = False


class Driver(Named, frozen=True):
    spec: DriverSpec = DriverSpec()


class Capacity(Named, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | None = None
    maximum_volume_size: str | None = None


class VolumeLimit(Object, frozen=True):
    count: int | None = None


class NodeDriver(Object, frozen=True):
    name: str
    allocatable: VolumeLimit = VolumeLimit()


class CsiNodeSpec(Object, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Named, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


def size_in(quantities: Quantities | None) -> int:
    return int(parse_quantity((quantities or {}).get("storage", 0)))
