"""Nodes as nodes, and the pods on them as foreign allocations."""

from collections.abc import Iterator

from allotd.events import limits
from allotd.events.commands import NodeCordoned
from allotd.events.data import Data
from allotd.events.envelope import Event
from allotd.events.facts import (
    AllocationEnded,
    AllocationReported,
    AllocationStatus,
    NodeRegistered,
    NodeRemoved,
)
from allotd.events.parser.dialects.kubernetes.objects import Metadata, Node, Pod
from allotd.events.parser.dialects.kubernetes.resources import pod_requests, resources_of
from allotd.events.parser.entries import IN_KUBERNETES, NO_AGENT, Entry, Reading, digest
from allotd.events.parser.text.documents import Document
from allotd.events.quantities import parse_quantity
from allotd.events.selectors import GPU_MODEL_LABEL

TAINT = f"{NO_AGENT}=kubernetes"
POD_PREFIX = "pod:"
GPU_PRODUCT_LABEL = "nvidia.com/gpu.product"
_STATIC = "kubernetes.io/config.mirror"


class Mirror:
    """Most updates change nothing that allotd keeps, so each object's last state is kept to
    compare.
    """

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._last: dict[str, str] = {}

    def node(self, document: Document, change: str | None) -> Iterator[Entry]:
        node = document.read(Node)
        data = [NodeRemoved()] if change == "DELETED" else self._registration(node, document)
        return self._news(node.metadata.name, list(data), node.metadata, document, change)

    def pod(self, document: Document, change: str | None) -> Iterator[Entry]:
        pod = document.read(Pod)
        if not pod.spec.node_name:
            self._reading.pass_over("pods without a node")
            return iter(())
        with document.blamed("spec", "containers"):
            requests = pod_requests(pod.spec, pod.status)
        static = _STATIC in (pod.metadata.annotations or ())
        data: list[Data] = [AllocationReported(pod.spec.node_name, requests, static=static)]
        if pod.status.phase in ("Succeeded", "Failed"):
            data.append(_end(pod))
        elif change == "DELETED" or pod.metadata.is_deleted:
            data.append(AllocationEnded("stopped", message="the pod was deleted"))
        elif pod.metadata.deletion_timestamp:
            data.append(AllocationStatus("stopping"))
        return self._news(_allocation_id(pod.metadata), data, pod.metadata, document, change)

    def _registration(self, node: Node, document: Document) -> Iterator[Data]:
        amounts = dict(node.status.allocatable or node.status.capacity or {})
        if not amounts:
            cause = "a node without `status.allocatable` has no capacity"
            self._reading.warn(cause, document.file, document.line)
        with document.blamed("status", "allocatable"):
            pods = int(parse_quantity(amounts.pop("pods"))) if "pods" in amounts else None
            capacity = resources_of(amounts)
        labels = dict(node.metadata.labels or {})
        if model := labels.get(GPU_PRODUCT_LABEL):
            labels.setdefault(GPU_MODEL_LABEL, model)
        taints = []
        for taint in node.spec.taints or ():
            if taint.effect == "PreferNoSchedule":
                cause = f"the PreferNoSchedule taint `{taint.key}` has no counterpart"
                self._reading.warn(cause, document.file, document.line)
            else:
                taints.append(f"{taint.key}={taint.value}" if taint.value else taint.key)
        yield NodeRegistered(
            capacity, labels or None, (*dict.fromkeys(taints), TAINT), max_tasks=pods
        )
        if node.spec.unschedulable:
            yield NodeCordoned(f"{IN_KUBERNETES}cordoned")
        elif any(c.type == "Ready" and c.status != "True" for c in node.status.conditions or ()):
            yield NodeCordoned(f"{IN_KUBERNETES}not ready")

    def _news(
        self,
        subject: str,
        data: list[Data],
        about: Metadata,
        document: Document,
        change: str | None,
    ) -> Iterator[Entry]:
        if not about.name:
            raise document.error("the object has no `metadata.name`", "metadata")
        version = about.resource_version and f"{about.uid}@{about.resource_version}"
        if self._reading.is_live and not change and subject in self._last:
            cause = "without --output-watch-events, a watch can be late and can miss deletions"
            self._reading.warn(cause, document.file, document.line)
        if change or subject in self._last:
            version = version or f"line {document.line}"
        if document.within is None:
            word, last = digest(data), self._last.pop(subject, None)
            if change != "DELETED":
                self._last[subject] = word
            if word == last:
                self._reading.pass_over("updates that change nothing")
                return
        events = [Event(subject, each) for each in data]
        yield Entry(events, document.file, document.line, version or None)


def _allocation_id(about: Metadata) -> str:
    """A pod's name can be used again, and its uid can't."""
    uid = f":{about.uid}" if about.uid else ""
    name = f"{POD_PREFIX}{about.namespace}/{about.name}"
    return name[: limits.ID_CHARACTERS - len(uid)] + uid if uid else name


def _end(pod: Pod) -> AllocationEnded:
    if pod.status.phase == "Succeeded":
        return AllocationEnded("succeeded", exit_code=0)
    ends = (container.state.terminated for container in pod.status.containers)
    cause = next((end for end in ends if end and end.exit_code), None)
    message = pod.status.reason or (cause and cause.reason) or None
    return AllocationEnded("failed", cause.exit_code if cause else None, message)
