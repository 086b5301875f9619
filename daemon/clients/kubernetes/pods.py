"""All that the bridge keeps of a pod. There may be 150,000, so what is alike is shared."""

import sys
from functools import lru_cache
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from allotd.daemon.clients.kubernetes import objects
from allotd.daemon.clients.kubernetes.membership import GangKey, gang_of, role_in
from allotd.daemon.clients.kubernetes.objects import Owner, Port, SpreadConstraint
from allotd.events.errors import Invalid
from allotd.events.facts import AllocationEnded
from allotd.events.kubernetes.asks import NO_ASKS, Asks, asks_in
from allotd.events.kubernetes.objects import Affinity, Toleration
from allotd.events.kubernetes.resources import pod_requests
from allotd.events.kubernetes.statuses import DELETED, STATIC, end_of
from allotd.events.quantities import NOTHING, Resources

T = TypeVar("T")
Labels = tuple[tuple[str, str], ...]

_INLINE_DISKS = objects.Volume.__struct_fields__[3:]
_CRITICAL_PRIORITY = 2_000_000_000


class Needs(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a pod asks of its node. Of a bound one, only what still matters is kept."""

    affinity: Affinity = Affinity()
    ports: tuple[Port, ...] = ()
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    priority: int = 0
    preempts: bool = True
    asks: Asks = NO_ASKS
    unsupported: str | None = None

    @property
    def selects_namespaces(self) -> bool:
        terms = *self.affinity.pod_affinity.required, *self.affinity.pod_anti_affinity.required
        return any(term.namespace_selector for term in terms)


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    node: str
    """Empty until it is bound. Another scheduler's pod counts as on the node that is nominated."""
    ours: bool
    status: Literal["starting", "running", "stopping"]
    end: AllocationEnded | None
    resources: Resources
    labels: Labels
    needs: Needs
    claims: tuple[tuple[str, bool], ...] = ()
    """The name of each volume's claim, and whether the pod must own it."""
    static: bool = False
    gated: bool = False
    gang: GangKey | None = None
    role: str | None = None
    owner: Owner | None = None
    """Its controller, if it is ours."""
    created: str = ""
    condition: tuple[str, str] | None = None
    """The reason and the message of a false `PodScheduled`."""
    version: str | None = None
    """Its `resourceVersion`, while it is not bound."""
    nominated: str = ""
    ready: bool = False
    device_claims: tuple[str, ...] = ()
    """The name of each resource claim. It is empty for one that has yet to be made."""

    @property
    def controller(self) -> str | None:
        return self.owner.uid if self.owner else None

    @property
    def is_live(self) -> bool:
        return not (self.end or self.status == "stopping")

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_pending(self) -> bool:
        """Whether it waits for this scheduler."""
        return self.ours and self.is_live and not (self.node or self.gated)


def digest(pod: objects.Pod, scheduler: str) -> Pod | None:
    """None for a pod that takes no room, and is not ours."""
    about, spec, status = pod.metadata, pod.spec, pod.status
    ours = spec.scheduler_name == scheduler
    node = spec.node_name or ("" if ours else status.nominated_node_name)
    if not (ours or node):
        return None
    labels, annotations, end = about.labels or {}, about.annotations or {}, None
    if status.phase in ("Succeeded", "Failed"):
        end = DELETED if about.deletion_timestamp and status.phase == "Failed" else end_of(status)
    owner, given, is_waiting = about.controller if ours else None, annotations | labels, not node
    gang = gang_of(about.namespace, given, owner) if ours else None
    conditions = (c for c in status.conditions or () if c.type == "PodScheduled" and is_waiting)
    resources, unsupported = NOTHING, _unsupported(spec) if is_waiting else None
    try:
        resources = pod_requests(spec, status)
    except Invalid as error:
        unsupported = f"Its requests are beyond allotd's limits: {error.detail}"
    progress: Literal["starting", "running"] = (
        "starting" if status.phase == "Pending" else "running"
    )
    return Pod(
        about.uid,
        sys.intern(about.namespace),
        about.name,
        sys.intern(node),
        ours,
        "stopping" if about.deletion_timestamp else progress,
        end,
        resources,
        _shared_labels(tuple(sorted(labels.items()))) if not end else (),
        _shared_needs(msgspec.json.encode(_needs(pod, ours, unsupported))),
        tuple(_claims(about.name, spec)),
        STATIC in annotations,
        bool(spec.scheduling_gates),
        _shared(gang),
        _shared(role_in(gang, given)) if gang else None,
        _shared(owner),
        sys.intern(about.creation_timestamp) if is_waiting else "",
        next(((c.reason, sys.intern(c.message)) for c in conditions), None),
        about.resource_version if is_waiting else None,
        status.nominated_node_name if is_waiting else "",
        any(c.type == "Ready" and c.status == "True" for c in status.conditions or ()),
        _device_claims(pod) if spec.resource_claims else (),
    )


def _needs(pod: objects.Pod, ours: bool, unsupported: str | None) -> Needs:
    spec, about = pod.spec, pod.metadata
    sidecars = (each for each in spec.init_containers or () if each.restart_policy == "Always")
    ports = tuple(p for each in (*sidecars, *spec.containers) for p in each.ports if p.port)
    asks = asks_in(about.labels, about.annotations) if ours else NO_ASKS
    if spec.priority >= _CRITICAL_PRIORITY:
        asks = replace(asks, preemptible=False)
    if spec.node_name or not ours:
        apart = Affinity(pod_anti_affinity=spec.affinity.pod_anti_affinity)
        return Needs(apart, ports, priority=spec.priority, asks=asks)
    spread = spec.topology_spread_constraints
    return Needs(
        spec.affinity,
        ports,
        spec.node_selector,
        spec.tolerations,
        tuple(each for each in spread if each.when_unsatisfiable == "DoNotSchedule"),
        spec.priority,
        spec.preemption_policy != "Never",
        asks,
        unsupported,
    )


def _unsupported(spec: objects.PodSpec) -> str | None:
    if spec.workload_ref:
        return "It has a `workloadRef`, which allotd does not support"
    if any(
        name.startswith("volcano.sh/") for c in spec.containers for name in c.resources.limits or ()
    ):
        return "It asks for a device that only Volcano can share out"
    for volume in spec.volumes:
        if any(getattr(volume, kind) for kind in _INLINE_DISKS):
            return (
                f"Its volume {volume.name} is a disk without a claim, which allotd does not support"
            )
    return None


def _claims(pod: str, spec: objects.PodSpec) -> list[tuple[str, bool]]:
    named = [each.persistent_volume_claim for each in spec.volumes]
    own = [(f"{pod}-{each.name}", True) for each in spec.volumes if each.ephemeral]
    return own + [(each.claim_name, False) for each in named if each]


def _device_claims(pod: objects.Pod) -> tuple[str, ...]:
    """A status without a name says that no claim is needed."""
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    names = (
        each.resource_claim_name or made.get(each.name, "") for each in pod.spec.resource_claims
    )
    return tuple(dict.fromkeys(name for name in names if name is not None))


@lru_cache(maxsize=8192, typed=True)
def _shared(value: T) -> T:
    return value


@lru_cache(maxsize=8192)
def _shared_labels(labels: Labels) -> Labels:
    return tuple(map(_shared_label, labels))


@lru_cache(maxsize=32_768)
def _shared_label(label: tuple[str, str]) -> tuple[str, str]:
    return sys.intern(label[0]), label[1]


_shared_needs = lru_cache(maxsize=4096)(msgspec.json.Decoder(Needs).decode)
