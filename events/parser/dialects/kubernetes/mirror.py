"""Nodes as nodes, and the pods on them as foreign allocations."""

from collections.abc import Iterator

from allotd.events.commands import NodeCordoned
from allotd.events.data import Data
from allotd.events.envelope import Event
from allotd.events.facts import (
    AllocationReported,
    AllocationStatus,
    NodeRemoved,
)
from allotd.events.kubernetes.nodes import cordon_reason, registration
from allotd.events.kubernetes.objects import Metadata, Node, Pod
from allotd.events.kubernetes.resources import pod_requests
from allotd.events.kubernetes.statuses import DELETED, STATIC, end_of
from allotd.events.parser.entries import Entry, Reading, digest
from allotd.events.parser.text.documents import Document
from allotd.events.pods import allocation_id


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
        static = STATIC in (pod.metadata.annotations or ())
        data: list[Data] = [AllocationReported(pod.spec.node_name, requests, static=static)]
        if pod.status.phase in ("Succeeded", "Failed"):
            data.append(end_of(pod.status))
        elif change == "DELETED" or pod.metadata.is_deleted:
            data.append(DELETED)
        elif pod.metadata.deletion_timestamp:
            data.append(AllocationStatus("stopping"))
        id = allocation_id(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)
        return self._news(id, data, pod.metadata, document, change)

    def _registration(self, node: Node, document: Document) -> Iterator[Data]:
        if not (node.status.allocatable or node.status.capacity):
            cause = "a node without `status.allocatable` has no capacity"
            self._reading.warn(cause, document.file, document.line)
        with document.blamed("status", "allocatable"):
            registered = registration(node)
        for taint in node.spec.taints or ():
            if taint.effect == "PreferNoSchedule":
                cause = f"the PreferNoSchedule taint `{taint.key}` has no counterpart"
                self._reading.warn(cause, document.file, document.line)
        yield registered
        if reason := cordon_reason(node):
            yield NodeCordoned(reason)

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
