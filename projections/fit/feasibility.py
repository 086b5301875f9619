"""Whether waiting work could start at all, if nothing else ran."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from allotd.projections.fit.labels import Mask
from allotd.projections.fit.quotas import never_allowed
from allotd.projections.fit.seating import Party
from allotd.projections.fit.shapes import Shape

Amounts = NDArray[Any]


def is_infeasible(party: Party) -> bool:
    """Whether it is too large for a limit, or for the cluster with every node in service."""
    queue = party.table.state.queues[party.job.queue]
    return bool(never_allowed(queue, party.job, party.demand)) or not party.could_ever_fit()


def is_stranded(party: Party) -> bool:
    """Whether feasible work needs a node that is cordoned, draining or lost."""
    table = party.table
    if np.array_equal(table.ready, table.exists):
        return False
    rooms = _empty_rooms(party, table.ready)
    enough = _most(party, rooms) >= party.size
    for member in party.members:
        enough &= rooms[member.shape] >= member.required
    if not party.others:
        for column, units in table.in_columns(party.demand):
            enough &= _by_domain(party, table.capacity[column] * table.ready.astype(float)) >= units
    return not enough.any()


def most_that_fit(party: Party) -> int:
    """An upper bound on how many of its tasks an empty cluster could take together."""
    return int(_most(party, _empty_rooms(party, party.table.exists)).max(initial=0))


def _empty_rooms(party: Party, among: Mask) -> dict[Shape, Amounts]:
    shapes = dict.fromkeys(member.shape for member in party.members)
    return {s: _by_domain(party, party.table.room_for(s, empty=True) * among) for s in shapes}


def _most(party: Party, rooms: dict[Shape, Amounts]) -> Amounts:
    most: Amounts = np.sum(
        [np.minimum(rooms[m.shape], m.required + m.spare) for m in party.members], axis=0
    )
    return most


def _by_domain(party: Party, amounts: Amounts) -> Amounts:
    """The nodes' amounts, added up for each value of the job's `within` label, or else over all."""
    label = party.job.spec.within
    if label is None:
        return np.array([amounts.sum()])
    by_row, domains = amounts.tolist(), party.table.labels.rows_by_value(label).values()
    return np.array([sum(by_row[row] for row in rows) for rows in domains])
