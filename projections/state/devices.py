"""Which GPU of a node each allocation is on."""

from collections.abc import Iterable
from typing import NamedTuple

from allotd.events.quantities import WHOLE_GPU
from allotd.projections.state.allocations import Allocation

Pieces = list[tuple[int, int]]
"""Devices, each with the thousandths of it that are taken."""


class DeviceLayout(NamedTuple):
    free: list[int]
    pieces: dict[str, Pieces]


def spread(gpu: int, devices: tuple[int, ...]) -> Pieces:
    """`gpu` thousandths, evenly over `devices`."""
    if not devices:
        return []
    each, extra = divmod(gpu, len(devices))
    return [(device, each + (position < extra)) for position, device in enumerate(devices)]


def whole_and_largest(free: list[int]) -> tuple[int, int]:
    """From what is free of each device: how many are idle, and the largest share to be had."""
    return free.count(WHOLE_GPU), max(0, 0, *free)


def lay_out(
    count: int, allocations: Iterable[Allocation], unhealthy: tuple[int, ...]
) -> DeviceLayout:
    """Allocations that name no devices take the first healthy ones that fit, largest first.

    That depends on no order of arrival, and a placement in the room left moves none of them.
    """
    layout = DeviceLayout([WHOLE_GPU] * count, {})
    floating = []
    for allocation in allocations:
        if not (allocation.resources.gpu and allocation.active):
            continue
        if devices := allocation.pinned_devices:
            _take(layout, allocation, spread(allocation.resources.gpu, devices))
        else:
            floating.append(allocation)
    for allocation in sorted(floating, key=lambda each: (-each.resources.gpu, each.id)):
        _take(layout, allocation, _first_fit(layout.free, allocation.resources.gpu, unhealthy))
    return layout


def _take(layout: DeviceLayout, allocation: Allocation, pieces: Pieces) -> None:
    layout.pieces[allocation.id] = pieces
    for device, size in pieces:
        if device < len(layout.free):
            layout.free[device] -= size


def _first_fit(free: list[int], gpu: int, unhealthy: tuple[int, ...]) -> Pieces:
    pieces: Pieces = []
    unused = sorted(range(len(free)), key=unhealthy.__contains__)
    while gpu and unused:
        size = min(gpu, WHOLE_GPU)
        device = next((each for each in unused if free[each] >= size), None)
        if device is None:
            device = max(unused, key=free.__getitem__)
        unused.remove(device)
        pieces.append((device, size))
        gpu -= size
    return sorted(pieces)
