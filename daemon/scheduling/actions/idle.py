"""Takes back the GPUs that have stayed idle, for a job that waits for them. A queue's
`idle_timeout` turns it on, whichever actions are listed.
"""

import numpy as np

from allotd.daemon.scheduling.actions.eviction import EvictionRight, evict_for, sweep
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.preemption.dry_run import DryRun
from allotd.daemon.scheduling.preemption.search import VictimFilter
from allotd.projections.fit.node_table import GPU
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.state.jobs import Job


def take_back(cycle: Cycle) -> None:
    if cycle.caches.idle_tasks:
        sweep(cycle, cycle.caches.idle_sweep, cycle.verdicts.tried_idle, _candidates, _evict)


def _candidates(cycle: Cycle, classes: ClassMask) -> ClassMask:
    return np.asarray(cycle.backlog.demand[GPU] > 0)


def _evict(cycle: Cycle, request: PlacementRequest) -> bool:
    running, facts = cycle.running, cycle.running.facts
    idle = np.zeros(len(facts), np.bool_)
    idle[[running.positions[id] for id in cycle.caches.idle_tasks if id in running.positions]] = (
        True
    )
    at_work = set(facts.job[facts.staying & ~idle & (running.sizes[GPU] > 0)].tolist())
    takeable = idle & facts.staying & (facts.job != request.job.seq)

    def permits(dry_run: DryRun, job: Job) -> bool:
        """A gang goes as a whole, so all its GPUs must be idle."""
        return not ((job.is_gang and job.seq in at_work) or job.spared_until > cycle.now)

    victims = VictimFilter("idle", takeable, np.zeros(len(facts)), permits)
    return evict_for(cycle, request, EvictionRight(victims, lambda victim: "idle"))
