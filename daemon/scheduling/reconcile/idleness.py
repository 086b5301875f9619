"""Marks the tasks whose GPUs are idle, and notes when they may be taken back."""

import math

from allotd.daemon.scheduling.cache.timers import Timers
from allotd.daemon.scheduling.cycle import DECISIONS_PER_CYCLE, Cycle
from allotd.events.decisions import AllocationMarkedIdle
from allotd.projections.state.cluster import Changes, State


class IdleWatch:
    """It serves one config, and does nothing unless that has an `idle_timeout`."""

    def __init__(self, state: State) -> None:
        self._is_on = any(queue.idle_timeout < math.inf for queue in state.queues.values())
        self._unseen = list(state.allocations) if self._is_on else []
        self._timers = Timers()

    def run(self, cycle: Cycle, changes: Changes) -> None:
        if not self._is_on:
            return
        state, takeable = cycle.state, cycle.caches.idle_tasks
        for id in (*self._unseen, *changes.allocations):
            takeable.pop(id, None)
            self._timers.set(id, _due(state, id))
        self._unseen = []
        for id in list(self._timers.expired(cycle.now, DECISIONS_PER_CYCLE)):
            if _due(state, id) > cycle.now:
                continue
            if state.allocations[id].marked_idle < math.inf:
                takeable[id], cycle.caches.idle_sweep.outdated = None, True
            elif not cycle.stopping.get(state.allocations[id].job or ""):
                cycle.decide(id, AllocationMarkedIdle())
            else:
                self._timers.set(id, cycle.now + 1)
        cycle.wake(self._timers.next_at)


def _due(state: State, id: str) -> float:
    task, job = state.allocations.get(id), state.job_of(id)
    if not (task and job and task.live and task.resources.gpu and job.queue in state.queues):
        return math.inf
    since = task.marked_idle if task.marked_idle < math.inf else task.idle_since
    return since + state.queues[job.queue].idle_timeout
