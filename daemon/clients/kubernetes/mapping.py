"""Nodes and pods in allotd's terms, with every rule that kube-scheduler's filters apply."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.devices import rules as devices
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.storage import rules as volumes
from allotd.events import limits
from allotd.events.affinity import Neighbours, Preference, Requirement, Spread, Terms
from allotd.events.commands import Task
from allotd.events.facts import NodeRegistered
from allotd.events.kubernetes.asks import NODE_POOL, Asks
from allotd.events.kubernetes.nodes import registration
from allotd.events.kubernetes.objects import Node, NodeSelector, PodTerm
from allotd.events.kubernetes.selectors import (
    ANY_NODE,
    CannotPlace,
    both,
    node_label,
    node_terms,
    requirements,
    tolerations,
)
from allotd.events.pods import CLUSTER_LABEL, KUBERNETES_TAINT
from allotd.events.quantities import Resources

# No label of Kubernetes has a colon, so a pod can't forge these.
_NAMESPACE, _TERMINATING = "pod:namespace", "pod:terminating"
_GANG, _CONTROLLER = "pod:gang", "pod:controller"
_CLAIMED_GPUS = "node:claimed-gpus"
_EVERY_ADDRESS = "0.0.0.0"
_NO_POD = (Requirement(_NAMESPACE, "absent"),)


def node_of(cluster: Cluster, name: str, node: Node) -> NodeRegistered:
    """`name` is the cluster's."""
    found = registration(node)
    labels = {node_label(key): value for key, value in (node.metadata.labels or {}).items()}
    labels |= (found.labels or {}) | {CLUSTER_LABEL: name}
    soft = (each for each in node.spec.taints or () if each.effect == "PreferNoSchedule")
    labels |= {_avoided(each.key): each.value for each in soft}
    claimable = devices.offered_by(cluster.devices, node.metadata.name)
    if claimable["gpu"] and not found.capacity.gpu:
        labels[_CLAIMED_GPUS] = ""
    capacity = {**claimable, **found.capacity.numbers, **volumes.offered_by(cluster.storage, node)}
    if capacity.get("gpu", 0) > limits.NODE_GPUS:
        capacity["gpu"] = limits.NODE_GPUS
    pods = found.max_tasks or 0
    return replace(found, capacity=Resources.of(capacity), labels=labels, max_tasks=pods)


def resources_of(cluster: Cluster, pod: Pod) -> Resources:
    if not (pod.claims or pod.device_claims):
        return pod.resources
    claimed = volumes.needed_by(cluster.storage, pod) + devices.held_by(cluster.devices, pod)
    return _plus(pod.resources, claimed)


def looks_of(cluster: Cluster, pod: Pod) -> tuple[dict[str, str], tuple[Neighbours, ...]]:
    """The pod's labels, and the rules that keep other pods away from it.

    A host port or a single-pod claim becomes a label, with a rule against other pods that have it.
    """
    labels = dict(pod.labels) | {_NAMESPACE: pod.namespace}
    if pod.gang and pod.gang.kind != "job":
        labels[_GANG] = f"{pod.gang.kind}/{pod.gang.name}"
    if pod.controller:
        labels[_CONTROLLER] = pod.controller
    if pod.status == "stopping":
        labels[_TERMINATING] = ""
    terms = pod.needs.affinity.pod_anti_affinity.required
    apart = [Neighbours(_match(cluster, pod, t), node_label(t.topology_key)) for t in terms]
    for port in pod.needs.ports:
        anywhere = f"host-port:{port.protocol}/{port.port}"
        here, everywhere = f"{anywhere}@{port.address}", f"{anywhere}@{_EVERY_ADDRESS}"
        labels[anywhere] = labels[here] = ""
        clashing = (anywhere,) if here == everywhere else (here, everywhere)
        apart += (Neighbours((Requirement(each, "exists"),)) for each in clashing)
    for claim in volumes.sole_claims(cluster.storage, pod) if pod.claims else ():
        labels[f"claim:{claim}"] = ""
        apart.append(Neighbours((Requirement(f"claim:{claim}", "exists"),), CLUSTER_LABEL))
    return labels, tuple(dict.fromkeys(apart))


