"""The fields that a scheduler reads, beyond those that `allotd import` does."""

from typing import Generic, TypeVar

from allotd.events.kubernetes import objects as imported
from allotd.events.kubernetes.objects import (
    Affinity,
    LabelSelector,
    Object,
    Toleration,
)

T = TypeVar("T")


class Owner(Object, frozen=True):
    uid: str
    api_version: str = ""
    kind: str = ""
    name: str = ""
    controller: bool = False


class Metadata(imported.Metadata, frozen=True):
    creation_timestamp: str = ""
    generation: int = 0
    owner_references: tuple[Owner, ...] = ()

    @property
    def controller(self) -> Owner | None:
        return next((each for each in self.owner_references if each.controller), None)


class Named(Object, frozen=True):
    metadata: Metadata


class ListMetadata(Object, frozen=True, rename={"more": "continue", "version": "resourceVersion"}):
    version: str = ""
    more: str = ""


class Listing(Object, Generic[T], frozen=True):
    metadata: ListMetadata
    items: list[T] | None = None


class SpreadConstraint(Object, frozen=True):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Port(Object, frozen=True, rename={"port": "hostPort", "address": "hostIP"}):
    port: int = 0
    address: str = "0.0.0.0"
    protocol: str = "TCP"


class Container(imported.Container, frozen=True):
    ports: tuple[Port, ...] = ()


class Present(Object, frozen=True):
    """An object whose fields don't matter."""


class ClaimSource(Object, frozen=True):
    claim_name: str


class Volume(Object, frozen=True):
    name: str
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    # These are attached to a node without a claim, by rules of their own.
    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    gce_persistent_disk: Present | None = None
    iscsi: Present | None = None
    portworx_volume: Present | None = None
    rbd: Present | None = None
    vsphere_volume: Present | None = None


class DeviceClaim(Object, frozen=True):
    """Without a claim's name, one is made from a template, and the pod's status names it."""

    name: str
    resource_claim_name: str | None = None


class PodSpec(imported.PodSpec, frozen=True):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] | None = None
    scheduler_name: str = ""
    priority: int = 0
    preemption_policy: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[Present, ...] = ()
    resource_claims: tuple[DeviceClaim, ...] = ()
    workload_ref: Present | None = None
    volumes: tuple[Volume, ...] = ()


class PodStatus(imported.PodStatus, frozen=True):
    nominated_node_name: str = ""
    resource_claim_statuses: tuple[DeviceClaim, ...] = ()


class Pod(Named, frozen=True):
    spec: PodSpec
    status: PodStatus = PodStatus()


class PriorityClass(Named, frozen=True):
    value: int = 0


class BudgetSpec(Object, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Object, frozen=True):
    disruptions_allowed: int = 0


class DisruptionBudget(Named, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
