"""What an exclusive task is granted of its node."""

from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.state.nodes import Node
from allotd.projections.state.totals import minus


def whole_node(node: Node) -> tuple[Resources, tuple[int, ...]]:
    """Its resources and its devices, less foreign work and unhealthy GPUs."""
    layout = node.layout
    foreign = (pieces for id, pieces in layout.pieces.items() if not node.allocations[id].job)
    busy = {device for pieces in foreign for device, _ in pieces}.union(node.unhealthy_devices)
    devices = tuple(device for device in range(len(layout.free)) if device not in busy)
    left = minus(node.capacity.units, node.occupied)
    left["gpu"] = len(devices) * WHOLE_GPU
    return Resources({name: units for name, units in left.items() if units > 0}), devices
