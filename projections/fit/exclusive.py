"""What a task really gets. An exclusive one gets all that its node has, less foreign work."""

from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.fit.gangs import Binding
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.state.totals import Totals, add, minus, total


def granted(table: NodeTable, binding: Binding) -> tuple[Resources, tuple[int, ...]]:
    """Its resources and its devices."""
    asked = binding.task_class.resources
    if not asked.exclusive:
        return asked, binding.location.devices
    node = table.state.nodes[table.ids[binding.location.row]]
    layout = node.layout
    foreign = (pieces for id, pieces in layout.pieces.items() if not node.allocations[id].job)
    busy = {device for pieces in foreign for device, _ in pieces}.union(node.unhealthy_devices)
    devices = tuple(device for device in range(len(layout.free)) if device not in busy)
    left = minus(node.capacity.units, node.occupied)
    left["gpu"] = len(devices) * WHOLE_GPU
    if left["gpu"] < asked.gpu:
        left["gpu"], devices = asked.gpu, binding.location.devices
    return Resources({name: units for name, units in left.items() if units > 0}), devices


def granted_demand(table: NodeTable, bindings: list[Binding]) -> Totals:
    return total(granted(table, binding)[0].units for binding in bindings)


def largest_demand(request: PlacementRequest) -> Totals:
    """The most that it could be granted, wherever it goes."""
    if not request.is_exclusive:
        return request.demand
    table, demand = request.table, dict(request.demand)
    for part in request.parts:
        if part.task_class.resources.exclusive:
            allowed = table.allowed(part.task_class.node_constraints)
            largest = table.capacity[:, allowed].max(axis=1, initial=0).tolist()
            sizes = {name: largest[column] for name, column in table.columns.items()}
            more = {n: u for n, u in minus(sizes, part.task_class.resources).items() if u > 0}
            add(demand, more, part.required + min(part.spare, request.others))
    return demand
