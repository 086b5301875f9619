"""`preempt`: evict lower priorities in the same queue."""

import math

import numpy as np

from allotd.daemon.scheduling.actions.eviction import EvictionRight, evict_for, sweep
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.preemption.search import VictimFilter
from allotd.projections.fit.requests import PlacementRequest


def run(cycle: Cycle) -> None:
    sweep(cycle, cycle.caches.preempt_sweep, cycle.verdicts.tried_preempt, _candidates, _evict)


def _evict(cycle: Cycle, request: PlacementRequest) -> bool:
    return evict_for(cycle, request, _right(cycle, request))


def _candidates(cycle: Cycle, classes: ClassMask) -> ClassMask:
    running = cycle.running.facts
    evictable = running.staying & running.preemptible
    lowest = np.full(len(cycle.backlog.queue_numbers), math.inf)
    np.minimum.at(lowest, running.queue[evictable], running.priority[evictable].astype(float))
    candidates: ClassMask = cycle.backlog.facts.priority > lowest[cycle.backlog.facts.queue]
    return candidates


def _right(cycle: Cycle, request: PlacementRequest) -> EvictionRight:
    running, job = cycle.running.facts, request.job
    takeable = running.staying & running.preemptible & (running.priority < job.priority)
    takeable &= running.queue == cycle.backlog.queue_number(job.queue)
    return EvictionRight(
        VictimFilter("preempt", takeable, running.priority.astype(float)),
        lambda victim: "priority",
    )
