"""`preempt`: evict lower priorities in the same queue. Unless `evict_for` lists `priority`, only
pods do so, and only to pods.
"""

import math

import numpy as np

from allotd.daemon.scheduling.actions.eviction import EvictionRight, evict_for, sweep
from allotd.daemon.scheduling.cache.running_tasks import TaskMask
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.preemption.search import VictimFilter
from allotd.projections.fit.requests import PlacementRequest


def run(cycle: Cycle) -> None:
    if "priority" in cycle.config.evict_for or cycle.backlog.facts.of_pods.any():
        sweep(cycle, cycle.caches.preempt_sweep, cycle.verdicts.tried_preempt, _candidates, _evict)


def _evict(cycle: Cycle, request: PlacementRequest) -> bool:
    return evict_for(cycle, request, _right(cycle, request))


def _candidates(cycle: Cycle, classes: ClassMask) -> ClassMask:
    running = cycle.running.facts
    evictable, facts = _evictable(cycle), cycle.backlog.facts
    lowest = np.full(len(cycle.backlog.queue_numbers), math.inf)
    np.minimum.at(lowest, running.queue[evictable], running.priority[evictable].astype(float))
    candidates: ClassMask = facts.eviction_priority > lowest[facts.queue]
    return candidates if "priority" in cycle.config.evict_for else candidates & facts.of_pods


def _evictable(cycle: Cycle) -> TaskMask:
    running = cycle.running.facts
    tasks = running.staying & running.preemptible
    return tasks if "priority" in cycle.config.evict_for else tasks & running.is_pod


def _right(cycle: Cycle, request: PlacementRequest) -> EvictionRight:
    running, job = cycle.running.facts, request.job
    takeable = _evictable(cycle) & (running.priority < job.priorities.in_evictions)
    takeable &= running.queue == cycle.backlog.queue_number(job.queue)
    return EvictionRight(
        VictimFilter("preempt", takeable, running.priority.astype(float)),
        lambda victim: "priority",
    )
