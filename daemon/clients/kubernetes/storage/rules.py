"""What a pod's claims ask of its node: a place where their volumes are, and room to attach them."""

from collections import Counter
from collections.abc import Iterator

from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.storage import matching
from allotd.daemon.clients.kubernetes.storage.objects import HOST, Claim, Volume
from allotd.daemon.clients.kubernetes.storage.watched import Storage
from allotd.events.affinity import Requirement, Terms
from allotd.events.kubernetes.objects import Node
from allotd.events.kubernetes.selectors import ANY_NODE, NO_NODE, CannotPlace, both, either

_UNLIMITED = 1_000_000
_ZONE_LABELS = {
    f"{domain}/{level}": f"topology.kubernetes.io/{level}"
    for domain in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}
# Kubernetes counts its older kinds of volume under the drivers that took them over.
_DRIVERS = {
    "aws_elastic_block_store": "ebs.csi.aws.com",
    "azure_disk": "disk.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
    "gce_persistent_disk": "pd.csi.storage.gke.io",
    "portworx_volume": "pxd.portworx.com",
    "vsphere_volume": "csi.vsphere.vmware.com",
}


def reachable_from(storage: Storage, pod: Pod) -> Terms:
    terms = ANY_NODE
    for name, must_own in pod.claims:
        claim = storage.claims.items.get(f"{pod.namespace}/{name}")
        owner = claim and claim.metadata.controller
        if claim is None:
            problem = "does not exist"
        elif claim.metadata.deletion_timestamp:
            problem = "is being deleted"
        elif must_own and not (owner and owner.uid == pod.uid):
            problem = "belongs to another pod"
        elif (places := _places(storage, claim)) is None:
            problem = "is not bound to a volume yet"
        elif places == NO_NODE:
            raise CannotPlace(
                "Unschedulable", f"No volume can be found or made for its claim {name}"
            )
        else:
            terms = both(terms, places)
            continue
        raise CannotPlace("WaitingForVolume", f"Its claim {name} {problem}")
    return terms


def sole_claims(storage: Storage, pod: Pod) -> Iterator[str]:
    """The pod's claims that only one pod may use."""
    for claim in storage.claims_of(pod):
        if "ReadWriteOncePod" in claim.spec.access_modes:
            yield f"{pod.namespace}/{claim.metadata.name}"


def needed_by(storage: Storage, pod: Pod) -> Counter[str]:
    """Its volumes as resources. One that several pods on a node share is counted for each."""
    needed = Counter[str]()
    for claim in storage.claims_of(pod):
        volume = storage.volumes.items.get(claim.spec.volume_name)
        kind = storage.classes.items.get(claim.spec.storage_class_name)
        driver = _driver(volume) if volume else kind.provisioner if kind else ""
        if driver in storage.limited_drivers:
            needed[_resource(driver)] += 1
        if not pod.node and _local_choices(storage, claim):
            needed[_local(claim.spec.storage_class_name)] += 1
    return needed


def offered_by(storage: Storage, node: Node) -> dict[str, int]:
    """Room to attach volumes, and its own disks that nobody has claimed."""
    limits = storage.limits.items.get(node.metadata.name, {})
    free = storage.free_on.get((node.metadata.labels or {}).get(HOST, ""), Counter())
    offered = {_resource(each): limits.get(each, _UNLIMITED) for each in storage.limited_drivers}
    return offered | {_local(kind): count for kind, count in free.items() if count}


def _places(storage: Storage, claim: Claim) -> Terms | None:
    if claim.is_bound and (volume := storage.volumes.items.get(claim.spec.volume_name)):
        return both(matching.reach_of(volume), _in_its_zone(volume))
    if (kind := matching.waiting_class(storage, claim)) is None:
        return None
    # If any of its class will do, the count on each node says all, and its job need not change.
    if 0 < _local_choices(storage, claim) == len(storage.free[claim.spec.storage_class_name]):
        return ANY_NODE
    choices = [*map(matching.reach_of, matching.volumes_for(storage, claim))]
    made = matching.provisioned_on(storage, claim, kind)
    return either(each for each in (*choices, made) if each != NO_NODE)


def _local_choices(storage: Storage, claim: Claim) -> int:
    """How many volumes it could take, if it can only take a free one that is on one node."""
    kind = matching.waiting_class(storage, claim)
    if kind is None or matching.provisioned_on(storage, claim, kind) != NO_NODE:
        return 0
    volumes = matching.volumes_for(storage, claim)
    return len(volumes) if all(each.host and each.is_free for each in volumes) else 0


def _local(kind: str) -> str:
    return f"volumes/{kind}/free"


def _resource(driver: str) -> str:
    return f"volumes/{driver.lower()}"


def _driver(volume: Volume) -> str:
    older = (driver for kind, driver in _DRIVERS.items() if getattr(volume.spec, kind))
    return volume.spec.csi.driver if volume.spec.csi else next(older, "")


def _in_its_zone(volume: Volume) -> Terms:
    """A volume's zone labels bind only the nodes that have any such label."""
    terms = ANY_NODE
    for label, current in _ZONE_LABELS.items():
        if zones := (volume.metadata.labels or {}).get(label):
            values = tuple(zone.strip() for zone in zones.split("__"))
            renamed = Requirement(label, "absent"), Requirement(current, "in", values)
            ways: Terms = ((Requirement(label, "in", values),), renamed)
            terms = both(terms, ways[:1] if label == current else ways)
    if terms == ANY_NODE:
        return terms
    return *terms, tuple(Requirement(label, "absent") for label in _ZONE_LABELS)
