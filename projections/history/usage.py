"""Resource hours over a period, by the events' own times.

A late event can correct any part of the past, so a single pass would have to keep every allocation
that ever was. The log is folded twice instead. `Corrections` collects the few things that change
the past: outages, and archived work that is mentioned again. `Meter` can then close each other
allocation when it is archived, and keeps only the live ones with their reports.

Sums are whole units times whole microseconds, so their order can't change them.
"""

import math
from collections import Counter
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from allotd.events.commands import JobSubmitted
from allotd.events.decisions import AllocationArchived, JobArchived, JobPlaced, TokenIssued
from allotd.events.facts import AllocationEnded, AllocationReported
from allotd.events.quantities import GPU, WHOLE_GPU, Resources, scale
from allotd.events.record import Record
from allotd.projections.history.outages import Outages, Rank, rank

Grouping = Literal["queue", "user", "job"]

_MICROSECONDS = 1_000_000
_UNITS = {"cpu": scale("cpu"), "memory": 2**30, GPU: WHOLE_GPU}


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


class UsageView(Question, frozen=True, kw_only=True):
    """`foreign` is what belongs to no job. It is not part of `total`, and no filter narrows it."""

    items: list[UsageRow]
    total: Hours
    foreign: Hours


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


class _Stay(NamedTuple):
    """From this record's time on, the allocation was here and this large."""

    rank: Rank
    seq: int
    node: str
    resources: Resources


class _Timeline(Struct, gc=False):
    placement: _Stay | None = None
    reports: list[_Stay] = []
    end: float = math.inf
    job: str | None = None
    tied_by: Rank = (-math.inf, "", "")

    def stays(self) -> list[_Stay]:
        """In order of time. A report outranks the placement, so that counts only before any."""
        reports = sorted(self.reports)
        if self.placement and (not reports or self.placement.rank < reports[0].rank):
            return [self.placement, *reports]
        return reports


_Key = tuple[str | None, str | None, str | None]
_BY_PLACEMENT: Rank = (math.inf, "", "")


class Meter:
    """The second pass, over the same records."""

    TYPES = (
        *(AllocationReported, AllocationEnded, AllocationArchived),
        *(JobSubmitted, JobPlaced, JobArchived, TokenIssued),
    )

    def __init__(self, question: Question, corrections: Corrections) -> None:
        self.open: dict[str, _Timeline] = {}
        self.accounts: dict[str, tuple[str, str]] = {}
        """The queue and user of each job."""
        self._question, self._hindsight = question, corrections
        self._since = question.since.timestamp() if question.since else -math.inf
        self._until = question.until.timestamp()
        self._users: dict[str, str | None] = {}
        self._open_by_job: Counter[str] = Counter()
        self._sums: dict[_Key, list[int]] = {}
        self._foreign = [0] * len(_UNITS)

    def apply(self, record: Record[Any]) -> None:
        subject = record.subject
        match record.data:
            case AllocationEnded():
                timeline = self._timeline(subject)
                timeline.end = min(timeline.end, record.time)
            case AllocationReported() as report:
                timeline = self._timeline(subject)
                stay = _Stay(rank(record), record.seq, report.node, report.resources)
                timeline.reports.append(stay)
                if report.job:
                    self._ownership(timeline, report.job, stay.rank)
            case JobPlaced() as placed:
                for each in placed.allocations:
                    timeline = self._timeline(each.id)
                    timeline.placement = _Stay(rank(record), record.seq, each.node, each.resources)
                    self._ownership(timeline, subject, _BY_PLACEMENT)
            case JobSubmitted() as job:
                user = job.user or self._users.get(record.principal) or record.principal
                self.accounts.setdefault(subject, (job.queue, user))
            case AllocationArchived(final=True):
                self._close_if_done(subject)
            case JobArchived():
                if (
                    subject not in self._open_by_job
                    and subject not in self._hindsight.reopened_jobs
                ):
                    self.accounts.pop(subject, None)
            case TokenIssued() as token:
                self._users[subject] = token.user

    def finish(self) -> UsageView:
        for id in list(self.open):
            self._close(id)
        keys = sorted(self._sums, key=lambda key: [name or "" for name in key])
        total = [sum(sums[column] for sums in self._sums.values()) for column in range(len(_UNITS))]
        return UsageView(
            **{name: getattr(self._question, name) for name in Question.__struct_fields__},
            items=[UsageRow(*_hours(self._sums[key]), *key) for key in keys],
            total=Hours(*_hours(total)),
            foreign=Hours(*_hours(self._foreign)),
        )

    def _timeline(self, id: str) -> _Timeline:
        timeline = self.open.get(id)
        if timeline is None:
            timeline = self.open[id] = _Timeline()
        return timeline

    def _ownership(self, timeline: _Timeline, job: str, by: Rank) -> None:
        if by > timeline.tied_by:
            self._untie(timeline)
            timeline.job, timeline.tied_by = job, by
            self._open_by_job[job] += 1

    def _untie(self, timeline: _Timeline) -> None:
        if timeline.job:
            self._open_by_job[timeline.job] -= 1
            if not self._open_by_job[timeline.job]:
                del self._open_by_job[timeline.job]

    def _close_if_done(self, id: str) -> None:
        timeline = self.open.get(id)
        if timeline is None or id in self._hindsight.reopened_allocations:
            return
        if timeline.job is None or timeline.job in self.accounts:
            self._close(id)

    def _close(self, id: str) -> None:
        timeline = self.open.pop(id)
        self._untie(timeline)
        following = min(timeline.end, self._until)
        for stay in reversed(timeline.stays()):
            time = stay.rank[0]
            start = max(time, self._since)
            stop = min(following, self._hindsight.outages.holds_until(stay.node, time, stay.seq))
            following = min(following, time)
            if stop > start and (sums := self._sums_of(timeline.job)):
                lasted = round(stop * _MICROSECONDS) - round(start * _MICROSECONDS)
                for column, resource in enumerate(_UNITS):
                    sums[column] += stay.resources.units.get(resource, 0) * lasted

    def _sums_of(self, job: str | None) -> list[int] | None:
        """None for a job that the question leaves out."""
        if job is None:
            return self._foreign
        asked, by = self._question, self._question.by
        queue, user = self.accounts.get(job, (None, None))
        if asked.user not in (None, user):
            return None
        if asked.queue is not None and not (queue and f"{queue}.".startswith(f"{asked.queue}.")):
            return None
        key: _Key = (queue, user, job)
        if "job" not in by:
            key = (queue if "queue" in by else None, user if "user" in by else None, None)
        return self._sums.setdefault(key, [0] * len(_UNITS))


def _hours(sums: list[int]) -> tuple[float, float, float]:
    cpu, memory, gpu = (
        round(total / (unit * 3600 * _MICROSECONDS), 6)
        for total, unit in zip(sums, _UNITS.values(), strict=True)
    )
    return cpu, memory, gpu
