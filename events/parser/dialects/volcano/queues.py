"""Volcano's Queues, in a tree made by `parent` or by the hierarchy annotations."""

import re
from typing import Annotated, Any

import msgspec

from allotd.events.data import Strict
from allotd.events.kubernetes.objects import Metadata, Object, Quantities
from allotd.events.kubernetes.resources import resources_of
from allotd.events.parser.dialects.kubernetes.labels import name_the_labels, scheduling_labels
from allotd.events.parser.dialects.settings import (
    checked_config,
    name_the_rest,
    with_queue,
    without_pods,
)
from allotd.events.parser.entries import Reading
from allotd.events.parser.text.documents import Document
from allotd.events.quantities import Resources
from allotd.events.quoting import quoted

_ROOT = "root"
_DEEPEST = 32
_HIERARCHY, _WEIGHTS = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
_WEIGHT = re.compile(r"\d{1,9}(\.\d{1,6})?", re.ASCII)


class _Guarantee(Strict, frozen=True):
    resource: Quantities | None = None


class _Spec(Object, frozen=True):
    weight: Annotated[int, msgspec.Meta(ge=1, le=65_535)] | None = None
    parent: str = ""
    capability: Quantities | None = None
    deserved: Quantities | None = None
    guarantee: _Guarantee = _Guarantee()
    reclaimable: bool = True
    state: str = ""


class _Status(Object, frozen=True):
    state: str = ""


class _Manifest(Object, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _Queue:
    def __init__(self, document: Document, reading: Reading) -> None:
        self.document, self._reading = document, reading
        manifest = document.read(_Manifest)
        self.name, self._spec, self._status = manifest.metadata.name, manifest.spec, manifest.status
        self._annotations = manifest.metadata.annotations or {}
        self.parent = "" if self._spec.parent == _ROOT else self._spec.parent
        self.levels = [] if self.parent or self.name == _ROOT else self._hierarchy()
        """The names below the root that its annotations give, each with its weight."""

    @property
    def own_path(self) -> list[str]:
        """Jobs know it by its name, so that comes last even if its hierarchy ends in another."""
        names = [name for name, _ in self.levels]
        return names if names[-1:] == [self.name] else [*names, self.name]

    def settings(self) -> dict[str, Any]:
        spec = self._spec
        settings: dict[str, Any] = {"weight": spec.weight} if spec.weight else {}
        annotated = self.levels[-1][1] if self.levels else None
        if annotated and settings.pop("weight", 1) not in (1, annotated):
            self.warn(f"`{_WEIGHTS}` of queue {self.name} outranks its `weight`", "spec")
        if spec.capability is not None:
            settings["max"] = self._resources(spec.capability, "capability", zeros=True)
        if spec.guarantee.resource is not None or spec.deserved is not None:
            kept = self._resources(spec.guarantee.resource or {}, "guarantee").numbers
            deserved = self._resources(spec.deserved or {}, "deserved").numbers
            larger = {name: max(amount, kept.get(name, 0)) for name, amount in deserved.items()}
            settings["guarantee"] = Resources.of(kept | larger)
        return settings

    def name_what_is_left(self) -> None:
        carried = {"weight", "state"} | ({"reclaimable"} if self._spec.reclaimable else set())
        if self.name != _ROOT:
            carried |= {"parent", "capability", "guarantee", "deserved"}
        name_the_rest(self.document, self._reading, carried, "spec", of=f"queue {self.name}")
        labels = scheduling_labels(self.document, ())
        annotations = (_HIERARCHY, _WEIGHTS) if self.levels or self.name == _ROOT else ()
        name_the_labels(labels, self.document, self._reading, annotations)
        for part, state in (("spec", self._spec.state), ("status", self._status.state)):
            if state not in ("", "Open"):
                cause = f"queue {self.name} has `state: {state}`, but takes jobs here"
                self.warn(f"{cause}; `submitters: []` closes a queue", part, "state")

    def warn(self, cause: str, *at: str) -> None:
        self._reading.warn(cause, self.document.file, self.document.line_of(*at))

    def _resources(self, amounts: Quantities, key: str, *, zeros: bool = False) -> Resources:
        amounts = without_pods(amounts, self.document, self._reading, self.name, "spec", key)
        with self.document.blamed("spec", key):
            return resources_of(amounts, zeros=zeros)

    def _hierarchy(self) -> list[tuple[str, float | None]]:
        if not (path := self._annotations.get(_HIERARCHY)):
            return []
        names, at = path.split("/"), ("metadata", "annotations")
        if len(names) > _DEEPEST or "" in names:
            raise self.document.error(
                f"{quoted(path)} is no path such as root/a/b", *at, _HIERARCHY
            )
        top = int(names[0] == _ROOT)
        if not (given := self._annotations.get(_WEIGHTS)):
            return [(name, None) for name in names[top:]]
        weights = given.split("/")
        if len(weights) != len(names) or not all(map(_is_weight, weights[top:])):
            cause = f"`{_WEIGHTS}` needs a number above 0 for each part of {quoted(path)}"
            raise self.document.error(cause, *at, _WEIGHTS)
        return list(zip(names[top:], map(float, weights[top:]), strict=True))


def _is_weight(text: str) -> bool:
    return bool(_WEIGHT.fullmatch(text) and float(text))


def read_queues(documents: list[Document], reading: Reading) -> dict[str, str]:
    """Gives each one's path. They come in any order, and only together need they make sense."""
    queues: dict[str, _Queue] = {}
    for document in documents:
        queue = _Queue(document, reading)
        if queues.setdefault(queue.name, queue) is not queue:
            raise document.error(f"queue {quoted(queue.name)} is defined twice")
        queue.name_what_is_left()
    queues.pop(_ROOT, None)
    config, paths = reading.config, {}
    for name, queue in queues.items():
        path = _path(queue, queues, reading)
        config, paths[name] = with_queue(config, path, **queue.settings()), ".".join(path)
    for level, weight in _weights(list(queues.values())).items():
        config = with_queue(config, level, weight=weight)
    if documents:
        reading.config = checked_config(config, *documents)
    return paths


def _weights(queues: list[_Queue]) -> dict[tuple[str, ...], float]:
    """Each queue's annotations repeat the weights of the levels above it."""
    weights: dict[tuple[str, ...], float] = {}
    for queue in queues:
        level: tuple[str, ...] = ()
        for name, weight in queue.levels:
            level += (name,)
            if weight and weights.setdefault(level, weight) != weight:
                cause = f"{'/'.join(level)} is given two weights, and keeps {weights[level]:g}"
                queue.warn(cause, "metadata", "annotations", _WEIGHTS)
    return weights


def _path(queue: _Queue, queues: dict[str, _Queue], reading: Reading) -> list[str]:
    path = queue.own_path
    while parent := queue.parent:
        if parent in path or len(path) > _DEEPEST:
            cause = f"the parents of queue {path[-1]} never end"
            raise queue.document.error(cause, "spec", "parent")
        if parent not in queues:
            if (known := reading.queue_named(parent)) is None:
                raise queue.document.error(f"there is no queue {quoted(parent)}", "spec", "parent")
            return [*known.split("."), *path]
        queue = queues[parent]
        path = [*queue.own_path, *path]
    return path
