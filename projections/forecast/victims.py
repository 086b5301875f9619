"""Whom a waiting job could evict, roughly."""

import math
from collections.abc import Mapping

from allotd.projections.fit.fair_share import Branch, ReclaimCheck, staying, within_guarantee
from allotd.projections.forecast.floor import Run
from allotd.projections.forecast.lines import Line
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job


class Rights:
    """They are judged by what the queues hold as the forecast begins."""

    def __init__(self, state: State) -> None:
        self._state, self._config = state, state.config
        shares = (Branch(each).share(staying, state.capacity) for each in state.queues.values())
        self._highest_share = max(shares) if "fair_share" in self._config.evict_for else 0

    def has_any(self, line: Line) -> bool:
        return line.job.spec.preempts and (self._preempts(line.job) or self._reclaims(line))

    def victims(self, line: Line, runs: Mapping[int, Run]) -> dict[int, float]:
        """By run, its rank. The lowest go first."""
        state, job = self._state, line.job
        home, lenders = state.queues[job.queue], set[str]()
        for path, queue in state.queues.items() if self._reclaims(line) else ():
            if queue is not home and queue.allocated:
                check = ReclaimCheck(
                    home, queue, line.demand, state.capacity, self._config.evict_for
                )
                if check.permits(lambda _: line.demand):
                    lenders.add(path)
        below = job.priorities.in_evictions if self._preempts(job) else -math.inf
        return {
            number: -number
            for number, (other, *_) in runs.items()
            if other.spec.preemptible
            if other.queue in lenders
            or (other.queue == job.queue and other.priorities.in_evictions < below)
        }

    def _preempts(self, job: Job) -> bool:
        config, levels = self._config, self._state.queues[job.queue].by_priority
        is_asked = "priority" in config.evict_for or job.spec.pods
        is_allowed = is_asked and "preempt" in config.actions
        return bool(is_allowed and levels and min(levels) < job.priorities.in_evictions)

    def _reclaims(self, line: Line) -> bool:
        state, home = self._state, self._state.queues[line.job.queue]
        if "reclaim" not in self._config.actions or home.allocated == state.allocated:
            return False
        return any(
            ("guarantee" in self._config.evict_for and within_guarantee(queue, line.demand))
            or Branch(queue).share(staying, state.capacity, line.demand) < self._highest_share
            for queue in home.lineage()
        )
