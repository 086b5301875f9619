"""Scenarios side by side, as the terminal and the report both show them."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from allotd.daemon.simulation.measures import RESOURCES, QueueSummary, Summary
from allotd.events.times import describe_duration

RESOURCE_NAMES = dict(zip(RESOURCES, ("CPU", "Memory", "GPU"), strict=True))

LESS, NEITHER, MORE = -1, 0, 1


class Figure(NamedTuple):
    """`verdicts` are 1 where a scenario beats the first, and -1 where it is worse."""

    label: str
    cells: list[str]
    verdicts: list[int]


class Section(NamedTuple):
    title: str
    rows: list[Figure]


def compare(summaries: Sequence[Summary]) -> list[Section]:
    def row(
        label: str, get: Callable[[Summary], float | None], show: Callable[[float], str], good: int
    ) -> Figure:
        return _row(label, [get(each) for each in summaries], show, good)

    utilisation = [
        _row(f"{title} utilisation", values, percent, NEITHER)
        for name, title in RESOURCE_NAMES.items()
        if any(values := [each.utilisation.get(name) for each in summaries])
    ]
    # These are shown only where a scenario gives them a meaning.
    moves, largest, closeness = list[Figure](), list[Figure](), list[Figure]()
    if any(each.moves for each in summaries):
        moves.append(row("Moves", lambda each: each.moves, _count, LESS))
        for gpus in list(summaries[0].waits_by_gpus)[-3:]:
            means = [each.waits_by_gpus[gpus].mean for each in summaries]
            largest.append(_row(f"Mean wait of {gpus}-GPU jobs", means, describe_duration, LESS))
    if any(each.gangs_that_fit_one_domain for each in summaries):
        closeness.append(row("Gangs in one domain, of those that fit", _closeness, percent, MORE))
    forecasts = [
        row(label, attrgetter(figure), percent, NEITHER)
        for label, figure in (
            ("Starts within 10m of their forecast", "forecasts_within_ten_minutes"),
            ("Waits that ended by `latest`", "forecasts_in_time"),
        )
        if getattr(summaries[0], figure) is not None
    ]
    return [
        Section(
            "Work",
            [
                row("Nodes at the end", lambda each: each.nodes, _count, NEITHER),
                row("Time to the last change", lambda each: each.duration, describe_duration, LESS),
                row("Jobs finished", lambda each: each.finished, _count, MORE),
                row("Jobs never started", lambda each: each.never_started, _count, LESS),
            ],
        ),
        Section(
            "Waits",
            [
                row("Mean wait", lambda each: each.waits.mean, describe_duration, LESS),
                row("Median wait", lambda each: each.waits.median, describe_duration, LESS),
                row("95th percentile wait", lambda each: each.waits.p95, describe_duration, LESS),
                row("Longest wait", lambda each: each.waits.longest, describe_duration, LESS),
                row("Mean slowdown", lambda each: each.mean_slowdown, "{:,.2f}".format, LESS),
                *largest,
                *forecasts,
            ],
        ),
        Section("Utilisation", utilisation + closeness),
        Section(
            "Evictions",
            [
                row("Evictions", lambda each: each.evictions, _count, LESS),
                *moves,
                row("CPU hours thrown away", lambda each: each.wasted_cpu_hours, _hours, LESS),
                row("GPU hours thrown away", lambda each: each.wasted_gpu_hours, _hours, LESS),
            ],
        ),
        Section(
            "Fairness",
            [
                row("Fairness between jobs", lambda each: each.job_fairness, _index, MORE),
                row("Fairness between queues", lambda each: each.queue_fairness, _index, MORE),
            ],
        ),
    ]


def compare_queues(summaries: Sequence[Summary]) -> Iterator[Section]:
    """Nothing where all jobs are in one queue."""
    paths = summaries[0].queues
    for path in paths if len(paths) > 1 else ():
        own: list[QueueSummary] = [each.queues[path] for each in summaries]
        yield Section(
            f"Queue {path}, {own[0].jobs:,} job{'s' * (own[0].jobs > 1)}",
            [
                _row("Mean wait", [each.waits.mean for each in own], describe_duration, LESS),
                _row(
                    "95th percentile wait",
                    [each.waits.p95 for each in own],
                    describe_duration,
                    LESS,
                ),
                _row("Jobs never started", [each.never_started for each in own], _count, LESS),
                _row("Evictions", [each.evictions for each in own], _count, LESS),
                _row("Mean share", [each.share for each in own], percent, NEITHER),
            ],
        )


def percent(share: float) -> str:
    return f"{share:.1%}"


def _closeness(summary: Summary) -> float | None:
    could = summary.gangs_that_fit_one_domain
    return summary.gangs_in_one_domain / could if could else None


def _row(
    label: str, values: Sequence[float | None], show: Callable[[float], str], good: int
) -> Figure:
    cells = ["-" if value is None else show(value) for value in values]
    first = values[0]
    verdicts = [
        0
        if cell == cells[0] or value is None or first is None
        else good * (1 if value > first else -1)
        for value, cell in zip(values, cells, strict=True)
    ]
    return Figure(label, cells, verdicts)


_count = "{:,}".format
_hours = "{:,.1f}".format
_index = "{:.3f}".format
