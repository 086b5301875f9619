"""Which of a queue's jobs of one priority goes first, for the scheduler and for forecasts.

The constants are times that matter to people. None is fitted to a site.
"""

import math
from typing import TypeVar

import numpy as np

from allotd.projections.fit.timeline import Floats
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import dominant_share

Hours = TypeVar("Hours", float, Floats)

AHEAD_HOURS = 2
"""What is held now counts as if it would be held this much longer."""
OLD_SECONDS = 36 * 3600
"""Jobs that have waited this long go first, oldest first."""
OLD = 1e6
"""Their urgency is above this, and no other is."""
FLOOD_REQUESTS = 20
"""A user with more than this waiting, and no less use than their rivals, floods the queue."""

# Jobs that came this lately came together, so past use decides between them.
_TOGETHER_SECONDS = 60
# Waits and runs below this feel alike.
_NOTICED_SECONDS = 600
FLOODING = _NOTICED_SECONDS / (86_400 + _NOTICED_SECONDS)
"""The urgency of such a user's work: that of a job of a day, which has only just come."""
# Having had the whole cluster for this long weakens a user's claim by 30%.
_HEAVY_HOURS = 10
_USUAL_RESERVE_AFTER = 300


def urgency(waited: Floats, estimate: Floats) -> Floats:
    """How many times longer the job would have taken than it needs to, if it started now."""
    slowdown = (np.maximum(waited, _TOGETHER_SECONDS) + _NOTICED_SECONDS) / (
        estimate + _NOTICED_SECONDS
    )
    return np.where(waited >= OLD_SECONDS, OLD + waited, slowdown)


def discount(hours_used: Hours) -> Hours:
    """What a user's urgency is multiplied by."""
    factor: Hours = (1 + hours_used / _HEAVY_HOURS) ** -0.5
    return factor


def hours_used(state: State, account: str, now: float) -> float:
    """For how many hours the user has had the whole cluster of late, as that fades."""
    ledger, capacity = state.ledger, state.capacity
    if (used := ledger.users.get(account)) is None:
        return 0
    past = ledger.hours(ledger.share(used, capacity, now))
    return past + AHEAD_HOURS * dominant_share(used.holding, capacity)


def estimate_and_patience(state: State, job: Job) -> tuple[float, float]:
    """How long it is expected to run, and how long it waits before room is reserved for it.

    A reservation idles nodes, which a job that is known to run for long can do without for longer.
    """
    after, learned = float(state.config.reserve_after), state.run_times.estimate(job)
    if learned is None:
        return job.time_limit if job.time_limit < math.inf else state.run_times.usual, after
    longer = min(3 * learned, OLD_SECONDS) * min(after / _USUAL_RESERVE_AFTER, 1)
    return learned, after if job.priority > 0 else max(after, longer)
