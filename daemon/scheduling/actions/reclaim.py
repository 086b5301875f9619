"""`reclaim`: evict borrowers in other queues, to restore a guarantee or a weighted fair share."""

import math

import numpy as np

from allotd.daemon.scheduling.actions.eviction import Grounds, sweep
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.preemption.search import Terms
from allotd.projections.fit.fair_share import Branch, Contest, staying
from allotd.projections.fit.gangs import Party
from allotd.projections.fit.labels import Mask
from allotd.projections.state.queues import Queue

_JUST_UNDER = 1 - 1e-13


def run(cycle: Cycle) -> None:
    if len(cycle.state.queues) > 1:
        sweep(cycle, "reclaim", _hopeful, _grounds)


def _hopeful(cycle: Cycle, lines: Mask) -> Mask:
    """The lines that would leave their queue under a guarantee, or under some sibling's share."""
    capacity = cycle.state.capacity
    highest: dict[Queue | None, float] = {}
    for queue in cycle.queues.values():
        highest[queue.parent] = max(
            highest.get(queue.parent, 0), Branch(queue).share(staying, capacity)
        )
        if queue.children:
            highest[queue] = Branch(queue, own=True).share(staying, capacity)

    def reach(queue: Queue) -> list[float]:
        levels = [(Branch(member), member.parent) for member in queue.lineage()]
        levels += [(Branch(queue, own=True), queue)] if queue.children else []
        bounds = [cycle.column_of({}, 0)]
        for branch, parent in levels:
            used, most = branch.usage(staying), highest[parent] * branch.weight * _JUST_UNDER
            if branch.share(staying, capacity) < highest[parent]:
                fair = {name: most * units - used.get(name, 0) for name, units in capacity.items()}
                bounds.append(cycle.column_of(fair, 0))
            promised = {n: units - used.get(n, 0) for n, units in branch.queue.guarantee.items()}
            if not branch.own and any(units > 0 for units in promised.values()):
                bounds.append(cycle.column_of(promised, math.inf))
        return [max(column) for column in zip(*bounds, strict=True)]

    return cycle.asking_at_most(lines, reach)


def _grounds(cycle: Cycle, party: Party) -> Grounds | None:
    claimant, capacity = cycle.queues[party.job.queue], cycle.state.capacity
    contests = {}
    for path, queue in cycle.queues.items():
        if queue is not claimant and (queue.allocated or path in cycle.reservers):
            contest = Contest(claimant, queue, party.demand, capacity)
            if contest.rule:
                contests[path] = contest
    cycle.spend(len(cycle.queues) / 2)
    if not contests:
        return None
    numbers = {cycle.backlog.queue_number(path): each for path, each in contests.items()}
    tier = np.full(len(cycle.backlog.queue_numbers), math.inf)
    tier[list(numbers)] = [-contest.share for contest in numbers.values()]
    running = cycle.occupants.facts
    takeable = running["staying"] & running["preemptible"] & (tier[running["queue"]] < math.inf)
    takeable[takeable] = _affordable(cycle, numbers, takeable)
    terms = Terms(
        "reclaim",
        takeable,
        tier[running["queue"]],
        lambda trial, job: contests[job.queue].permits(trial.freed),
    )
    overrides = [job for path, job in cycle.reservers.items() if path in contests]
    return Grounds(terms, lambda victim: contests[victim.queue].rule or "fair_share", overrides)


def _affordable(cycle: Cycle, contests: dict[int, Contest], among: Mask) -> Mask:
    """Leave out the tasks that their queue could not give up even singly."""
    shape = (len(cycle.backlog.queue_numbers), len(cycle.table.free))
    above_guarantee, above_floor = np.full(shape, math.inf), np.full(shape, math.inf)
    for number, contest in contests.items():
        for queue in contest.exposed:
            if queue.guarantee:
                used = staying(queue)
                slack = {name: used.get(name, 0) - units for name, units in queue.guarantee.items()}
                column = cycle.column_of(slack, math.inf)
                above_guarantee[number] = np.minimum(above_guarantee[number], column)
        if contest.rule == "fair_share":
            above_floor[number] = -1
            floor = contest.floor * contest.branch.weight * (1 - 1e-9)
            for name, units in contest.branch.usage(staying).items():
                if whole := cycle.state.capacity.get(name):
                    above_floor[number, cycle.table.columns[name]] = units - floor * whole
    sizes, queues = cycle.occupants.sizes[:, among].T, cycle.occupants.facts["queue"][among]
    affordable: Mask = (sizes <= above_guarantee[queues]).all(axis=1)
    affordable &= (sizes <= above_floor[queues]).any(axis=1)
    return affordable
