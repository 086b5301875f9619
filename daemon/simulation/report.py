"""The files that a simulation writes. The HTML report has no script, and nothing to fetch."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import TextIO

from jinja2 import Environment, StrictUndefined

from allotd.daemon.simulation.comparison import RESOURCE_NAMES, compare, compare_queues
from allotd.daemon.simulation.measures import Curve, JobTimes, Result
from allotd.daemon.simulation.plots import FRAME, Plot, over_time, time_plot, wait_plot
from allotd.projections.views.usage import as_text

_PLOTTED_QUEUES = 8


def render(title: str, results: Sequence[Result], notes: Sequence[str]) -> str:
    summaries = [result.summary for result in results]
    span = max(summary.duration for summary in summaries) or 1
    queues = summaries[0].queues
    largest = sorted(sorted(queues, key=lambda path: -queues[path].share)[:_PLOTTED_QUEUES])
    pages = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    page = pages.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    return page.render(
        title=title,
        jobs=summaries[0].jobs,
        names=[summary.name for summary in summaries],
        sections=compare(summaries),
        plots=_plots(results, span),
        queue_sections=list(compare_queues(summaries)),
        queue_names=largest,
        queue_plots=(_share_plot(result, largest, span) for result in results),
        notes=notes,
        frame=FRAME,
    )


def _plots(results: Sequence[Result], span: float) -> Iterator[Plot]:
    def plot(title: str, curves: Iterable[Curve], *, shares: bool) -> Plot:
        lines = [
            over_time(result.summary.name, colour, curve, result.summary.duration, span)
            for colour, (result, curve) in enumerate(zip(results, curves, strict=True))
        ]
        return time_plot(title, lines, span, 1, shares)

    if any(result.summary.waits.longest for result in results):
        yield plot("Jobs waiting", (result.waiting for result in results), shares=False)
        waits = [(result.summary.name, result.waits) for result in results]
        yield wait_plot("Share of jobs that waited longer than each time", waits)
    for name, title in RESOURCE_NAMES.items():
        if any(result.summary.utilisation.get(name) for result in results):
            curves = (result.utilisation[name] for result in results)
            yield plot(f"{title} utilisation", curves, shares=True)
    if any(result.summary.evictions for result in results):
        yield plot("Evictions so far", (result.evictions for result in results), shares=False)


def _share_plot(result: Result, queues: Sequence[str], span: float) -> Plot:
    summary = result.summary
    lines = [
        over_time(path, colour, result.shares.get(path, Curve()), summary.duration, span)
        for colour, path in enumerate(queues)
    ]
    return time_plot(f"Dominant shares: {summary.name}", lines, span, 1, True)


def write_jobs(jobs: Iterable[JobTimes], file: TextIO) -> None:
    """As CSV. An id that is a plain number, as in a site's log, comes through a spreadsheet."""
    rows = csv.writer(file, lineterminator="\n")
    rows.writerow(JobTimes._fields)
    for id, *times in jobs:
        rows.writerow([id if re.fullmatch("0|[1-9][0-9]{0,10}", id) else as_text(id), *times])
