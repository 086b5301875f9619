"""A job's tasks at a glance, and each attempt's use beside its request."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from allotd.events.indices import Indices, parse_indices
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.lifecycles import ACTIVE, AllocationState
from allotd.projections.views import AllocationView, Amounts, JobView
from allotd.projections.views.endings import Attempt, explanation_of, outcome_of

CELLS = 1000
PAGE = 50

TaskStatus = AllocationState | Literal["waiting", "cancelled", "not_run"]

_WORST_FIRST: tuple[TaskStatus, ...] = (
    *("failed", "lost", "stopping", "running", "starting", "placed", "waiting", "stopped"),
    *("cancelled", "not_run", "succeeded"),
)


class AttemptRow(Struct):
    """`used` is the latest measurement. Once it has ended, it is its mean, or memory's peak.

    `outcome` is its status, or `failed` if its time limit ended it. `explanation` says why.
    """

    allocation: AllocationView
    seconds: float | None
    used: Amounts
    outcome: AllocationState
    explanation: str | None


class Cell(Struct, gc=False):
    """Tasks of one group, by the worst status among their last attempts, and such an attempt."""

    group: str
    first: int
    last: int
    status: TaskStatus
    allocation: str | None


class TasksView(Struct):
    """`counts` and `cells` are of tasks. `items` are those attempts that match, from `start` on.

    `chosen` is the attempt that was asked for, or else the one that most needs a look. A job
    that is `archived` can't be requeued.
    """

    counts: dict[TaskStatus, int]
    cells: list[Cell]
    chosen: AttemptRow | None
    matches: int
    start: int
    items: list[AttemptRow]
    archived: bool = False


class TasksRequest(NamedTuple):
    task: str | None
    status: AllocationState | None
    start: int | None
    newest: bool = False


def attempt_row(view: AllocationView, now: float, job: JobView | None = None) -> AttemptRow:
    end = view.ended.timestamp() if view.ended else now
    began = None if view.status == "lost" else view.started
    seconds = max(end - began.timestamp(), 0) if began else None
    used = dict(view.usage) if view.status in ACTIVE else {}
    if view.ended and seconds:
        totals = {"cpu": view.cpu_seconds, "gpu": view.gpu_seconds}
        used = {name: round(each / seconds, 3) for name, each in totals.items() if each is not None}
        used |= {} if view.peak_memory is None else {"memory": view.peak_memory}
    return AttemptRow(view, seconds, used, outcome_of(view, job), explanation_of(view))


def tasks_view(
    job: JobView,
    attempts: Iterable[Attempt],
    request: TasksRequest,
    row: Callable[[Attempt], AttemptRow],
) -> TasksView:
    names = [task.name or str(position) for position, task in enumerate(job.tasks)]
    positions = {name: position for position, name in enumerate(names)}
    in_order = sorted(
        attempts, key=lambda a: (positions.get(a.task or "", 0), a.index or 0, a.restarts)
    )
    last = {(each.task, each.index): each for each in in_order if each.index is not None}
    counts, cells = _grid(job, names, last)
    # A task that only holds room for steps has no output, so it is the last to be chosen.
    idle = {name for name, task in zip(names, job.tasks, strict=True) if task.idle}
    chosen = _asked_for(in_order, request.task) or min(
        last.values() or in_order,
        key=lambda a: (a.task in idle, _WORST_FIRST.index(outcome_of(a, job))),
        default=None,
    )
    if chosen and request.newest and chosen.index is not None:
        chosen = last[chosen.task, chosen.index]
    matching = [each for each in in_order if request.status in (None, outcome_of(each, job))]
    start = request.start
    if start is None or start >= len(matching):
        start = next((n for n, each in enumerate(matching) if each is chosen), 0) // PAGE * PAGE
    return TasksView(
        counts,
        cells,
        row(chosen) if chosen else None,
        len(matching),
        start,
        [row(each) for each in matching[start : start + PAGE]],
    )


def _asked_for(attempts: list[Attempt], name: str | None) -> Attempt | None:
    """By its id, or else the last attempt with that index."""
    named = (each for each in attempts if each.id == name)
    numbered = (each for each in reversed(attempts) if str(each.index) == name)
    return next(named, None) or next(numbered, None) if name else None


def _grid(
    job: JobView, names: list[str], last: dict[tuple[str | None, int], Attempt]
) -> tuple[Counter[TaskStatus], list[Cell]]:
    """Tasks without an attempt are counted a cell at a time."""
    all_cancelled = parse_indices(job.cancelled) if job.cancelled else Indices()
    unplaced: TaskStatus = "not_run" if job.finished else "waiting"
    placed: dict[str | None, dict[int, Attempt]] = {name: {} for name in names}
    for (task, index), attempt in last.items():
        placed.setdefault(task, {})[index] = attempt
    size, before = -(-job.counts.total // CELLS), 0
    counts, cells = Counter[TaskStatus](), list[Cell]()
    for name, group in zip(names, job.tasks, strict=True):
        indices, tried = group.all_indices, defaultdict[int, list[Attempt]](list)
        for index, attempt in placed[name].items():
            if index in indices:
                tried[(before + indices.index(index)) // size].append(attempt)
        cancelled = indices.subset(all_cancelled) - indices.subset(Indices.of(placed[name]))
        starts = [0, *range(size - before % size, group.count, size)]
        for start, stop in pairwise([*starts, group.count]):
            found: list[tuple[TaskStatus, str | None]] = [
                (_status(job, each, each.index in all_cancelled), each.id)
                for each in tried[(before + start) // size]
            ]
            gone = cancelled.count_between(start, stop)
            rest = +Counter[TaskStatus](
                {"cancelled": gone, unplaced: stop - start - gone - len(found)}
            )
            counts.update([status for status, _ in found])
            counts.update(rest)
            found += [(status, None) for status in rest]
            worst = min(found, key=lambda each: _WORST_FIRST.index(each[0]))
            cells.append(Cell(name, indices[start], indices[stop - 1], *worst))
        before += group.count
    return counts, cells


def _status(job: JobView, attempt: Attempt, is_cancelled: bool) -> TaskStatus:
    if is_cancelled and attempt.status not in ACTIVE:
        return "cancelled"
    # An end that no longer counts, as after an eviction or a requeue, leaves its task to run again.
    is_void = isinstance(attempt, Allocation) and attempt.attempt_state == "void"
    if is_void and attempt.status not in ACTIVE and not job.finished:
        return "waiting"
    return outcome_of(attempt, job)
