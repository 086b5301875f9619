"""What a task really gets. An exclusive one gets all that its node has, less foreign work."""

from collections import defaultdict

import numpy as np

from allotd.events.quantities import Resources
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.gangs import Binding
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.quotas import never_allowed
from allotd.projections.fit.requests import GroupRequest, PlacementRequest
from allotd.projections.state.quotas import Breach
from allotd.projections.state.totals import Totals, add, minus, total
from allotd.projections.state.whole_nodes import whole_node


def granted(table: NodeTable, binding: Binding) -> tuple[Resources, tuple[int, ...]]:
    """The resources and the devices that the task is given."""
    asked = binding.task_class.resources
    if not asked.exclusive:
        return asked, binding.location.devices
    whole, devices = whole_node(table.state.nodes[table.ids[binding.location.row]])
    if whole.gpu < asked.gpu:
        return Resources({**whole.units, "gpu": asked.gpu}), binding.location.devices
    return whole, devices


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


def least_demand(request: PlacementRequest) -> Totals:
    """The least of each resource that it could be granted, wherever it goes."""
    if not (request.is_exclusive or (request.others and len(request.parts) > 1)):
        return request.demand
    required: Totals = {}
    spare: defaultdict[str, list[int]] = defaultdict(list)
    spare_tasks = 0
    for part in request.parts:
        count = part.required + min(part.spare, request.others)
        spare_tasks += count - part.required
        for name, costs in _least_grants(request, part, count).items():
            required[name] = required.get(name, 0) + sum(costs[: part.required])
            spare[name] += costs[part.required :]
    for name, costs in spare.items():
        free_of_charge = spare_tasks - len(costs)
        required[name] += sum(sorted(costs)[: max(request.others - free_of_charge, 0)])
    return required


def never_granted(request: PlacementRequest) -> Breach | None:
    """A quota that it would exceed on any nodes, even in an idle queue."""
    table, job = request.table, request.job
    queue = table.state.queues[job.queue]
    if not any(queue.quotas_on(job)):
        return None
    if found := never_allowed(queue, job, least_demand(request)):
        return found
    # One node may have too many cores, and the only other too many GPUs.
    for _, task_class, required, _ in request.parts:
        if required and task_class.resources.exclusive:
            usable = table.room_for(task_class, empty=True) > 0
            cheap = usable & affordable(request)
            if np.count_nonzero(cheap) < required <= np.count_nonzero(usable):
                node = table.state.nodes[table.ids[int(np.argmax(usable & ~cheap))]]
                return never_allowed(queue, job, whole_node(node)[0].units)
    return None


def _least_grants(
    request: PlacementRequest, part: GroupRequest, count: int
) -> dict[str, list[int]]:
    """By resource, the cost of a group's first tasks. Each exclusive one needs another node."""
    table, asked = request.table, part.task_class.resources
    grants = {name: [units] * count for name, units in asked.items()}
    if not asked.exclusive:
        return grants
    usable = table.room_for(part.task_class, empty=True) > 0
    for name, column in table.columns.items():
        least = np.sort(table.whole[column][usable])[:count].clip(min=asked.get(name, 0)).tolist()
        grants[name] = least + [asked.get(name, 0)] * (count - len(least))
    return grants


def affordable(request: PlacementRequest) -> NodeMask:
    """The nodes that its quotas would allow one exclusive task, if nothing else ran."""
    table, job = request.table, request.job
    nodes = table.exists.copy()
    for quota in table.state.queues[job.queue].quotas_on(job):
        for name in quota.limit.keys() & table.columns.keys():
            nodes &= table.whole[table.columns[name]] <= quota.limit[name]
    return nodes
