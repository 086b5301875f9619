"""A Kubernetes node as allotd's."""

from allotd.events.facts import NodeRegistered
from allotd.events.kubernetes.objects import Node
from allotd.events.kubernetes.resources import resources_of
from allotd.events.pods import IN_KUBERNETES, KUBERNETES_TAINT
from allotd.events.quantities import parse_quantity
from allotd.events.selectors import GPU_MODEL_LABEL

GPU_PRODUCT_LABEL = "nvidia.com/gpu.product"


def registration(node: Node) -> NodeRegistered:
    """A `NoExecute` taint says so, as pods' tolerations tell them apart."""
    amounts = dict(node.status.allocatable or node.status.capacity or {})
    pods = int(parse_quantity(amounts.pop("pods"))) if "pods" in amounts else None
    labels = dict(node.metadata.labels or {})
    if model := labels.get(GPU_PRODUCT_LABEL):
        labels.setdefault(GPU_MODEL_LABEL, model)
    taints = (
        taint.key
        + (f"={taint.value}" if taint.value else "")
        + (":NoExecute" if taint.effect == "NoExecute" else "")
        for taint in node.spec.taints or ()
        if taint.effect != "PreferNoSchedule"
    )
    all_taints = (*dict.fromkeys(taints), KUBERNETES_TAINT)
    return NodeRegistered(resources_of(amounts), labels or None, all_taints, max_tasks=pods)


def cordon_reason(node: Node) -> str | None:
    if node.spec.unschedulable:
        return f"{IN_KUBERNETES}cordoned"
    if any(c.type == "Ready" and c.status != "True" for c in node.status.conditions or ()):
        return f"{IN_KUBERNETES}not ready"
    return None
