"""Whether waiting work could start at all, if nothing else ran."""

import numpy as np

from allotd.projections.fit.quotas import never_allowed
from allotd.projections.fit.requests import PlacementRequest


def is_infeasible(request: PlacementRequest) -> bool:
    """Whether it is too large for a limit, or for the cluster with every node in service."""
    queue = request.table.state.queues[request.job.queue]
    return bool(never_allowed(queue, request.job, request.demand)) or not request.could_ever_fit()


def needs_unready_node(request: PlacementRequest) -> bool:
    """Whether feasible work needs a node that is cordoned, draining or lost."""
    table = request.table
    if np.array_equal(table.ready, table.exists):
        return False
    return not request.room(empty=True, among=table.ready).enough.any()


def most_that_fit(request: PlacementRequest, *, empty: bool) -> int:
    """An upper bound on how many of its tasks fit together, now or in an empty cluster."""
    usable = request.room(empty=empty).usable
    return int((usable if empty else usable * request.open_domains()).max(initial=0))
