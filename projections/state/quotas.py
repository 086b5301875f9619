"""Quotas: the limits that a queue sets on its jobs, or on some of them.

To add a kind, give `QueueConfig` a field, subclass `Quota`, and list the class in `SCOPED_QUOTAS`.
Admission, placement, preemption, `why` and the audit all find it there.
"""

from collections.abc import Mapping
from copy import copy
from typing import ClassVar, NamedTuple, Self

from msgspec import Struct

from allotd.events.config import QueueConfig
from allotd.events.quantities import describe, scale
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import Totals, add, add_under

Amounts = Mapping[str, int]


class Usage(Struct, eq=False, kw_only=True):
    """What some jobs take."""

    allocated: Totals = {}
    leaving: Totals = {}
    """The part of `allocated` that is stopping."""
    reserved: Totals = {}
    nominated: Totals = {}
    """The part of `reserved` that evictions are freeing."""
    by_priority: dict[int, Totals] = {}
    """What is allocated, or committed to admitted jobs."""

    def cost(self, job: Job, demand: Amounts) -> Amounts:
        """What placing `demand` for this job would add."""
        return demand

    def copy(self) -> Self:
        """A copy that can be charged without changing this one."""
        twin = copy(self)
        twin.allocated, twin.leaving = self.allocated.copy(), self.leaving.copy()
        twin.reserved, twin.nominated = self.reserved.copy(), self.nominated.copy()
        twin.by_priority = {level: load.copy() for level, load in self.by_priority.items()}
        return twin


class ScopeUsage(Usage, eq=False):
    """What the jobs in one scope of a quota take, such as those of one user."""

    @property
    def is_empty(self) -> bool:
        return not (self.by_priority or self.leaving or self.reserved)

    def charge(self, job: Job, units: Amounts, sign: int) -> None:
        add(self.allocated, units, sign)
        add_under(self.by_priority, job.priority, units, sign)

    def commit(self, job: Job, units: Amounts, sign: int) -> None:
        add_under(self.by_priority, job.priority, units, sign)

    def mark_leaving(self, job: Job, units: Amounts, sign: int) -> None:
        add(self.leaving, units, sign)

    def nominate(self, job: Job, units: Amounts, sign: int) -> None:
        """Only nominations count here. A reservation binds only the queue's own max."""
        add(self.reserved, units, sign)
        add(self.nominated, units, sign)


class Quota(Struct, eq=False):
    """One limit, with what counts against it. Jobs that have the same `scope` share it."""

    KEY: ClassVar[str]
    """Its name in the config."""
    TITLE: ClassVar[str]
    """Its name in a sentence."""
    SUBJECT: ClassVar[str]
    """Whose usage it counts, in a sentence. `{}` stands for the scope."""
    EVICTS: ClassVar[bool] = True
    """Whether a job that it blocks may evict others in its scope to get under it."""
    USAGE: ClassVar[type[ScopeUsage]] = ScopeUsage

    queue: str
    scope: str
    limit: Amounts
    usage: Usage

    @classmethod
    def is_set(cls, spec: QueueConfig) -> bool:
        return bool(cls.limit_of(spec, ""))

    @classmethod
    def limit_of(cls, spec: QueueConfig, scope: str) -> Amounts:
        limit: Amounts = getattr(spec, cls.KEY).units
        return limit

    @staticmethod
    def scope_of(job: Job) -> str | None:
        """None if the quota does not apply to the job. Scopes are users' names, or empty."""
        return ""

    @staticmethod
    def describe(resource: str, units: int) -> str:
        return describe(resource, units)

    @property
    def id(self) -> tuple[str, str, str]:
        return self.queue, self.KEY, self.scope

    def headroom(self, used: Amounts) -> Totals:
        """What is left of each limited resource. It is negative if the limit was lowered."""
        return {name: most - used.get(name, 0) for name, most in self.limit.items()}

    def breach(self, used: Amounts, job: Job, demand: Amounts) -> "Breach | None":
        """The first resource of which `demand` takes more than the headroom."""
        cost = self.usage.cost(job, demand)
        for name, left in self.headroom(used).items():
            if cost.get(name, 0) > max(left, 0):
                return Breach(self, name, used.get(name, 0), cost[name])
        return None


