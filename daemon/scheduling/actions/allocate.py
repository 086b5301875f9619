"""`allocate`: place admitted work in order, pass over what does not fit, and reserve for it."""

from typing import Any

from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.placement.order import in_order
from allotd.daemon.scheduling.placement.reservations import Reservations


def run(cycle: Cycle) -> None:
    backlog = cycle.backlog
    blocked, over_quota = cycle.verdicts.blocked, cycle.verdicts.over_quota
    wanted = cycle.waiting() & ~blocked & ~over_quota
    wanted[: len(cycle.unhindered)] |= cycle.unhindered
    reservations = Reservations(cycle)
    reservations.revise(by_search=False)
    reservations.make_next(untried=wanted)
    if cycle.halted:
        return
    ordinary = placing.ordinary(cycle)
    for eq_class in in_order(cycle, wanted, lambda queue: queue.allocated):
        request = cycle.request(eq_class)
        reservers = placing.usable_reservations(cycle, request)
        if request.job.spec.moldable:
            request = placing.widest(cycle, request, reservers)
        found = placing.find_bindings(cycle, request, reservers)
        if isinstance(found, list):
            cycle.admit(request.job)
            placing.place_head(cycle, eq_class, request, found)
        elif request.unfinished or request.unaffordable:
            wanted[eq_class.index] = False
            _turn_back(cycle, [eq_class.index])
        else:
            alone = found or request.kept_out
            stuck = (
                [eq_class.index] if alone else backlog.no_easier_than(eq_class, wanted & ordinary)
            )
            (over_quota if found else blocked)[stuck] = True
            wanted[stuck] = False
            _turn_back(cycle, stuck)
            cycle.verdicts.tried_reserved_room[eq_class.index] = found is None
            if reservations.is_overdue(eq_class):
                reservations.make_next(untried=wanted)
        tasks = request.size if isinstance(found, list) else len(request.parts)
        if not cycle.spend(placing.EFFORT_PER_TASK * tasks + request.wasted):
            return
    reservations.make_next(untried=wanted)
    reservations.revise(by_search=True)


def _turn_back(cycle: Cycle, classes: Any) -> None:
    """Those that are not admitted go to the gate in the next cycle."""
    if not cycle.backlog.facts.admitted[classes].all():
        cycle.verdicts.turned_back[classes] = True
        cycle.wake(cycle.now)