def task_of(cluster: Cluster, pod: Pod, asks: Asks, by_controller: bool = False) -> Task:
    """`asks` are its own, with those of its gang and its owners. What must be `within` one domain
    is its gang, or else `by_controller` the pods of its controller.
    """
    needs, resources = pod.needs, resources_of(cluster, pod)
    if needs.unsupported or asks.unsupported:
        named = f"It asks for {asks.unsupported}, which allotd does not support"
        raise CannotPlace("Unsupported", needs.unsupported or named)
    selected = (needs.node_selector or {}) | ({NODE_POOL: asks.node_pool} if asks.node_pool else {})
    selector = tuple(Requirement(node_label(k), "in", (v,)) for k, v in sorted(selected.items()))
    own = both((selector,), node_terms(needs.affinity.node_affinity.required))
    affinity = both(own, volumes.reachable_from(cluster.storage, pod))
    if pod.device_claims:
        needed, nodes = devices.needed_by(cluster.devices, pod)
        resources, affinity = _plus(resources, needed), both(affinity, nodes)
    if pod.resources.gpu and cluster.has_claimed_gpus:
        affinity = both(affinity, ((Requirement(_CLAIMED_GPUS, "absent"),),))
    # Only a pod that matches all of the terms counts for any of them.
    terms = needs.affinity.pod_affinity.required
    match = tuple({each: None for term in terms for each in _match(cluster, pod, term)})
    near = {Neighbours(match, node_label(term.topology_key)): None for term in terms}
    labels, apart = looks_of(cluster, pod)
    if asks.within:
        affinity = both(affinity, ((Requirement(node_label(asks.within), "exists"),),))
        if (key := _CONTROLLER if by_controller or _GANG not in labels else _GANG) in labels:
            peers = (Requirement(each, "in", (labels[each],)) for each in (_NAMESPACE, key))
            near[
                Neighbours((*peers, Requirement(_TERMINATING, "absent")), node_label(asks.within))
            ] = None
    return Task(
        resources,
        tolerations=(KUBERNETES_TAINT, *tolerations(needs.tolerations)),
        affinity=() if affinity == ANY_NODE else affinity,
        labels=labels,
        near=tuple(near),
        apart=apart,
        spread=tuple(_spread(pod, own)),
        prefer=tuple(_preferences(cluster, pod)),
    )


def _plus(resources: Resources, more: Counter[str]) -> Resources:
    numbers = resources.numbers
    return Resources.of(numbers | {name: numbers.get(name, 0) + n for name, n in more.items()})


def _avoided(taint: str) -> str:
    return f"avoid:{taint}"[: limits.ID_CHARACTERS]


def _preferences(cluster: Cluster, pod: Pod) -> Iterator[Preference]:
    """As with kube-scheduler's weights, a taint outranks all that the pod itself prefers."""
    preferred = pod.needs.affinity.node_affinity.preferred
    for each in preferred:
        yield Preference(node_terms(NodeSelector((each.preference,))), each.weight)
    for key in sorted(cluster.avoided):
        tolerating = [
            each
            for each in pod.needs.tolerations
            if each.key in ("", key) and each.effect in ("", "PreferNoSchedule")
        ]
        if not any(each.operator == "Exists" for each in tolerating):
            values = tuple(each.value for each in tolerating)
            ways = Requirement(_avoided(key), "absent"), Requirement(_avoided(key), "in", values)
            terms = tuple((way,) for way in ways[: 1 + bool(values)])
            yield Preference(terms, 1 + sum(each.weight for each in preferred))


def _match(cluster: Cluster, pod: Pod, term: PodTerm) -> tuple[Requirement, ...]:
    if term.label_selector is None:
        return _NO_POD
    match, names = requirements(term.label_selector), set(term.namespaces)
    if term.namespace_selector is None:
        names = names or {pod.namespace}
    elif wanted := requirements(term.namespace_selector):
        selects = Neighbours(wanted).matches
        names |= {name for name, labels in cluster.namespaces.items.items() if selects(labels)}
    else:
        return match
    return (Requirement(_NAMESPACE, "in", tuple(sorted(names))), *match) if names else _NO_POD


def _spread(pod: Pod, own: Terms) -> Iterator[Spread]:
    labels, constraints = dict(pod.labels), pod.needs.spread
    # Only nodes with every one of the keys are counted, for any of the constraints.
    keyed = (tuple(Requirement(node_label(c.topology_key), "exists") for c in constraints),)
    for each in constraints:
        match: tuple[Requirement, ...] = ()
        if each.label_selector:
            same = (
                Requirement(k, "in", (labels[k],)) for k in each.match_label_keys if k in labels
            )
            match = tuple(dict.fromkeys((*requirements(each.label_selector), *same)))
        here = Requirement(_NAMESPACE, "in", (pod.namespace,)), Requirement(_TERMINATING, "absent")
        yield Spread(
            (*here, *match) if match else _NO_POD,
            node_label(each.topology_key),
            each.max_skew,
            each.min_domains,
            both(keyed, own if each.node_affinity_policy == "Honor" else ANY_NODE),
            each.node_taints_policy == "Honor",
        )
