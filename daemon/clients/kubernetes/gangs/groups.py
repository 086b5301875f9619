"""The PodGroups of Volcano, KAI and the coscheduling plugin."""

from msgspec import Struct
from msgspec.structs import replace

from allotd.daemon.clients.kubernetes.membership import GangKind
from allotd.daemon.clients.kubernetes.objects import Named, Present
from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.errors import Invalid
from allotd.events.kubernetes.asks import Asks, asks_in, preemptible
from allotd.events.kubernetes.objects import Condition, Object, Quantities
from allotd.events.kubernetes.resources import resources_of
from allotd.events.quantities import NOTHING, Resources

APIS: dict[GangKind, str] = {
    "volcano": "scheduling.volcano.sh/v1beta1",
    "coscheduling": "scheduling.x-k8s.io/v1alpha1",
    "kai": "scheduling.run.ai/v2alpha2",
}
HARD_TOPOLOGY = "a hard `networkTopology`, unless the annotation allotd/within names a node label"


class _NetworkTopology(Object, frozen=True):
    mode: str = "hard"


class _TopologyConstraint(Object, frozen=True):
    required_topology_level: str = ""


class _Spec(Object, frozen=True):
    min_member: int = 1
    min_task_member: dict[str, int] | None = None
    min_resources: Quantities | None = None
    queue: str = ""
    priority_class_name: str = ""
    preemptibility: str = ""
    network_topology: _NetworkTopology | None = None
    topology_constraint: _TopologyConstraint = _TopologyConstraint()
    sub_group_policy: tuple[Present, ...] | None = None
    sub_groups: tuple[Present, ...] | None = None


class _Status(Object, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] | None = None


class PodGroup(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class Group(Struct, frozen=True):
    """What is kept of one. `resources` are what it needs in all."""

    uid: str
    created: str
    minimum: int
    roles: dict[str, int]
    resources: Resources
    priority_class: str
    asks: Asks
    phase: str
    message: str


def digest(found: PodGroup) -> Group:
    about, spec, resources = found.metadata, found.spec, NOTHING
    own = Asks(
        None if spec.queue in ("", DEFAULT_QUEUE) else spec.queue,
        within=spec.topology_constraint.required_topology_level or None,
        preemptible=preemptible(spec.preemptibility),
    )
    asks = own.over(asks_in(about.labels, about.annotations))
    if spec.sub_group_policy or spec.sub_groups:
        asks = replace(asks, unsupported="a PodGroup with subgroups")
    elif spec.network_topology and spec.network_topology.mode != "soft" and not asks.within:
        asks = replace(asks, unsupported=HARD_TOPOLOGY)
    try:
        resources = _requests(spec.min_resources or {})
    except Invalid as error:
        asks = replace(asks, unsupported=f"these `minResources`: {error.detail}")
    roles = spec.min_task_member or {}
    return Group(
        about.uid,
        about.creation_timestamp,
        spec.min_member,
        # Volcano, too, heeds the roles only if the minimum covers them all.
        roles if sum(roles.values()) <= spec.min_member else {},
        resources,
        spec.priority_class_name,
        asks,
        found.status.phase,
        next((each.message for each in found.status.conditions or ()), ""),
    )


def _requests(given: Quantities) -> Resources:
    """Volcano's controller writes them as for a ResourceQuota, with limits and counts."""
    counted = ("pods", "count/", "limits.")
    kept = {name: amount for name, amount in given.items() if not name.startswith(counted)}
    return resources_of({name.removeprefix("requests."): each for name, each in kept.items()})
