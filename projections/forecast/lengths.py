"""How long tasks are taken to run, from their limits and from runs that have ended."""

import math
from statistics import median

from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job
from allotd.projections.state.run_times import UNKNOWN_SECONDS, RunTimes

# A cautious guess at a run with no limit is this many times the likely one.
_CAUTION = 3


class Lengths:
    """If `cautious`, each task uses up its time limit."""

    def __init__(self, run_times: RunTimes, *, cautious: bool) -> None:
        self._run_times, self._cautious = run_times, cautious

    def whole(self, job: Job, elapsed: float = 0) -> float:
        """The median of its user's like runs that lasted longer than it has so far."""
        limit, runs = job.time_limit, self._run_times.like(job)
        if limit < math.inf and (self._cautious or not runs):
            return limit
        longer = [seconds for seconds in runs if seconds > elapsed]
        guess = median(longer) if longer else max(2 * elapsed, 0 if runs else UNKNOWN_SECONDS)
        return min(guess * (_CAUTION if self._cautious else 1), limit)

    def left(self, job: Job, task: Allocation, now: float) -> float:
        if task.status == "stopping":
            return job.grace
        elapsed = max(now - task.timed_from, 0)
        return max(self.whole(job, elapsed) - elapsed, 1)
