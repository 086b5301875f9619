"""Resource hours over a period, by the events' own times.

A late event can correct any part of the past, so a single pass would have to keep every allocation
that ever was. The log is folded twice instead. `Corrections` collects the few things that change
the past: outages, and archived work that is mentioned again. `Meter` can then close each other
allocation when it is archived, and keeps only the live ones with their reports.

Sums are whole units times whole microseconds, so their order can't change them.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from allotd.events.commands import JobSubmitted
from allotd.events.decisions import AllocationArchived, JobArchived, JobPlaced, TokenIssued
from allotd.events.facts import AllocationEnded, AllocationReported
from allotd.events.quantities import WHOLE_GPU, scale
from allotd.events.record import Record
from allotd.projections.history.outages import Outages
from allotd.projections.history.stays import Timeline, allocations_in, microseconds
from allotd.projections.state.totals import Totals, add

Grouping = Literal["queue", "user", "job"]

Key = tuple[str | None, str | None, str | None]
"""A queue, a user and a job."""

_UNITS = scale("cpu"), 2**30, WHOLE_GPU


class Question(Struct, frozen=True):
    """Usage from `since` up to `until`, by the log up to `seq`. A `queue` includes those below."""

    seq: int
    since: datetime | None
    until: datetime
    by: tuple[Grouping, ...]
    queue: str | None = None
    user: str | None = None


class Hours(Struct, frozen=True, gc=False):
    cpu_hours: float
    memory_gib_hours: float
    gpu_hours: float


class UsageRow(Hours, frozen=True):
    """A name is null if the rows are not grouped by it, or if the job was never submitted."""

    queue: str | None
    user: str | None
    job: str | None
    idle: Hours | UnsetType = UNSET


class UsageView(Question, frozen=True, kw_only=True):
    """`foreign` is what belongs to no job. It is not part of `total`, and no filter narrows it.

    `idle` is the part that ended tasks were given and did not use. It is absent if there is none.
    """

    items: list[UsageRow]
    total: Hours
    foreign: Hours
    idle: Hours | UnsetType = UNSET


class Corrections:
    """The first pass, which finds the events that correct earlier usage."""

    def __init__(self) -> None:
        self.outages = Outages()
        self.reopened_allocations: set[str] = set()
        self.reopened_jobs: set[str] = set()

    def apply(self, record: Record[Any]) -> None:
        if isinstance(record.data, Outages.TYPES):
            self.outages.apply(record)
        elif record.archived and isinstance(record.data, AllocationReported | AllocationEnded):
            self.reopened_jobs.update(record.archived.jobs)
            if record.archived.allocation:
                self.reopened_allocations.add(record.subject)


class Meter:
    """The second pass, over the same records."""

    TYPES = (
        *(AllocationReported, AllocationEnded, AllocationArchived),
        *(JobSubmitted, JobPlaced, JobArchived, TokenIssued),
    )

    def __init__(self, question: Question, corrections: Corrections) -> None:
        self.open: dict[str, Timeline] = {}
        self.accounts: dict[str, tuple[str, str]] = {}
        """The queue and user of each job."""
        self._corrections, self._sums = corrections, Sums(question)
        self._users: dict[str, str | None] = {}
        self._open_by_job: Totals = {}

    def apply(self, record: Record[Any]) -> None:
        subject = record.subject
        for position, id in enumerate(allocations_in(record)):
            timeline = self.open.setdefault(id, Timeline())
            self._count(timeline, -1)
            timeline.apply(record, position)
            self._count(timeline, 1)
        match record.data:
            case JobSubmitted() as job:
                user = job.user or record.as_user or self._users.get(record.principal)
                user = user or record.principal
                self.accounts.setdefault(subject, (job.queue, user))
            case AllocationArchived(final=True):
                self._close_if_done(subject)
            case JobArchived():
                if not (subject in self._open_by_job or subject in self._corrections.reopened_jobs):
                    self.accounts.pop(subject, None)
            case TokenIssued() as token:
                self._users[subject] = token.user

    def finish(self) -> UsageView:
        for id in list(self.open):
            self._close(id)
        return self._sums.view()

    def _count(self, timeline: Timeline, sign: int) -> None:
        if timeline.job:
            add(self._open_by_job, {timeline.job: sign})

    def _close_if_done(self, id: str) -> None:
        timeline = self.open.get(id)
        if timeline is None or id in self._corrections.reopened_allocations:
            return
        if timeline.job is None or timeline.job in self.accounts:
            self._close(id)

    def _close(self, id: str) -> None:
        timeline, sums = self.open.pop(id), self._sums
        self._count(timeline, -1)
        queue, user = self.accounts.get(timeline.job or "", (None, None))
        for stay, following in timeline.stays():
            time = stay.rank[0]
            stop = min(following, self._corrections.outages.holds_until(stay.node, time, stay.seq))
            lasted = min(microseconds(stop), sums.until) - max(microseconds(time), sums.since)
            if lasted > 0:
                idle = [units * (lasted // 1000) for units in timeline.idle(stay.size)]
                sums.add((queue, user, timeline.job), [u * lasted for u in stay.size], idle)


class Sums:
    """Adds up the answer to a question. `since` and `until` are in microseconds."""

    def __init__(self, question: Question) -> None:
        self._question = question
        self.since = microseconds(question.since.timestamp()) if question.since else -(2**62)
        self.until = microseconds(question.until.timestamp())
        self._rows: dict[Key, list[int]] = {}
        self._foreign = [0] * 6

    def add(self, key: Key, allocated: Iterable[int], idle: Iterable[int]) -> None:
        """`allocated` is in unit microseconds, and `idle` in unit milliseconds with MiB."""
        if (sums := self._sums_of(*key)) is not None:
            for column, amount in enumerate((*allocated, *idle)):
                sums[column] += amount

    def view(self) -> UsageView:
        rows = sorted(self._rows.items(), key=lambda row: [name or "" for name in row[0]])
        total = [sum(sums[column] for _, sums in rows) for column in range(6)]
        return UsageView(
            **{name: getattr(self._question, name) for name in Question.__struct_fields__},
            items=[UsageRow(*_hours(sums), *key, _idle(sums)) for key, sums in rows],
            total=Hours(*_hours(total)),
            foreign=Hours(*_hours(self._foreign)),
            idle=_idle(total),
        )

    def _sums_of(self, queue: str | None, user: str | None, job: str | None) -> list[int] | None:
        """None for a job that the question leaves out."""
        if job is None:
            return self._foreign
        asked, by = self._question, self._question.by
        if asked.user not in (None, user):
            return None
        if asked.queue is not None and not (queue and f"{queue}.".startswith(f"{asked.queue}.")):
            return None
        key: Key = (queue, user, job)
        if "job" not in by:
            key = (queue if "queue" in by else None, user if "user" in by else None, None)
        return self._rows.setdefault(key, [0] * 6)


def _hours(sums: list[int]) -> tuple[float, float, float]:
    cpu, memory, gpu = (
        round(total / (unit * 3600 * 10**6), 6) for total, unit in zip(sums, _UNITS, strict=False)
    )
    return cpu, memory, gpu


def _idle(sums: list[int]) -> Hours | UnsetType:
    cpu, memory, gpu = (total * 1000 for total in sums[3:])
    return Hours(*_hours([cpu, memory * 2**20, gpu])) if cpu or memory or gpu else UNSET
