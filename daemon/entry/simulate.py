"""`allotd simulate`."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress
from rich.text import Text

from allotd.daemon.clients.cli.display.output import (
    Json,
    note,
    print_json,
    print_table,
    printable,
    say,
    warn,
)
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.arguments import Repeated
from allotd.daemon.clients.cli.options.reading import NO_HINTS, From, Hints, passed_over
from allotd.daemon.simulation.comparison import Section, compare, compare_queues
from allotd.daemon.simulation.engine import STOP_SECONDS, Simulation
from allotd.daemon.simulation.from_log import LogReader
from allotd.daemon.simulation.from_trace import from_trace
from allotd.daemon.simulation.measures import Result
from allotd.daemon.simulation.report import render, write_jobs
from allotd.daemon.simulation.scenarios import scenarios
from allotd.daemon.simulation.workload import Workload
from allotd.events.errors import Invalid
from allotd.events.log.exports import SQLITE_MAGIC, read_copy
from allotd.events.parser import read_config
from allotd.events.parser.entries import Reading
from allotd.events.parser.traces import read_trace
from allotd.events.times import Duration, describe_duration

Files = Annotated[tuple[Path, ...], Parameter(show_default=False)]

_LOG_STARTS = (b'{"seq":', SQLITE_MAGIC)
_PROGRESS_SECONDS = 5
_VERDICT_STYLES = {0: "", 1: "green", -1: "red"}


def simulate(
    *files: Annotated[Path, Parameter(required=True)],
    config: Files = (),
    nodes: Files = (),
    add_nodes: Repeated = (),
    stop_time: str = f"{STOP_SECONDS:g}s",
    report: Path = Path("simulation.html"),
    jobs: Path | None = None,
    json: Json = False,
    format: From = None,
    hints: Hints = NO_HINTS,
) -> None:
    """Replay a log or a trace through the scheduler, and compare other configs and other nodes.

    Each config is tried on each cluster, and the input's own come first. No daemon is needed.

    Parameters
    ----------
    files
        One export, backup or data folder; or any files of jobs and nodes that `import` reads.
    config
        Another config to try. Repeat it for more.
    nodes
        A file of nodes to try in place of the input's own. Repeat it for more.
    add_nodes
        Try COUNT more nodes of the commonest size, or with COUNT:NODE, more like that node.
    stop_time
        How long a task takes to end once it is told to stop.
    report
        Where to write the HTML report.
    jobs
        Where to write a CSV of each job's times and forecast, in the first scenario.
    """
    if (stop_seconds := Duration.of(stop_time)) == math.inf:
        raise Failure("--stop-time can't be never")
    _check_output("--report", report, [*files, *config, *nodes])
    if jobs:
        _check_output("--jobs", jobs, [*files, *config, *nodes, report])
    configs = {name: read_config(path, warn) for name, path in _named(config).items()}
    node_lists = {name: read_trace([p], hints.reading()).nodes for name, p in _named(nodes).items()}
    reading = hints.reading()
    reading.other_queues = {path for each in configs.values() for path, _ in each.walk()}
    workload = _read(files, format, reading)
    planned = scenarios(workload, configs, node_lists, add_nodes)
    notes = [
        *workload.notes,
        f"Tasks start at once, take {describe_duration(stop_seconds)} to stop, and keep no "
        "progress when they are evicted.",
    ]
    tried = (record.data for scenario in planned for _, record in scenario.configs)
    results, topology = list[Result](), next((each.topology for each in tried if each.topology), ())
    for scenario in planned:
        forecasts = jobs is not None and not results
        simulation = Simulation(workload, scenario, stop_seconds, topology, forecasts=forecasts)
        with _progress(printable(scenario.name), len(workload.scripts)) as advance:
            results.append(simulation.run(advance))
    if jobs:
        with jobs.open("w", encoding="utf-8", errors="replace", newline="") as file:
            write_jobs(results[0].jobs, file)
    title = ", ".join(printable(file.name or str(file)) for file in files)
    report.write_text(render(title, results, notes), "utf-8", errors="replace")

    summaries = [result.summary for result in results]
    if json:
        print_json({"scenarios": summaries, "assumptions": notes})
        return
    rows = [row for section in compare(summaries) for row in _cells(section)]
    for section in compare_queues(summaries):
        rows += [[" "], [Text(printable(section.title), "bold")], *_cells(section)]
    print_table([f"{summaries[0].jobs:,} jobs", *(each.name for each in summaries)], rows)
    for line in ("", *notes, f"The report with plots is in {report}."):
        say(line)


def _read(files: Sequence[Path], format: From, reading: Reading) -> Workload:
    logs = [file for file in files if _is_log(file)]
    if not logs:
        trace = read_trace(files, reading, format)
        workload = from_trace(trace, reading.config)
        workload.notes += [f"{line}." for line in passed_over(reading)]
        return workload
    if len(files) > 1:
        raise Failure(f"{logs[0]} is a log, which is simulated alone", "Give nodes with --nodes.")
    try:
        return asyncio.run(_read_log(logs[0]))
    except Invalid as fault:
        raise Failure(f"{logs[0]}: {fault.detail}") from None


def _is_log(file: Path) -> bool:
    """What is in a pipe can't be looked at twice, so that is taken for a trace."""
    if not file.is_file():
        return file.is_dir()
    with file.open("rb") as opened:
        return opened.peek().startswith(_LOG_STARTS)


async def _read_log(file: Path) -> Workload:
    reader = LogReader()
    async with aclosing(read_copy(file)) as copy:
        async for page in copy:
            for _, record in page:
                reader.apply(record)
    return reader.workload()


def _check_output(flag: str, output: Path, others: Sequence[Path]) -> None:
    """Before the work, not after it."""
    if output.is_dir() or not output.parent.is_dir():
        raise Failure(f"{flag}: {output} is a folder, or is in one that does not exist")
    if output.resolve() in [file.resolve() for file in others]:
        raise Failure(f"{flag} would overwrite the input {output}")


@contextmanager
def _progress(name: str, jobs: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and elsewhere a line now and then."""
    console, shown = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(escape(f"Simulating {name}"), total=jobs)

        def advance(finished: int) -> None:
            nonlocal shown
            if console.is_terminal:
                bar.update(task, completed=finished)
            elif time.monotonic() > shown + _PROGRESS_SECONDS:
                shown = time.monotonic()
                note(f"Simulating {name}: {finished / jobs:.0%} of {jobs:,} jobs have finished")

        yield advance


def _named(files: Sequence[Path]) -> dict[str, Path]:
    """Files are named by their stems, unless two share one."""
    stems = {file.stem: file for file in files}
    return stems if len(stems) == len(set(files)) else {str(file): file for file in files}


def _cells(section: Section) -> list[list[object]]:
    return [
        [label, *map(Text, cells, (_VERDICT_STYLES[verdict] for verdict in verdicts))]
        for label, cells, verdicts in section.rows
    ]
