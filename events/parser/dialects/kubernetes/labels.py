"""The labels and annotations through which manifests talk to batch schedulers."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from allotd.events.commands import JobSubmitted
from allotd.events.kubernetes import asks
from allotd.events.parser.entries import Reading
from allotd.events.parser.text.documents import Document, Path
from allotd.events.quoting import quoted

_DOMAINS = (
    *("allotd", "kueue.x-k8s.io", "volcano.sh", "yunikorn.apache.org", "koordinator.sh"),
    *("scheduling.k8s.io", "scheduling.x-k8s.io", "scheduling.sigs.k8s.io", "kai.scheduler"),
    *("run.ai", "runai", "scheduler.alpha.kubernetes.io", "descheduler.alpha.kubernetes.io"),
    "cluster-autoscaler.kubernetes.io",
)
_BARE_KEYS = ("queue", "applicationId", "priorityClassName", "gpu-fraction", "gpu-memory")
_SCHEDULING = re.compile(
    rf"(?:[^/]*\.)?(?:{'|'.join(map(re.escape, _DOMAINS))})/.*|{'|'.join(_BARE_KEYS)}"
)


class Label(NamedTuple):
    """A label or an annotation, and where it is."""

    key: str
    value: str
    at: Path


def scheduling_labels(document: Document, *objects: Path) -> list[Label]:
    """Those of the objects at these paths that some scheduler reads."""
    return [label for path in objects for label in _labels(document, path)]


def _labels(document: Document, path: Path) -> Iterator[Label]:
    owner = document.value
    for step in path:
        owner = owner[step]
    metadata = owner.get("metadata")
    for kind in ("labels", "annotations"):
        given = metadata.get(kind) if isinstance(metadata, dict) else None
        for key, value in given.items() if isinstance(given, dict) else ():
            if _SCHEDULING.fullmatch(key) and value not in (None, ""):
                at = (*path, "metadata", kind, key)
                yield Label(key, document.read(str, *at), at)


def queue_of(
    labels: Sequence[Label], document: Document, reading: Reading, given: str | None = None
) -> str | None:
    """The queue that is `given`, or else labelled. Every label that this leaves out is named."""
    naming = sorted((each for each in labels if each.key in asks.QUEUES), key=_precedence)
    queue = given or next(map(_queue_name, naming), None)
    agreeing = {each for each in naming if _queue_name(each) == queue}
    for label in naming:
        if label not in agreeing:
            cause = f"`{label.key}: {label.value}` is left out, as the queue is {quoted(queue)}"
            reading.warn(cause, document.file, document.line_of(*label.at))
    name_the_labels(labels, document, reading, (*asks.QUEUES, *asks.WITHIN, *asks.PREEMPTIBLE))
    return queue


def placed_as_labelled(
    job: JobSubmitted, labels: Sequence[Label], document: Document
) -> JobSubmitted:
    """With the topology that its labels require, and their word on evictions."""
    domains = {each.value: each for each in labels if each.key in asks.WITHIN}
    if len(domains) > 1:
        cause = f"its labels require different topologies: {', '.join(sorted(domains)[:5])}"
        raise document.error(cause, *domains[max(domains)].at)
    for label in (each for each in labels if each.key in asks.PREEMPTIBLE):
        if (answer := asks.preemptible(label.value)) is None:
            raise document.error(f"`{label.key}` is true or false", *label.at)
        job = replace(job, preemptible=job.preemptible and answer)
    return replace(job, within=next(iter(domains), None))


def name_the_labels(
    labels: Sequence[Label], document: Document, reading: Reading, carried: Container[str]
) -> None:
    for label in labels:
        cause = f"the {str(label.at[-2])[:-1]} `{label.key}` has no counterpart, and is left out"
        if label.key not in carried and reading.is_news(cause):
            reading.warn(cause, document.file, document.line_of(*label.at))


def _precedence(label: Label) -> int:
    return asks.QUEUES.index(label.key)


def _queue_name(label: Label) -> str:
    return asks.queue_name(label.key, label.value)
