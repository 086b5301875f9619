"""Whether waiting work could start at all, if nothing else ran."""

import numpy as np

from allotd.projections.fit.exclusive import never_granted
from allotd.projections.fit.requests import PlacementRequest


def is_infeasible(request: PlacementRequest) -> bool:
    """Whether it is too large for a limit, or for the cluster with every node in service."""
    return bool(never_granted(request)) or not request.could_ever_fit()


def needs_unready_node(request: PlacementRequest) -> bool:
    """Whether feasible work needs a node that is out of service, or an unhealthy GPU."""
    table = request.table
    if not table.unhealthy and np.array_equal(table.ready, table.exists):
        return False
    return not request.room(empty=True, among=table.ready).enough.any()


def waits_for_more_than_room(request: PlacementRequest) -> bool:
    """Whether feasible work needs a node to return, a window to end, or neighbours to change."""
    table = request.table
    for part in request.parts:
        rules = part.task_class.neighbours
        # In a gang, what a task must be near may come with it.
        if part.required and (request.size == 1 or rules is None or rules.may_be_first):
            passing = request.narrowed(part.task_class, table.ready)
            room = table.room_for(part.task_class, empty=True) if request.kept_out else None
            if room is not None and room[passing].sum() < part.required:
                return True
    return needs_unready_node(request)


def most_that_fit(request: PlacementRequest, *, empty: bool) -> int:
    """An upper bound on how many of its tasks fit together, now or in an empty cluster."""
    usable = request.room(empty=empty).usable
    return int((usable if empty else usable * request.open_domains()).max(initial=0))
