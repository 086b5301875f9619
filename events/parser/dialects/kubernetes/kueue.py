"""Kueue's queues: a cohort holds ClusterQueues, and each of those its LocalQueues."""

from collections import Counter
from fractions import Fraction
from typing import Any

from allotd.events.kubernetes.objects import Metadata, Object
from allotd.events.kubernetes.resources import resources_of
from allotd.events.parser.dialects.settings import checked_config, name_the_rest, with_queue
from allotd.events.parser.entries import Reading
from allotd.events.parser.text.documents import Document
from allotd.events.quantities import Resources, parse_quantity
from allotd.events.quoting import quoted

KINDS = ("Cohort", "ClusterQueue", "LocalQueue")

_Quantity = str | int | float
_DEEPEST = 12
_CARRIED = {"cohort", "cohortName", "parentName", "clusterQueue", "resourceGroups", "fairSharing"}
_DEFAULTS = {"queueingStrategy": "BestEffortFIFO", "stopPolicy": "None"}


class _Quota(Object, frozen=True):
    name: str
    nominal_quota: _Quantity = 0
    borrowing_limit: _Quantity | None = None
    lending_limit: _Quantity | None = None


class _Flavor(Object, frozen=True):
    resources: tuple[_Quota, ...] = ()


class _ResourceGroup(Object, frozen=True):
    flavors: tuple[_Flavor, ...] = ()


class _Sharing(Object, frozen=True):
    weight: _Quantity = 1


class _Spec(Object, frozen=True):
    cohort: str = ""
    cohort_name: str = ""
    parent_name: str = ""
    cluster_queue: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()
    fair_sharing: _Sharing | None = None

    @property
    def parent(self) -> str:
        return self.cohort or self.cohort_name or self.parent_name

    @property
    def quotas(self) -> list[_Quota]:
        flavors = (flavor for group in self.resource_groups for flavor in group.flavors)
        return [quota for each in flavors for quota in each.resources if quota.name != "pods"]


class _Manifest(Object, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()


def read_queues(documents: list[tuple[str, Document]], reading: Reading) -> None:
    """Each comes with its kind. They come in any order."""
    found = [(kind, document, document.read(_Manifest)) for kind, document in documents]
    parents = {each.metadata.name: each.spec.parent for kind, _, each in found if kind == "Cohort"}
    paths: dict[str, list[str]] = {}
    lendable: dict[str, Counter[str]] = {}
    namespaces: dict[tuple[str, ...], set[str]] = {}
    borrowers: list[tuple[list[str], Resources]] = []
    for kind, document, manifest in sorted(found, key=lambda each: KINDS.index(each[0])):
        name, spec = manifest.metadata.name, manifest.spec
        _name_what_is_left(name, spec, document, reading)
        with document.blamed("spec"):
            settings = _settings(spec, has_guarantee=kind == "ClusterQueue")
        if kind == "LocalQueue":
            path = [*_cluster_queue(spec.cluster_queue, paths, document, reading), _plain(name)]
            namespaces.setdefault(tuple(path), set()).add(manifest.metadata.namespace)
            settings["namespaces"] = tuple(sorted(namespaces[tuple(path)]))
        else:
            path = _path(name, spec.parent, parents, document)
            paths |= {name: path} if kind == "ClusterQueue" else {}
        if spec.quotas and (spec.parent or kind == "Cohort"):
            lendable.setdefault(path[0], Counter()).update(_nominal(spec.quotas).units)
        if spec.parent and "max" in settings:
            borrowers.append((path, settings["max"]))
        reading.config = with_queue(reading.config, path, **settings)
    for path, most in borrowers:  # Kueue allows a limit beyond all that the cohort has.
        bounded = {name: min(units, lendable[path[0]][name]) for name, units in most.items()}
        reading.config = with_queue(reading.config, path, max=Resources(bounded))
    for cohort, units in lendable.items():
        reading.config = with_queue(reading.config, [cohort], max=Resources(units))
    if found:
        checked_config(reading.config, *(document for _, document in documents))


def _settings(spec: _Spec, *, has_guarantee: bool) -> dict[str, Any]:
    """Outside a cohort there is nobody to borrow from."""
    settings: dict[str, Any] = {}
    if spec.fair_sharing:
        settings["weight"] = max(float(parse_quantity(spec.fair_sharing.weight)), 1e-6)
    if spec.quotas:
        open_ended = {q.name for q in spec.quotas if spec.parent and q.borrowing_limit is None}
        limited = [quota for quota in spec.quotas if quota.name not in open_ended]
        borrowed = [(q.name, q.borrowing_limit or 0) for q in limited if spec.parent]
        if has_guarantee:
            settings["guarantee"] = _nominal(spec.quotas)
            settings["max"] = _sum([(q.name, q.nominal_quota) for q in limited] + borrowed)
    return settings


def _nominal(quotas: list[_Quota]) -> Resources:
    return _sum([(quota.name, quota.nominal_quota) for quota in quotas])


def _sum(amounts: list[tuple[str, _Quantity]]) -> Resources:
    totals: dict[str, Fraction] = {}
    for name, amount in amounts:
        totals[name] = totals.get(name, 0) + parse_quantity(amount)
    return resources_of({name: f"{int(each * 1000)}m" for name, each in totals.items()}, zeros=True)


def _path(name: str, parent: str, parents: dict[str, str], document: Document) -> list[str]:
    path = [name]
    while parent:
        if len(path) > _DEEPEST:
            raise document.error(f"the cohorts above {quoted(name)} never end", "spec")
        path, parent = [parent, *path], parents.get(parent, "")
    return [*map(_plain, path)]


def _cluster_queue(
    name: str, paths: dict[str, list[str]], document: Document, reading: Reading
) -> list[str]:
    if name in paths:
        return paths[name]
    if known := reading.queue_named(_plain(name)):
        return known.split(".")
    raise document.error(f"there is no ClusterQueue {quoted(name)}", "spec", "clusterQueue")


def _plain(name: str) -> str:
    return name.replace(".", "_")


def _name_what_is_left(name: str, spec: _Spec, document: Document, reading: Reading) -> None:
    def warn(cause: str) -> None:
        reading.warn(cause, document.file, document.line_of("spec"))

    given = document.fields.get("spec") or {}
    usual = {key for key, value in _DEFAULTS.items() if given.get(key) == value}
    name_the_rest(document, reading, _CARRIED | usual, "spec", of=f"queue {name}")
    flavors = [flavor for group in spec.resource_groups for flavor in group.flavors]
    if len(flavors) > len(spec.resource_groups):
        warn(f"the flavors of queue {name} are added up, as a queue has one quota for all nodes")
    if any(quota.lending_limit is not None for quota in spec.quotas):
        warn(f"`lendingLimit` of queue {name} has no counterpart, and is left out")
    if any(quota.name == "pods" for flavor in flavors for quota in flavor.resources):
        warn(f"`pods` of queue {name} is left out, as a queue has no limit on its tasks' number")
    if "." in name:
        warn(f"queue {name} is renamed {_plain(name)}, as a dot parts queues")
