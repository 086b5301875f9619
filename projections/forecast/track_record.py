"""How true forecasts have turned out, which is also what sets `latest`."""

import math
from collections import deque
from typing import NamedTuple

from allotd.projections.forecast.outlook import Outlook
from allotd.projections.state.jobs import Job

CLOSE_SECONDS = 600
"""A start this near to `likely` counts as foreseen."""

_HOLDS = 0.9
_FEWEST_SAMPLES = 30
_SAMPLES = 500
_ROUGH_MARGIN = 2


class Times(NamedTuple):
    likely: float
    latest: float


class TrackRecord:
    """It keeps each waiting job's first forecast, until the job starts."""

    def __init__(self) -> None:
        self.first: dict[str, tuple[float, Times]] = {}
        """By job: from when its wait counts, and what was said."""
        self.judged = self.close = self.in_time = 0
        self._errors: deque[float] = deque(maxlen=_SAMPLES)
        self._margin: float | None = None

    @property
    def needs_caution(self) -> bool:
        """Until enough jobs have waited, `latest` is the start if all tasks use up their limits."""
        return len(self._errors) < _FEWEST_SAMPLES

    def times(self, outlook: Outlook, job: Job) -> Times | None:
        if (likely := outlook.likely.get(job.id)) is None:
            return None
        since = max(outlook.made, job.not_before)
        if likely <= since:
            latest = likely
        elif self.needs_caution:
            latest = outlook.cautious.get(job.id, since + (likely - since) * _ROUGH_MARGIN)
        else:
            if self._margin is None:
                self._margin = sorted(self._errors)[int(_HOLDS * len(self._errors))]
            latest = since + (likely - since + CLOSE_SECONDS) * self._margin - CLOSE_SECONDS
        promised = (job.reserved and job.reserved.starts) or math.inf
        return Times(likely, max(likely, min(latest, promised)))

    def note(self, outlook: Outlook, job: Job) -> None:
        if job.id not in self.first and (times := self.times(outlook, job)):
            self.first[job.id] = max(outlook.made, job.not_before), times

    def judge(self, job: str, started: float) -> None:
        """One that started at once did not wait, and is not counted."""
        if (first := self.first.pop(job, None)) and started > first[0] + 1:
            since, (likely, latest) = first
            self.judged += 1
            self.close += abs(started - likely) <= CLOSE_SECONDS
            self.in_time += started <= latest + 1
            self._errors.append(
                (started - since + CLOSE_SECONDS) / (likely - since + CLOSE_SECONDS)
            )
            self._margin = None
