"""`allotd submit`, `update` and `cancel`."""

from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from allotd.api.client import Client
from allotd.daemon.cli.display.output import Json, print_json, say, warn
from allotd.daemon.cli.errors import Failure
from allotd.daemon.cli.options import arguments
from allotd.daemon.cli.options.connection import LOCAL, Connection
from allotd.events import codec
from allotd.events.commands import JobCancelled, JobSubmitted, JobUpdated, Task
from allotd.events.config import Config
from allotd.events.envelope import Event
from allotd.events.errors import Conflict
from allotd.events.parser import read_jobs

Jobs = Annotated[list[str], Parameter(name="JOB", help="Jobs' ids.")]


async def submit(
    files: Annotated[list[str], Parameter(name="FILE")],
    /,
    *,
    check: bool = False,
    json: Json = False,
    connection: Connection = LOCAL,
) -> None:
    """Submit the jobs in these files, all or none, and print their ids.

    Parameters
    ----------
    files
        YAML, JSON, or a script with #SBATCH lines. `-` is standard input.
    check
        Only read them, and print what would be submitted. This needs no daemon.
    """
    if check:
        config = None
        with suppress(Failure, ConnectionError):
            async with connection.open(patience=0) as client:
                config = await client.config()
        print_json([event.envelope() for event in _read(files, config)])
        return
    async with connection.open() as client:
        events = _read(files, await client.config())
        try:
            await client.post(events)
        except Conflict as error:
            hint = "Ids are never used again. Give the job another `id`, or none to get a new one."
            raise Failure(error.detail, hint) from None
    if json:
        print_json([event.subject for event in events])
    else:
        for event in events:
            say(event.subject)


def _read(files: list[str], config: Config | None) -> list[Event]:
    """The config says which queue a script's partition is."""
    events = [event for file in files for event in read_jobs(file, config, warn)]
    here = arguments.surroundings()
    for event in events:
        if isinstance(event.data, JobSubmitted):
            tasks = tuple(_started_in(here, task) for task in event.data.tasks)
            event.data = replace(event.data, tasks=tasks)
    return events


def _started_in(surroundings: dict[str, str], task: Task) -> Task:
    if task.image or not task.command:
        return task
    return replace(task, env={**surroundings, **(task.env or {})})


async def update(
    jobs: Jobs,
    /,
    *,
    priority: int | None = None,
    time_limit: str | None = None,
    hold: Annotated[bool | None, Parameter(negative="--release")] = None,
    connection: Connection = LOCAL,
) -> None:
    """Change jobs that have not finished.

    Parameters
    ----------
    priority
        Higher goes first within its queue.
    time_limit
        Such as 2h, or never.
    hold
        Keep its waiting tasks from starting, or let them again.
    """
    change = codec.convert(
        {"priority": priority, "time_limit": time_limit, "held": hold}, JobUpdated
    )
    if change == JobUpdated():
        raise Failure("nothing to change", "Give --priority, --time-limit, --hold or --release.")
    async with connection.open() as client:
        await _change(client, jobs, change, "updated")


async def cancel(jobs: Jobs, /, *, connection: Connection = LOCAL) -> None:
    """Cancel jobs, all or none. Their tasks get SIGTERM and, after a grace period, SIGKILL."""
    async with connection.open() as client:
        await _change(client, jobs, JobCancelled(), "cancelled")


async def _change(
    client: Client, jobs: list[str], change: JobUpdated | JobCancelled, done: str
) -> None:
    jobs = list(dict.fromkeys(jobs))
    receipt = await client.post([Event(job, change) for job in jobs])
    for job, result in zip(jobs, receipt.results, strict=True):
        say(f"{job} had already finished" if result.outcome == "superseded" else f"{done} {job}")
