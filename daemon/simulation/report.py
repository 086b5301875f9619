"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

from allotd.daemon.simulation.comparison import RESOURCE_NAMES, Section, compare, compare_queues
from allotd.daemon.simulation.measures import Curve, Result
from allotd.daemon.simulation.plots import over_time, time_plot, wait_plot

_PLOTTED_QUEUES = 8
_VERDICTS = {0: "", 1: ' class="better" title="Better"', -1: ' class="worse" title="Worse"'}
_MARKS = (
    'Figures are marked <span class="better">&#x2713;&nbsp;better</span> or '
    '<span class="worse">&#x2717;&nbsp;worse</span> than {}.'
)


def render(title: str, results: Sequence[Result], notes: Sequence[str]) -> str:
    summaries = [result.summary for result in results]
    names = [summary.name for summary in summaries]
    span = max(summary.duration for summary in summaries) or 1
    queues = ""
    if sections := list(compare_queues(summaries)):
        queues = f"<h2>Queues</h2>{_share_plots(results, span)}{_table(names, sections)}"
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8"))
    return page.substitute(
        title=escape(title),
        jobs=f"{summaries[0].jobs:,} job{'s' * (summaries[0].jobs > 1)}",
        marks=_MARKS.format(escape(names[0])) if len(names) > 1 else "",
        table=_table(names, compare(summaries)),
        legend=_legend(names) if len(names) > 1 else "",
        plots="".join(_plots(results, span)),
        queues=queues,
        notes="".join(f"<li>{escape(note)}</li>" for note in notes),
    )


def _plots(results: Sequence[Result], span: float) -> Iterator[str]:
    def plot(title: str, curves: Iterable[Curve], *, shares: bool) -> str:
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


def _share_plots(results: Sequence[Result], span: float) -> str:
    queues = results[0].summary.queues
    largest = sorted(sorted(queues, key=lambda path: -queues[path].share)[:_PLOTTED_QUEUES])
    plots = []
    for result in results:
        summary = result.summary
        lines = [
            over_time(path, colour, result.shares.get(path, Curve()), summary.duration, span)
            for colour, path in enumerate(largest)
        ]
        plots.append(time_plot(f"Dominant shares: {summary.name}", lines, span, 1, True))
    return f'{_legend(largest)}<div class="plots">{"".join(plots)}</div>'


def _table(names: Sequence[str], sections: Iterable[Section]) -> str:
    heads = "".join(f'<th scope="col">{_key(*each)}</th>' for each in enumerate(names))
    parts = [f'<div class="card" style="--columns: {len(names)}"><table>']
    parts.append(f"<thead><tr><td></td>{heads}</tr></thead>")
    for title, rows in sections:
        parts.append(f'<tbody><tr><th scope="rowgroup" colspan="{len(names) + 1}">')
        parts.append(f"{escape(title)}</th></tr>")
        for label, cells, verdicts in rows:
            pairs = zip(cells, verdicts, strict=True)
            figures = "".join(f"<td{_VERDICTS[verdict]}>{cell}</td>" for cell, verdict in pairs)
            parts.append(f'<tr><th scope="row">{label}</th>{figures}</tr>')
        parts.append("</tbody>")
    return f"{''.join(parts)}</table></div>"


def _legend(names: Sequence[str]) -> str:
    return f'<p class="legend">{"".join(_key(*each) for each in enumerate(names))}</p>'


def _key(colour: int, name: str) -> str:
    return f'<span class="key c{colour}">{escape(name)}</span>'
