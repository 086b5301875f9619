"""What a pod's claims ask of its node: a place where their volumes are, and room to attach them."""

from collections import Counter
from collections.abc import Iterator

from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.objects import PersistentVolume
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.events.affinity import Requirement, Terms
from allotd.events.kubernetes.selectors import ANY_NODE, CannotPlace, both, node_terms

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


def reachable_from(cluster: Cluster, pod: Pod) -> Terms:
    terms = ANY_NODE
    for name, must_own in pod.claims:
        claim = cluster.claims.items.get(f"{pod.namespace}/{name}")
        volume = cluster.volumes.items.get(claim.spec.volume_name) if claim else None
        if claim is None:
            problem = "does not exist"
        elif claim.metadata.deletion_timestamp:
            problem = "is being deleted"
        elif must_own and claim.metadata.controller != pod.uid:
            problem = "belongs to another pod"
        elif volume is None:
            problem = "is not bound to a volume. allotd does not provision one on first use"
        else:
            terms = both(terms, node_terms(volume.spec.node_affinity.required))
            terms = both(terms, _in_its_zone(volume))
            continue
        raise CannotPlace("WaitingForVolume", f"Its claim {name} {problem}")
    return terms


def sole_claims(cluster: Cluster, pod: Pod) -> Iterator[str]:
    """The pod's claims that only one pod may use."""
    for name, _ in pod.claims:
        claim = cluster.claims.items.get(f"{pod.namespace}/{name}")
        if claim and "ReadWriteOncePod" in claim.spec.access_modes:
            yield f"{pod.namespace}/{name}"


def attached(cluster: Cluster, pod: Pod) -> dict[str, int]:
    """Its volumes as resources. One that several pods on a node share is counted for each."""
    claims = (cluster.claims.items.get(f"{pod.namespace}/{name}") for name in dict(pod.claims))
    volumes = (cluster.volumes.items.get(claim.spec.volume_name) for claim in claims if claim)
    drivers = (_driver(volume) for volume in volumes if volume)
    return Counter(_resource(each) for each in drivers if each in cluster.limited_drivers)


def attachable(cluster: Cluster, node: str) -> dict[str, int]:
    limits = cluster.volume_limits.items.get(node, {})
    return {_resource(each): limits.get(each, _UNLIMITED) for each in cluster.limited_drivers}


def _resource(driver: str) -> str:
    return f"volumes/{driver.lower()}"


def _driver(volume: PersistentVolume) -> str:
    older = (driver for kind, driver in _DRIVERS.items() if getattr(volume.spec, kind))
    return volume.spec.csi.driver if volume.spec.csi else next(older, "")


def _in_its_zone(volume: PersistentVolume) -> Terms:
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
