"""How a resource is taken up, on one node or on many."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from allotd.events.quantities import GPU, WHOLE_GPU, to_number
from allotd.projections.state.nodes import Node


class Room(Struct, gc=False):
    """`capacity` and `short` add up to the other four amounts.

    Only what a task could be given is `free`. What else is idle is `unusable`: its node is not
    ready or is under maintenance, or its GPU is unhealthy. `whole` counts the free GPUs of which no
    share is taken.
    """

    whole: int | None
    capacity: float
    allocated: float
    occupied: float
    free: float
    unusable: float
    short: float


def room_on(nodes: Iterable[Node], resource: str, takes_tasks: Callable[[Node], bool]) -> Room:
    capacity = allocated = occupied = free = short = whole = 0
    for node in nodes:
        has = node.capacity.units.get(resource, 0)
        ours, foreign = node.allocated.get(resource, 0), node.occupied.get(resource, 0)
        capacity, allocated, occupied = capacity + has, allocated + ours, occupied + foreign
        left = has - ours - foreign
        short -= min(left, 0)
        if left <= 0 or not takes_tasks(node):
            continue
        if resource == GPU:
            devices = enumerate(node.layout.free)
            healthy = [each for n, each in devices if each > 0 and n not in node.unhealthy_devices]
            left = min(left, sum(healthy))
            whole += min(healthy.count(WHOLE_GPU), left // WHOLE_GPU)
        free += left
    unusable = capacity + short - allocated - occupied - free
    amounts = capacity, allocated, occupied, free, unusable, short
    return Room(whole if resource == GPU else None, *(to_number(resource, n) for n in amounts))
