"""A job's tasks at a glance, and each attempt's use beside its request."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from allotd.events.indices import parse_indices
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.lifecycles import ACTIVE, AllocationState
from allotd.projections.views import AllocationView, Amounts, JobView

CELLS = 1000
PAGE = 50

Attempt = Allocation | AllocationView
TaskStatus = AllocationState | Literal["waiting", "cancelled", "not_run"]

_WORST_FIRST: tuple[TaskStatus, ...] = (
    *("failed", "lost", "stopping", "running", "starting", "placed", "waiting", "stopped"),
    *("cancelled", "not_run", "succeeded"),
)


class AttemptRow(Struct):
    """`used` is the latest measurement. Once it has ended, it is its mean, or memory's peak."""

    allocation: AllocationView
    seconds: float | None
    used: Amounts


class Cell(Struct, gc=False):
    """Tasks of one group, by the worst status among their last attempts, and such an attempt."""

    group: str
    first: int
    last: int
    status: TaskStatus
    allocation: str | None


class TasksView(Struct):
    """`counts` and `cells` are of tasks. `items` are those attempts that match, from `start` on.

    `chosen` is the attempt that was asked for, or else the one that most needs a look.
    """

    counts: dict[TaskStatus, int]
    cells: list[Cell]
    chosen: AttemptRow | None
    matches: int
    start: int
    items: list[AttemptRow]


class TasksRequest(NamedTuple):
    task: str | None
    status: AllocationState | None
    start: int | None


def attempt_row(view: AllocationView, now: float) -> AttemptRow:
    end = view.ended.timestamp() if view.ended else now
    began = None if view.status == "lost" else view.started
    seconds = max(end - began.timestamp(), 0) if began else None
    used = dict(view.usage) if view.status in ACTIVE else {}
    if view.ended and seconds:
        totals = {"cpu": view.cpu_seconds, "gpu": view.gpu_seconds}
        used = {name: round(each / seconds, 3) for name, each in totals.items() if each is not None}
        used |= {} if view.peak_memory is None else {"memory": view.peak_memory}
    return AttemptRow(view, seconds, used)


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
    tasks = list(_tasks(job, names, last))
    chosen = _asked_for(in_order, request.task) or min(
        last.values() or in_order, key=lambda a: _WORST_FIRST.index(a.status), default=None
    )
    matching = [each for each in in_order if request.status in (None, each.status)]
    start = request.start
    if start is None or start >= len(matching):
        start = next((n for n, each in enumerate(matching) if each is chosen), 0) // PAGE * PAGE
    return TasksView(
        Counter(task.status for task in tasks),
        _merged(tasks),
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


def _tasks(
    job: JobView, names: list[str], last: dict[tuple[str | None, int], Attempt]
) -> Iterator[Cell]:
    cancelled = set(parse_indices(job.cancelled)) if job.cancelled else set()
    unplaced: TaskStatus = "not_run" if job.finished else "waiting"
    for name, task in zip(names, job.tasks, strict=True):
        for index in parse_indices(task.indices) if task.indices else range(task.count):
            attempt = last.get((name, index))
            status = attempt.status if attempt else unplaced
            # A stop that no longer counts, such as an eviction, leaves its task to run again.
            is_void = isinstance(attempt, Allocation) and attempt.attempt_state == "void"
            if is_void and status == "stopped" and not job.finished:
                status = "waiting"
            if index in cancelled and status not in ACTIVE:
                status = "cancelled"
            yield Cell(name, index, index, status, attempt.id if attempt else None)


def _merged(tasks: list[Cell]) -> list[Cell]:
    size, cells = -(-len(tasks) // CELLS), list[Cell]()
    for position, task in enumerate(tasks):
        if position % size == 0 or task.group != cells[-1].group:
            cells.append(task)
            continue
        cell = cells[-1]
        cell.last = task.last
        if _WORST_FIRST.index(task.status) < _WORST_FIRST.index(cell.status):
            cell.status, cell.allocation = task.status, task.allocation
    return cells
