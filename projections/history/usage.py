"""Resource hours over a period, by the events' own times.

Sums are whole units times whole microseconds, so their order can't change them.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, get_args

from msgspec import UNSET, Struct, UnsetType, field

from allotd.events.config import is_within
from allotd.events.quantities import WHOLE_GPU, scale
from allotd.projections.state.stays import microseconds

Grouping = Literal["queue", "user", "job", "pool", "gpu.model", "day", "month"]

Key = tuple[str | None, ...]
"""A name for each `Grouping`, in that order."""

GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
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
    pool: str | UnsetType | None = UNSET
    gpu_model: str | UnsetType | None = field(default=UNSET, name="gpu.model")
    day: str | UnsetType | None = UNSET
    month: str | UnsetType | None = UNSET
    lost: Hours | UnsetType = UNSET

    def name(self, grouping: str) -> str | None:
        return getattr(self, grouping.replace(".", "_")) or None


class UsageView(Question, frozen=True, kw_only=True):
    """`foreign` is what belongs to no job. It is not part of `total`, and no filter narrows it.

    `idle` is the part that ended tasks were given and did not use. `lost` is what evicted tasks
    had done since their last checkpoint. Each is absent if there is none.
    """

    items: list[UsageRow]
    total: Hours
    foreign: Hours
    idle: Hours | UnsetType = UNSET
    lost: Hours | UnsetType = UNSET


class Sums:
    """Adds up the answer to a question. `since` and `until` are in microseconds."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.since = microseconds(question.since.timestamp()) if question.since else -(2**62)
        self.until = microseconds(question.until.timestamp())
        self._rows: dict[Key, list[int]] = {}
        self._foreign = [0] * 9

    def add(self, key: Key, allocated: Iterable[int], idle: Iterable[int]) -> None:
        """`allocated` is in unit microseconds, and `idle` in unit milliseconds with MiB."""
        if (sums := self._sums_of(key)) is not None:
            for column, amount in enumerate((*allocated, *idle)):
                sums[column] += amount

    def add_lost(self, key: Key, lost: Iterable[int]) -> None:
        self.add(key, (0, 0, 0), (0, 0, 0, *lost))

    def view(self) -> UsageView:
        rows = sorted(self._rows.items(), key=lambda row: [name or "" for name in row[0]])
        total = [sum(sums[column] for _, sums in rows) for column in range(9)]
        return UsageView(
            **{name: getattr(self.question, name) for name in Question.__struct_fields__},
            items=[self._row(key, sums) for key, sums in rows],
            total=Hours(*_hours(total)),
            foreign=Hours(*_hours(self._foreign)),
            idle=_idle(total),
            lost=_lost(total),
        )

    def _row(self, key: Key, sums: list[int]) -> UsageRow:
        (queue, user, job, *more), by = key, self.question.by
        asked = zip(GROUPINGS[3:], more, strict=True)
        pool, model, day, month = (name if kind in by else UNSET for kind, name in asked)
        return UsageRow(
            *_hours(sums), queue, user, job, _idle(sums), pool, model, day, month, _lost(sums)
        )

    def _sums_of(self, key: Key) -> list[int] | None:
        """None for a job that the question leaves out."""
        queue, user, job, *more = key
        if job is None:
            return self._foreign
        asked, by = self.question, self.question.by
        if asked.user not in (None, user):
            return None
        if asked.queue is not None and not (queue and is_within(queue, asked.queue)):
            return None
        if "job" not in by:
            key = (queue if "queue" in by else None, user if "user" in by else None, None, *more)
        return self._rows.setdefault(key, [0] * 9)


def _hours(sums: list[int]) -> tuple[float, float, float]:
    cpu, memory, gpu = (
        round(total / (unit * 3600 * 10**6), 6) for total, unit in zip(sums, _UNITS, strict=False)
    )
    return cpu, memory, gpu


def _idle(sums: list[int]) -> Hours | UnsetType:
    cpu, memory, gpu = (total * 1000 for total in sums[3:6])
    return Hours(*_hours([cpu, memory * 2**20, gpu])) if cpu or memory or gpu else UNSET


def _lost(sums: list[int]) -> Hours | UnsetType:
    return Hours(*_hours(sums[6:])) if any(sums[6:]) else UNSET
