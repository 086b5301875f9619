"""How a claim that waits for its first pod can be met: by a volume that exists, or a new one."""

from allotd.daemon.clients.kubernetes.kinds import namespaced
from allotd.daemon.clients.kubernetes.storage.objects import (
    SELECTED_NODE,
    Claim,
    StorageClass,
    Volume,
    size_in,
)
from allotd.daemon.clients.kubernetes.storage.watched import Storage
from allotd.events.affinity import Neighbours, Requirement, Terms
from allotd.events.kubernetes import selectors
from allotd.events.kubernetes.selectors import ANY_NODE, NO_NODE, both, either, node_label


def waiting_class(storage: Storage, claim: Claim) -> StorageClass | None:
    """The claim's class, if that leaves its binding to the scheduler."""
    found = storage.classes.items.get(claim.spec.storage_class_name)
    waits = found and found.volume_binding_mode == "WaitForFirstConsumer"
    return found if waits and not claim.spec.volume_name else None


def volumes_for(storage: Storage, claim: Claim) -> list[Volume]:
    """The smallest first. One that is kept for the claim leaves it no other."""
    volumes, about = storage.volumes.items, claim.metadata
    if claim.annotation(SELECTED_NODE):
        return []
    for name in sorted(storage.kept_for.get(namespaced(about), ())):
        holder = volumes[name].spec.claim_ref
        if holder and holder.uid in ("", about.uid) and _is_enough(volumes[name], claim):
            return [volumes[name]]
    selector = claim.spec.selector
    selects = Neighbours(selectors.requirements(selector) if selector else ()).matches
    found = (
        volume
        for name in storage.free.get(claim.spec.storage_class_name, ())
        if _is_enough(volume := volumes[name], claim)
        and set(claim.spec.access_modes) <= set(volume.spec.access_modes)
        and selects(volume.metadata.labels or {})
    )
    return sorted(found, key=lambda each: (size_in(each.spec.capacity), each.metadata.name))


def provisioned_on(storage: Storage, claim: Claim, kind: StorageClass) -> Terms:
    """The nodes for which a new volume can be made."""
    if kind.provisioner in ("", "kubernetes.io/no-provisioner"):
        return NO_NODE
    allowed = tuple(
        tuple(Requirement(node_label(each.key), "in", each.values) for each in labels)
        for topology in kind.allowed_topologies
        if (labels := topology.match_label_expressions)
    )
    terms = allowed if kind.allowed_topologies else ANY_NODE
    if node := claim.annotation(SELECTED_NODE):
        return both(terms, ((Requirement(None, "in", (node,)),),)) or NO_NODE
    driver = storage.drivers.items.get(kind.provisioner)
    if driver and driver.spec.storage_capacity:
        terms = both(terms, _with_room(storage, claim))
    return terms or NO_NODE


def reach_of(volume: Volume) -> Terms:
    return selectors.node_terms(volume.spec.node_affinity.required)


def _with_room(storage: Storage, claim: Claim) -> Terms:
    roomy = (
        (selectors.requirements(each.node_topology),)
        for each in storage.capacities.items.values()
        if each.storage_class_name == claim.spec.storage_class_name
        and each.node_topology
        and size_in({"storage": each.maximum_volume_size or each.capacity or 0}) >= claim.size
    )
    return either(roomy)


def _is_enough(volume: Volume, claim: Claim) -> bool:
    ours, theirs = claim.spec, volume.spec
    is_alike = (ours.volume_mode, ours.volume_attributes_class_name) == (
        theirs.volume_mode,
        theirs.volume_attributes_class_name,
    )
    is_going = volume.metadata.deletion_timestamp
    return is_alike and not is_going and size_in(theirs.capacity) >= claim.size
