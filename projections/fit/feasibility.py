"""Whether waiting work could start at all, if nothing else ran."""

import numpy as np

from allotd.projections.fit.gangs import Party
from allotd.projections.fit.quotas import never_allowed


def is_infeasible(party: Party) -> bool:
    """Whether it is too large for a limit, or for the cluster with every node in service."""
    queue = party.table.state.queues[party.job.queue]
    return bool(never_allowed(queue, party.job, party.demand)) or not party.could_ever_fit()


def is_stranded(party: Party) -> bool:
    """Whether feasible work needs a node that is cordoned, draining or lost."""
    table = party.table
    if np.array_equal(table.ready, table.exists):
        return False
    return not party.room(empty=True, among=table.ready).enough.any()


def most_that_fit(party: Party, *, empty: bool) -> int:
    """An upper bound on how many of its tasks fit together, now or in an empty cluster."""
    usable = party.room(empty=empty).usable
    return int((usable if empty else usable * party.open_domains()).max(initial=0))
