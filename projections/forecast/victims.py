"""Whom a waiting job could evict, roughly."""

from collections.abc import Mapping

from allotd.projections.fit.fair_share import ReclaimCheck, within_guarantee
from allotd.projections.forecast.floor import Run
from allotd.projections.forecast.lines import Line
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job


def has_rights(state: State, line: Line) -> bool:
    return line.job.spec.preempts and (_preempts(state, line.job) or _reclaims(state, line))


def victims_of(state: State, line: Line, runs: Mapping[int, Run]) -> dict[int, float]:
    """By run, its rank. The lowest go first."""
    job, reclaims = line.job, _reclaims(state, line)
    home, preempts = state.queues[job.queue], _preempts(state, job)

    def is_takeable(other: Job) -> bool:
        if other.queue == job.queue:
            return preempts and other.priorities.in_evictions < job.priorities.in_evictions
        if not reclaims:
            return False
        rules, queue = state.config.evict_for, state.queues[other.queue]
        check = ReclaimCheck(home, queue, line.demand, state.capacity, rules)
        return check.permits(lambda _: line.demand)

    verdicts: dict[tuple[str, int], bool] = {}
    for run in runs.values():
        if (key := (run.job.queue, run.job.priorities.in_evictions)) not in verdicts:
            verdicts[key] = is_takeable(run.job)
    return {
        number: -number
        for number, run in runs.items()
        if run.job.spec.preemptible and verdicts[run.job.queue, run.job.priorities.in_evictions]
    }


def _preempts(state: State, job: Job) -> bool:
    config, levels = state.config, state.queues[job.queue].by_priority
    is_allowed = "preempt" in config.actions and ("priority" in config.evict_for or job.spec.pods)
    return bool(is_allowed and levels and min(levels) < job.priorities.in_evictions)


def _reclaims(state: State, line: Line) -> bool:
    config, home = state.config, state.queues[line.job.queue]
    if "reclaim" not in config.actions or home.allocated == state.allocated:
        return False
    is_owed = any(within_guarantee(queue, line.demand) for queue in home.lineage())
    return "fair_share" in config.evict_for or (is_owed and "guarantee" in config.evict_for)
