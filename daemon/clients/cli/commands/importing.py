"""`allotd import`: read what a cluster already has, and post it."""

import contextlib
import json
import math
import os
import stat
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from allotd.api.client import Client
from allotd.daemon.clients.cli.display.output import note, printable, say
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.cli.options.reading import NO_HINTS, From, Hints, passed_over
from allotd.daemon.clients.importing.following import as_they_arrive
from allotd.daemon.clients.importing.identity import KNOWN, named
from allotd.daemon.clients.importing.planning import Planner
from allotd.daemon.clients.importing.poster import Poster
from allotd.events import codec
from allotd.events.config import CLUSTER
from allotd.events.errors import Forbidden, Invalid
from allotd.events.parser import ParseError
from allotd.events.parser.entries import BAD, Entry, Reading
from allotd.events.parser.formats import in_reading_order, is_stream, read_entries
from allotd.events.parser.text.source import Source

_PATIENCE_SECONDS = 60


async def import_files(
    files: Annotated[list[str], Parameter(name="FILE")],
    /,
    *,
    format: From = None,
    dry_run: bool = False,
    prune: bool = False,
    hints: Hints = NO_HINTS,
    connection: Connection = LOCAL,
) -> None:
    """Import nodes, jobs, history and queues from other schedulers and from tables.

    It reads `kubectl get -o json` or `-o yaml` and their watches, YuniKorn's queues.yaml, Volcano's
    config, Queues and Jobs, slurm.conf, `sacctmgr dump`, `sacct -P`, `scontrol show nodes`,
    `sinfo`, Kudo's messages, CSV tables with a `node` or `job` column, the Alibaba traces, and
    allotd's own files.

    Importing a file twice changes nothing. If a file has a fault, nothing is posted. It also fails
    if all that the files hold is passed over.

    Parameters
    ----------
    files
        Files, or - for standard input, where a stream is followed until it ends.
    dry_run
        Print the events that would be posted, one a line, and post nothing.
    prune
        The files list a whole Kubernetes cluster, so end the pods and remove the nodes that were
        imported before and are missing now.
    """
    reading, sources = hints.reading(), [Source.open(file) for file in files]
    taken: Counter[str] = Counter()
    async with _connect(connection, reading, optional=dry_run) as client:
        reading.is_live = len(files) == 1 and _is_pipe(files[0]) and is_stream(sources[0])
        if reading.is_live and prune:
            raise Failure("--prune needs a whole list, and this is a stream")
        if client:  # It is there, so from now on it is worth waiting for, should it restart.
            client.transport.patience = math.inf if reading.is_live else _PATIENCE_SECONDS
        planner, before, found = Planner(client, reading), reading.config, False
        poster = Poster(client, reading, taken) if client and not dry_run else None
        try:
            with _progress(shown=not dry_run) as progress:
                async for entries in _batches(sources, reading, format, progress):
                    gone = await planner.missing(entries) if prune else []
                    planned = await planner.plan(entries) + gone
                    found = found or bool(entries or planned) or reading.config is not before
                    if poster is None:
                        _show(planned, taken)
                    elif reading.is_live:
                        await poster.post(planned)
                        progress.update(progress.task_ids[0], description=_count(taken, reading))
                    elif planned:
                        task = progress.add_task("Posting", total=len(planned))
                        await poster.post(planned, partial(progress.advance, task))
        except ParseError as error:
            done = f"Posted before this: {_count(taken, reading)}."
            raise Failure(error.detail, done if taken else "Nothing was posted.") from None
        except BaseException:
            if taken and poster:
                note(f"Imported {_count(taken, reading)} before stopping.")
            raise
    tell = note if dry_run else say
    tell(f"{'Would post' if dry_run else 'Imported'} {_count(taken, reading)}.")
    if poster and poster.parked:
        tell(f"Parked {poster.parked:,}: they count once their node or allocation is known")
    for line in passed_over(reading):
        tell(line)
    if reading.passed_over[BAD] and not (taken or reading.passed_over[KNOWN]):
        raise Failure("the stream held no record that could be taken")
    if reading.passed_over.total() and not found:
        raise Failure(f"all that is in {', '.join(each.name for each in sources)} was passed over")


@contextlib.asynccontextmanager
async def _connect(
    connection: Connection, reading: Reading, *, optional: bool
) -> AsyncIterator[Client | None]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(connection.open())
            with contextlib.suppress(Forbidden):  # a bridge's token may post, but not read
                reading.config = await client.config()
        except (Failure, Invalid, ConnectionError):
            if not optional:
                raise
            note("No daemon answers, so this is what an empty cluster would be sent.")
        else:
            yield client
            return
    yield None


async def _batches(
    sources: list[Source], reading: Reading, format: str | None, progress: Progress
) -> AsyncIterator[list[Entry]]:
    """A stream comes as it arrives. Files come as one batch, with those that hold jobs last."""
    if reading.is_live:
        progress.add_task("Following", total=None)
        async for entries in as_they_arrive(named(read_entries(sources[0], reading, format))):
            yield entries
        yield []  # for settings that came after the last entry
        return
    files = [list(_read(source, reading, format, progress)) for source in in_reading_order(sources)]
    files.sort(key=lambda entries: any(entry.events[0].data.ABOUT == "job" for entry in entries))
    yield list(chain.from_iterable(files))


def _read(
    source: Source, reading: Reading, format: str | None, progress: Progress
) -> Iterator[Entry]:
    path = Path(source.name)
    size = path.stat().st_size if path.is_file() else None
    task = progress.add_task(printable(f"Reading {path.name}"), total=size)
    config, passed, count = reading.config, reading.passed_over.total(), 0
    for count, entry in enumerate(named(read_entries(source, reading, format)), 1):
        if count % 500 == 0:
            progress.update(task, completed=source.bytes_read)
        yield entry
    progress.update(task, completed=source.bytes_read, total=source.bytes_read)
    if not count and reading.config is config and reading.passed_over.total() > passed:
        reading.on_warning(printable(f"{source.name}: nothing in it can be imported"))


def _is_pipe(file: str) -> bool:
    try:
        return not stat.S_ISREG(os.stat(0 if file == "-" else file).st_mode)  # noqa: PTH116
    except OSError:
        return False


def _progress(*, shown: bool) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True, markup=False),
        redirect_stdout=False,
        disable=not shown,
    )


def _show(entries: list[Entry], counts: Counter[str]) -> None:
    for entry in entries:
        counts[entry.events[0].data.ABOUT] += 1
        for event in entry.events:
            print(json.dumps(codec.to_plain(event.envelope())), flush=True)


def _count(taken: Counter[str], reading: Reading) -> str:
    """`2 nodes, 1 job and the config`. A stream repeats subjects, so it counts records."""
    plural = " records" if reading.is_live else "s"
    parts = [
        f"{taken[kind]:,} {kind}{plural * (taken[kind] > 1)}"
        for kind in ("node", "job", "allocation")
        if taken[kind]
    ]
    *first, last = parts + ["the config"] * bool(taken[CLUSTER]) or ["nothing"]
    return f"{', '.join(first)} and {last}" if first else last
