"""How long each user's latest jobs ran. Only runs that have ended are here."""

import math
from collections.abc import Hashable

from msgspec import Struct

from allotd.projections.state.jobs import Job

UNKNOWN_SECONDS = 3600.0

_RUNS_KEPT = 5
_KINDS_PER_USER = 256
# Below this, a run is mostly the cost of starting, and would drag a geometric mean toward zero.
_SHORTEST_SECONDS = 10.0


class RunTimes(Struct):
    by_account: dict[str, dict[Hashable, tuple[float, ...]]] = {}
    of_anyone: tuple[float, ...] = ()

    def learn(self, job: Job, seconds: float) -> None:
        known, seconds = (
            self.by_account.setdefault(job.account, {}),
            max(seconds, _SHORTEST_SECONDS),
        )
        for kind in _kinds(job):
            known[kind] = (*known.pop(kind, ()), seconds)[-_RUNS_KEPT:]
        self.of_anyone = (*self.of_anyone, seconds)[-_RUNS_KEPT:]
        while len(known) > _KINDS_PER_USER:
            del known[next(iter(known))]

    def like(self, job: Job) -> tuple[float, ...]:
        """Its user's last runs of the same limit and size, or else the same limit, or else any."""
        if known := self.by_account.get(job.account):
            for kind in _kinds(job):
                if kind in known:
                    return known[kind]
        return ()

    def estimate(self, job: Job) -> float | None:
        """The geometric mean of those, within its limit."""
        runs = self.like(job)
        return min(_geometric_mean(runs), job.time_limit) if runs else None

    @property
    def usual(self) -> float:
        """How long a job is taken to run if it has no limit, and its user has no past."""
        return _geometric_mean(self.of_anyone) if self.of_anyone else UNKNOWN_SECONDS


def _geometric_mean(runs: tuple[float, ...]) -> float:
    return math.pow(math.prod(runs), 1 / len(runs))


def _kinds(job: Job) -> tuple[Hashable, ...]:
    return (job.time_limit, job.spec.tasks[0].resources, job.minimum), job.time_limit, None
