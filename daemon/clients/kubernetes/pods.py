"""All that the bridge keeps of a pod. There may be 150,000, so what is alike is shared."""

import sys
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from allotd.daemon.clients.kubernetes import objects
from allotd.daemon.clients.kubernetes.objects import Port, SpreadConstraint
from allotd.events.errors import Invalid
from allotd.events.facts import AllocationEnded
from allotd.events.kubernetes.objects import Affinity, Toleration
from allotd.events.kubernetes.resources import pod_requests
from allotd.events.kubernetes.statuses import DELETED, STATIC, end_of
from allotd.events.parser.dialects.kubernetes.labels import labelled_queue
from allotd.events.quantities import NOTHING, Resources

Labels = tuple[tuple[str, str], ...]
GangKind = Literal["allotd", "volcano", "coscheduling"]

_GANG_KEYS: dict[str, GangKind] = {
    "allotd/gang": "allotd",
    "scheduling.k8s.io/group-name": "volcano",
    "scheduling.volcano.sh/group-name": "volcano",
    "scheduling.x-k8s.io/pod-group": "coscheduling",
}
_INLINE_DISKS = objects.Volume.__struct_fields__[3:]


class GangKey(NamedTuple):
    kind: GangKind
    namespace: str
    name: str


class Needs(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a pod asks of its node. Of a bound one, only what still matters is kept."""

    affinity: Affinity = Affinity()
    ports: tuple[Port, ...] = ()
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    priority: int = 0
    preempts: bool = True
    queue: str | None = None
    min_available: str | None = None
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
    """Empty until it is bound."""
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
    """Its task's name in a Volcano job."""
    controller: str | None = None
    created: str = ""
    condition: tuple[str, str] | None = None
    """The reason and the message of a false `PodScheduled`."""
    version: str | None = None
    """Its `resourceVersion`, while it is not bound."""

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_pending(self) -> bool:
        """Whether it waits for this scheduler."""
        return self.ours and not (self.node or self.end or self.gated or self.status == "stopping")


def digest(pod: objects.Pod, scheduler: str) -> Pod | None:
    """None for a pod that takes no room, and is not ours."""
    about, spec, status = pod.metadata, pod.spec, pod.status
    ours = spec.scheduler_name == scheduler
    if not (ours or spec.node_name):
        return None
    labels, annotations, end = about.labels or {}, about.annotations or {}, None
    if status.phase in ("Succeeded", "Failed"):
        end = DELETED if about.deletion_timestamp and status.phase == "Failed" else end_of(status)
    named = (
        GangKey(kind, about.namespace, name)
        for key, kind in _GANG_KEYS.items()
        if (name := labels.get(key) or annotations.get(key))
    )
    gang, is_waiting = next(named, None) if ours else None, not spec.node_name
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
        sys.intern(spec.node_name),
        ours,
        "stopping" if about.deletion_timestamp else progress,
        end,
        resources,
        _shared_labels(tuple(sorted(labels.items()))) if not end else (),
        _shared_needs(msgspec.json.encode(_needs(pod, unsupported))),
        tuple(_claims(about.name, spec)),
        STATIC in annotations,
        bool(spec.scheduling_gates),
        gang,
        gang and (annotations.get("volcano.sh/task-spec") or labels.get("volcano.sh/task-spec")),
        about.controller if gang else None,
        sys.intern(about.creation_timestamp) if is_waiting else "",
        next(((c.reason, sys.intern(c.message)) for c in conditions), None),
        about.resource_version if is_waiting else None,
    )


def _needs(pod: objects.Pod, unsupported: str | None) -> Needs:
    spec, labels, annotations = pod.spec, pod.metadata.labels or {}, pod.metadata.annotations or {}
    sidecars = (each for each in spec.init_containers or () if each.restart_policy == "Always")
    ports = tuple(p for each in (*sidecars, *spec.containers) for p in each.ports if p.port)
    queue = labelled_queue(labels, annotations)
    if spec.node_name:
        apart = Affinity(pod_anti_affinity=spec.affinity.pod_anti_affinity)
        return Needs(apart, ports, priority=spec.priority, queue=queue)
    spread = spec.topology_spread_constraints
    return Needs(
        spec.affinity,
        ports,
        spec.node_selector,
        spec.tolerations,
        tuple(each for each in spread if each.when_unsatisfiable == "DoNotSchedule"),
        spec.priority,
        spec.preemption_policy != "Never",
        queue,
        annotations.get("allotd/min-available") or labels.get("allotd/min-available"),
        unsupported,
    )


def _unsupported(spec: objects.PodSpec) -> str | None:
    if spec.resource_claims:
        return "It has a resource claim, which allotd does not support"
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


@lru_cache(maxsize=8192)
def _shared_labels(labels: Labels) -> Labels:
    return tuple(map(_shared_label, labels))


@lru_cache(maxsize=32_768)
def _shared_label(label: tuple[str, str]) -> tuple[str, str]:
    return sys.intern(label[0]), label[1]


_shared_needs = lru_cache(maxsize=4096)(msgspec.json.Decoder(Needs).decode)
