"""`allocate`: place admitted work in order, pass over what does not fit, and reserve for it."""

from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.placement.order import in_order
from allotd.daemon.scheduling.placement.reservations import Reservations


def run(cycle: Cycle) -> None:
    backlog = cycle.backlog
    closed, capped = backlog.flag("closed"), backlog.flag("capped")
    wanted = cycle.waiting() & ~closed & ~capped
    reservations = Reservations(cycle)
    reservations.make_next(untried=wanted)
    if cycle.halted:
        return
    ordinary = placing.ordinary(cycle)
    for line in in_order(cycle, wanted, lambda queue: queue.allocated):
        party = cycle.party(line)
        found = placing.find_seats(cycle, party, placing.usable_holds(cycle, party))
        if isinstance(found, list):
            placing.place_head(cycle, line, party, found)
        elif party.unfinished:
            wanted[line.index] = False
        else:
            stuck = [line.index] if found else backlog.no_easier_than(line, wanted & ordinary)
            (capped if found else closed)[stuck] = True
            wanted[stuck] = False
            backlog.flag("hold_tried")[line.index] = found is None
            if reservations.is_overdue(line):
                reservations.make_next(untried=wanted)
        tasks = party.size if isinstance(found, list) else len(party.members)
        if not cycle.spend(placing.EFFORT_PER_TASK * tasks + party.wasted):
            return
    reservations.make_next(untried=wanted)
    reservations.revise()
