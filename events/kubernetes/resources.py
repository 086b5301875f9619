"""What a pod holds on its node, as the Kubernetes scheduler counts it.

Sums are taken in thousandths, the finest amount that Kubernetes stores, and rounded up at the end.
"""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache

from allotd.events.errors import Invalid
from allotd.events.kubernetes.objects import Container, PodSpec, PodStatus, Quantities, Requirements
from allotd.events.quantities import KUBERNETES_NAMES, Resources, parse_quantity

_Milli = dict[str, int]
_NO_STATUS = PodStatus()


def resources_of(quantities: Quantities, *, zeros: bool = False) -> Resources:
    return _resources(tuple(_milli(quantities).items()), zeros)


def pod_requests(spec: PodSpec, status: PodStatus = _NO_STATUS) -> Resources:
    """While a resize is under way, a pod holds the most of what it asks, was granted and has."""
    infeasible = status.resize == "Infeasible" or any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible"
        for condition in status.conditions or ()
    )
    statuses = {each.name: each for each in status.containers}

    def asked(container: Container) -> _Milli:
        return _requests(container.resources)

    def granted(container: Container) -> _Milli:
        known = statuses.get(container.name)
        if known and known.allocated_resources is not None:
            return _milli(known.allocated_resources)
        return {} if infeasible else asked(container)

    def actual(container: Container) -> _Milli:
        known = statuses.get(container.name)
        has = known.resources.requests if known and known.resources else None
        return granted(container) if has is None else _milli(has)

    views = [] if infeasible else [asked]
    views += [granted, actual] if statuses or infeasible else []
    total = _most(_total(spec, view) for view in views)
    if spec.resources:
        total |= _pod_level(spec.resources, status, total, infeasible)
    return _resources(tuple(_sum((total, _milli(spec.overhead))).items()), False)


def _total(spec: PodSpec, size: Callable[[Container], _Milli]) -> _Milli:
    """Init containers run one at a time, each beside the sidecars that started before it."""
    sidecars: list[_Milli] = []
    peaks = []
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            sidecars = [_sum((*sidecars, size(container)))]
        else:
            peaks.append(_sum((*sidecars, size(container))))
    return _most((*peaks, _sum((*sidecars, *map(size, spec.containers)))))


def _pod_level(pod: Requirements, status: PodStatus, total: _Milli, infeasible: bool) -> _Milli:
    asked = {name: size for name, size in _milli(pod.limits).items() if name not in total}
    asked |= _milli(pod.requests)
    held = asked
    if status.resources and status.resources.requests:
        views = [_milli(status.resources.requests), _milli(status.allocated_resources)]
        held = _most(views if infeasible else [asked, *views])
    shared = (n for n in asked if n in ("cpu", "memory") or n.startswith("hugepages-"))
    return {name: held.get(name, asked[name]) for name in shared}


def _requests(resources: Requirements) -> _Milli:
    """A request that is missing takes the limit."""
    return _milli((resources.limits or {}) | (resources.requests or {}))


def _sum(sizes: Iterable[_Milli]) -> _Milli:
    total: _Milli = {}
    for size in sizes:
        for name, amount in size.items():
            total[name] = total.get(name, 0) + amount
    return total


def _most(sizes: Iterable[_Milli]) -> _Milli:
    most: _Milli = {}
    for size in sizes:
        for name, amount in size.items():
            most[name] = max(most.get(name, 0), amount)
    return most


def _milli(quantities: Quantities | None) -> _Milli:
    return {name: _thousandths(name, quantity) for name, quantity in (quantities or {}).items()}


@lru_cache(maxsize=16_384, typed=True)
def _thousandths(name: str, quantity: str | float) -> int:
    try:
        amount = parse_quantity(quantity)
    except Invalid as error:
        raise Invalid(f"{name}: {error.detail}") from None
    if not 0 <= amount < 2**63:
        raise Invalid(f"{name}: {str(quantity)[:60]} is negative or too large")
    return math.ceil(amount * 1000)


@lru_cache(maxsize=16_384)
def _resources(total: tuple[tuple[str, int], ...], zeros: bool) -> Resources:
    """A cluster's pods have few sizes between them."""
    kept = {name: amount for name, amount in total if amount or zeros}
    renamed = _sum({KUBERNETES_NAMES.get(name, name): amount} for name, amount in kept.items())
    return Resources.of({name: f"{amount}m" for name, amount in renamed.items()})
