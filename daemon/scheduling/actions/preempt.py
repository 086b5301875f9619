"""`preempt`: evict lower priorities in the same queue."""

import math

import numpy as np

from allotd.daemon.scheduling.actions.eviction import Grounds, sweep
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.preemption.search import Terms
from allotd.projections.fit.gangs import Party
from allotd.projections.fit.labels import Mask


def run(cycle: Cycle) -> None:
    sweep(cycle, "preempt", _hopeful, _grounds)


def _hopeful(cycle: Cycle, lines: Mask) -> Mask:
    running = cycle.occupants.facts
    evictable = running["staying"] & running["preemptible"]
    lowest = np.full(len(cycle.backlog.queue_numbers), math.inf)
    np.minimum.at(lowest, running["queue"][evictable], running["priority"][evictable].astype(float))
    hopeful: Mask = cycle.backlog.facts["priority"] > lowest[cycle.backlog.facts["queue"]]
    return hopeful


def _grounds(cycle: Cycle, party: Party) -> Grounds:
    running, job = cycle.occupants.facts, party.job
    takeable = running["staying"] & running["preemptible"] & (running["priority"] < job.priority)
    takeable &= running["queue"] == cycle.backlog.queue_number(job.queue)
    return Grounds(
        Terms("preempt", takeable, running["priority"].astype(float)), lambda victim: "priority"
    )
