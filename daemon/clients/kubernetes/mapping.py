"""Nodes and pods in allotd's terms, with every rule that kube-scheduler's filters apply."""

from collections.abc import Iterator

from msgspec.structs import replace

from allotd.daemon.clients.kubernetes import volumes
from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.events import limits
from allotd.events.affinity import Neighbours, Requirement, Spread, Terms
from allotd.events.commands import Task
from allotd.events.facts import NodeRegistered
from allotd.events.kubernetes.nodes import registration
from allotd.events.kubernetes.objects import Node, PodTerm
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
_EVERY_ADDRESS = "0.0.0.0"
_NO_POD = (Requirement(_NAMESPACE, "absent"),)


def node_of(cluster: Cluster, name: str, node: Node) -> NodeRegistered:
    """`name` is the cluster's."""
    found = registration(node)
    labels = {node_label(key): value for key, value in (node.metadata.labels or {}).items()}
    labels |= (found.labels or {}) | {CLUSTER_LABEL: name}
    capacity = found.capacity.numbers | volumes.attachable(cluster, node.metadata.name)
    if capacity.get("gpu", 0) > limits.NODE_GPUS:  # As time-slicing can make it.
        capacity["gpu"] = limits.NODE_GPUS
    pods = found.max_tasks or 0
    return replace(found, capacity=Resources.of(capacity), labels=labels, max_tasks=pods)


def resources_of(cluster: Cluster, pod: Pod) -> Resources:
    attached = volumes.attached(cluster, pod) if pod.claims else None
    return Resources.of(pod.resources.numbers | attached) if attached else pod.resources


def looks_of(cluster: Cluster, pod: Pod) -> tuple[dict[str, str], tuple[Neighbours, ...]]:
    """The pod's labels, and the rules that keep other pods away from it.

    A host port or a single-pod claim becomes a label, with a rule against other pods that have it.
    """
    labels = dict(pod.labels) | {_NAMESPACE: pod.namespace}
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
    for claim in volumes.sole_claims(cluster, pod):
        labels[f"claim:{claim}"] = ""
        apart.append(Neighbours((Requirement(f"claim:{claim}", "exists"),), CLUSTER_LABEL))
    return labels, tuple(dict.fromkeys(apart))


def task_of(cluster: Cluster, pod: Pod) -> Task:
    needs = pod.needs
    if needs.unsupported:
        raise CannotPlace("Unsupported", needs.unsupported)
    selected = sorted((needs.node_selector or {}).items())
    selector = tuple(Requirement(node_label(key), "in", (value,)) for key, value in selected)
    own = both((selector,), node_terms(needs.affinity.node_affinity.required))
    affinity = both(own, volumes.reachable_from(cluster, pod))
    # Only a pod that matches all of the terms counts for any of them.
    terms = needs.affinity.pod_affinity.required
    match = tuple({each: None for term in terms for each in _match(cluster, pod, term)})
    labels, apart = looks_of(cluster, pod)
    return Task(
        resources_of(cluster, pod),
        tolerations=(KUBERNETES_TAINT, *tolerations(needs.tolerations)),
        affinity=() if affinity == ANY_NODE else affinity,
        labels=labels,
        near=tuple({Neighbours(match, node_label(term.topology_key)): None for term in terms}),
        apart=apart,
        spread=tuple(_spread(pod, own)),
    )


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
