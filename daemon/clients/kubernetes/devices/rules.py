"""What a pod's resource claims ask of its node. Each driver's devices are a resource."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from allotd.daemon.clients.kubernetes.devices.objects import Claim
from allotd.daemon.clients.kubernetes.devices.watched import DeviceId, Devices
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.events.affinity import Requirement, Terms
from allotd.events.kubernetes.selectors import ANY_NODE, CannotPlace, both, node_terms
from allotd.events.quantities import GPU

GPU_DRIVER = "gpu.nvidia.com"


class Want(NamedTuple):
    """One request of a claim, with its class's selectors before its own."""

    request: str
    expressions: tuple[str, ...]
    devices: int


def offered_by(devices: Devices, node: str) -> Counter[str]:
    return _as_resources(driver for driver, _, _ in devices.on(node))


def held_by(devices: Devices, pod: Pod) -> Counter[str]:
    """A claim that several pods share is charged to the first of them."""
    own = (
        claim
        for claim in devices.claims_of(pod)
        if not claim.status.reserved_for or claim.status.reserved_for[0].uid == pod.uid
    )
    drivers = (result.driver for claim in own for result in claim.held)
    return _as_resources(driver for driver in drivers if driver in devices.drivers)


def needed_by(devices: Devices, pod: Pod) -> tuple[Counter[str], Terms]:
    """What its claims have yet to get, and the nodes where all of them can be met."""
    terms, wants = ANY_NODE, list[Want]()
    for name in pod.device_claims:
        claim = devices.claims.items.get(f"{pod.namespace}/{name}")
        if claim is None or claim.metadata.deletion_timestamp:
            problem = "is being deleted" if claim else "does not exist yet"
            raise CannotPlace(
                "WaitingForClaim", " ".join(filter(None, ("Its resource claim", name, problem)))
            )
        if allocation := claim.status.allocation:
            terms = both(terms, node_terms(allocation.node_selector))
        else:
            wants += wants_of(devices, claim)
    if (key := tuple(wants)) not in devices.answers:
        devices.answers[key] = _where(devices, wants) if wants else (Counter(), ANY_NODE)
    needed, nodes = devices.answers[key]
    return needed, both(terms, nodes)


def wants_of(devices: Devices, claim: Claim) -> list[Want]:
    wants, asked = [], claim.spec.devices
    for request in asked.requests:
        exactly = request.exactly
        forms = {
            "firstAvailable": exactly is None,
            "constraints": asked.constraints,
            "allocationMode: All": exactly and exactly.allocation_mode != "ExactCount",
            "adminAccess": exactly and exactly.admin_access,
            "capacity": exactly and exactly.capacity,
        }
        if exactly is None or any(forms.values()):
            form = next(name for name, is_used in forms.items() if is_used)
            problem = f"Its resource claim {claim.metadata.name} has `{form}`"
            raise CannotPlace("Unsupported", f"{problem}, which allotd does not support")
        if (kind := devices.classes.items.get(exactly.device_class_name)) is None:
            problem = f"Its DeviceClass {exactly.device_class_name} does not exist"
            raise CannotPlace("WaitingForClaim", problem)
        expressions = (each.cel.expression for each in (*kind.selectors, *exactly.selectors))
        wants.append(Want(request.name, tuple(expressions), exactly.count))
    return wants


def assign(devices: Devices, node: str, wants: Sequence[Want]) -> list[list[DeviceId]] | None:
    """Free devices for each. One gives way to a later request that has no other."""
    choices = [
        [id for id in devices.matching(node, want.expressions) if id not in devices.holders]
        for want in wants
    ]
    given: dict[DeviceId, int] = {}

    def find(position: int, seen: set[DeviceId]) -> bool:
        for id in sorted(choices[position], key=given.__contains__):
            if id not in seen and given.get(id) != position:
                seen.add(id)
                if id not in given or find(given[id], seen):
                    given[id] = position
                    return True
        return False

    if not all(find(n, set()) for n, want in enumerate(wants) for _ in range(want.devices)):
        return None
    return [sorted(id for id in given if given[id] == n) for n in range(len(wants))]


def _where(devices: Devices, wants: list[Want]) -> tuple[Counter[str], Terms]:
    """Where any of a driver's devices will do, their count says all, and others may be evicted for
    them. Elsewhere those that match must be free now.
    """
    nodes, drivers = sorted(devices.slices_on), list[str]()
    for want in wants:
        found = {id[0] for node in nodes for id in devices.matching(node, want.expressions)}
        if not found:
            problem = f"No node has a whole device of its own for its request {want.request}"
            raise CannotPlace("Unschedulable", problem)
        if len(found) > 1:
            problem = f"Its request {want.request} matches the devices of several drivers"
            raise CannotPlace("Unsupported", problem)
        drivers += found

    def will_do(node: str) -> bool:
        has = Counter(id[0] for id in devices.matching(node, ()))
        pairs = zip(wants, drivers, strict=True)
        is_even = all(len(devices.matching(node, w.expressions)) == has[d] for w, d in pairs)
        return is_even or assign(devices, node, wants) is not None

    unfit = tuple(node for node in nodes if not will_do(node))
    counts = (d for want, d in zip(wants, drivers, strict=True) for _ in range(want.devices))
    return _as_resources(counts), ((Requirement(None, "not_in", unfit),),) if unfit else ANY_NODE


def _as_resources(drivers: Iterable[str]) -> Counter[str]:
    """NVIDIA's count as `gpu` too, so that one quota binds both ways to ask for them."""
    counts = Counter(drivers)
    resources = Counter({f"devices/{driver}/whole": count for driver, count in counts.items()})
    return resources + Counter({GPU: counts[GPU_DRIVER]})