class Breach(NamedTuple):
    quota: Quota
    resource: str
    used: int
    wanted: int

    @property
    def limit(self) -> int:
        return self.quota.limit[self.resource]

    @property
    def is_queue_max(self) -> bool:
        return isinstance(self.quota, QueueMax)


class QueueMax(Quota, eq=False):
    """A queue's `max`. The queue's own totals are what counts against it."""

    KEY = "max"
    TITLE = "max"


class UserMax(Quota, eq=False):
    KEY = "user_max"
    TITLE = "max for one user"
    SUBJECT = "user {}"

    @classmethod
    def is_set(cls, spec: QueueConfig) -> bool:
        return bool(spec.user_max or spec.users)

    @classmethod
    def limit_of(cls, spec: QueueConfig, scope: str) -> Amounts:
        """An entry in `users` overrides only the resources that it names."""
        own = spec.users.get(scope) if spec.users else None
        return {**spec.user_max.units, **own.units} if own else spec.user_max.units

    @staticmethod
    def scope_of(job: Job) -> str:
        return job.account


_JOBS = "jobs"
ONE_JOB = {_JOBS: scale(_JOBS)}


class JobCount(ScopeUsage, eq=False):
    """Counts jobs in place of resources. A job runs while any of its tasks takes room."""

    running: dict[str, int] = {}
    """The priority that each running job is counted at."""
    nominees: set[str] = set()

    @property
    def is_empty(self) -> bool:
        return not (self.by_priority or self.nominees)

    def cost(self, job: Job, demand: Amounts) -> Amounts:
        return {} if job.id in self.running else ONE_JOB

    def copy(self) -> Self:
        twin = super().copy()
        twin.running, twin.nominees = self.running.copy(), self.nominees.copy()
        return twin

    def charge(self, job: Job, units: Amounts, sign: int) -> None:
        self._count(job, -1)
        if sign > 0:
            self.running[job.id] = job.priority
        elif not job.active:
            self.running.pop(job.id, None)
        self._count(job, 1)

    def commit(self, job: Job, units: Amounts, sign: int) -> None:
        super().commit(job, ONE_JOB, sign)

    def mark_leaving(self, job: Job, units: Amounts, sign: int) -> None:
        """A job keeps its place until its last task has ended."""

    def nominate(self, job: Job, units: Amounts, sign: int) -> None:
        self._count(job, -1)
        (self.nominees.add if sign > 0 else self.nominees.discard)(job.id)
        self._count(job, 1)

    def _count(self, job: Job, sign: int) -> None:
        if job.id in self.running:
            add(self.allocated, ONE_JOB, sign)
            add_under(self.by_priority, self.running[job.id], ONE_JOB, sign)
        elif job.id in self.nominees:
            super().nominate(job, ONE_JOB, sign)


class UserMaxJobs(Quota, eq=False):
    KEY = "user_max_jobs"
    TITLE = "max for one user"
    SUBJECT = "user {}"
    EVICTS = False
    USAGE = JobCount

    @classmethod
    def limit_of(cls, spec: QueueConfig, scope: str) -> Amounts:
        return {} if spec.user_max_jobs is None else {_JOBS: spec.user_max_jobs * scale(_JOBS)}

    @staticmethod
    def scope_of(job: Job) -> str:
        return job.account

    @staticmethod
    def describe(resource: str, units: int) -> str:
        jobs = units // scale(_JOBS)
        return f"{jobs} running job{'s' * (jobs != 1)}"


class NonPreemptibleMax(Quota, eq=False):
    KEY = "non_preemptible_max"
    TITLE = "max for non-preemptible work"
    SUBJECT = "non-preemptible work"
    EVICTS = False

    @staticmethod
    def scope_of(job: Job) -> str | None:
        return None if job.spec.preemptible else ""


class UnguaranteedRoom(NonPreemptibleMax, eq=False):
    """The default of `non_preemptible_max`: the room that is not guaranteed to other queues.

    What the non-preemptible work of other queues has borrowed of that room counts as used.
    """

    TITLE = "room for non-preemptible work, after other queues' guarantees,"

    @property
    def id(self) -> tuple[str, str, str]:
        return self.queue, "unguaranteed", ""


SCOPED_QUOTAS: tuple[type[Quota], ...] = (UserMax, UserMaxJobs, NonPreemptibleMax)
