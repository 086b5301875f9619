"""`allotd submit`, and the commands that change a job or wait for it."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated, cast

from cyclopts import Parameter
from msgspec.structs import replace

from allotd.api.client import Client
from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display.following import Follower, tasks_of
from allotd.daemon.clients.cli.display.output import Json, print_json, say, warn
from allotd.daemon.clients.cli.display.reasons import conclude
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options import arguments
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.cli.options.job_flags import NO_FLAGS, JobFlags
from allotd.daemon.clients.cli.options.naming import job_id
from allotd.daemon.clients.cli.options.scripts import jobs_of_script
from allotd.events import codec
from allotd.events.commands import (
    JobCancelled,
    JobSignalled,
    JobSubmitted,
    JobUpdated,
    RequeueRequested,
    Task,
    TasksCommand,
)
from allotd.events.config import Config
from allotd.events.data import Command
from allotd.events.envelope import Event
from allotd.events.errors import Conflict, Invalid
from allotd.events.parser import read_jobs
from allotd.events.parser.formats import is_script
from allotd.events.parser.text.source import Source
from allotd.events.signal_names import SignalName
from allotd.events.signals import Audience

Jobs = Annotated[list[str], Parameter(name="JOB", help="Jobs' ids or numbers.")]
Indices = Annotated[str | None, Parameter(help="Only these tasks, such as 5 or 1,5-9:2.")]


async def submit(
    files: Annotated[list[str], Parameter(name="FILE")],
    /,
    *,
    check: bool = False,
    json: Json = False,
    flags: JobFlags = NO_FLAGS,
    connection: Connection = LOCAL,
) -> None:
    """Submit the jobs in these files, all or none, and print their ids.

    Parameters
    ----------
    files
        YAML, JSON, or a batch script, as for sbatch. `-` is standard input.
    check
        Only read them, and print what would be submitted. Only a script needs a daemon.
    """
    if check:
        config = None
        with suppress(Failure, Invalid, ConnectionError):
            async with connection.open(patience=0) as client:
                config = await client.config()
        events = await _read(files, config, flags, connection, uploads=False)
        print_json([event.envelope() for event in events])
        return
    async with connection.open() as client:
        config, flags = await client.config(), await flags.resolved(client)
        events = await _read(files, config, flags, connection, uploads=True)
        specs = await flags.attach(client, [cast("JobSubmitted", event.data) for event in events])
        for event, spec in zip(events, specs, strict=True):
            event.data = spec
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


async def _read(
    files: list[str],
    config: Config | None,
    flags: JobFlags,
    connection: Connection,
    *,
    uploads: bool,
) -> list[Event]:
    """The config says which queues there are."""
    events = []
    for source in map(Source.open, files):
        if is_script(source):
            async with connection.open() as client:
                read = partial(
                    jobs_of_script, source, client.transport.credentials, uploads=uploads
                )
                events += await asyncio.to_thread(read)
        else:
            events += read_jobs(source, config, warn)
    here = arguments.surroundings()
    for event in events:
        if isinstance(event.data, JobSubmitted):
            tasks = tuple(_started_in(here, task) for task in event.data.tasks)
            event.data = flags.applied_to(replace(event.data, tasks=tasks))
    return events


def _started_in(surroundings: dict[str, str], task: Task) -> Task:
    if task.image or not task.command:
        return task
    return replace(task, env={**surroundings, **(task.env or {})})


@brief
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


@brief
async def cancel(jobs: Jobs, /, *, index: Indices = None, connection: Connection = LOCAL) -> None:
    """Cancel jobs, all or none. Their tasks get the stop signal and, after a grace, SIGKILL."""
    async with connection.open() as client:
        await _change(client, jobs, JobCancelled(index), "cancelled")


@brief
async def requeue(
    jobs: Jobs, /, *, index: Indices = None, failed: bool = False, connection: Connection = LOCAL
) -> None:
    """Stop jobs' running tasks, and run them again. A task named by --index may have ended.

    A job that has ended runs again. Of an array, only the tasks that did not succeed do, unless all
    did.

    Parameters
    ----------
    failed
        Instead run an array's failed tasks again, and leave the others alone.
    """
    done = "requeued the failed tasks of" if failed else "requeued"
    async with connection.open() as client:
        await _change(client, jobs, RequeueRequested(index, failed), done)


@brief
async def send_signal(
    job: str,
    signal: str,
    /,
    *,
    index: Indices = None,
    to: Audience = "all",
    connection: Connection = LOCAL,
) -> None:
    """Send a signal to a job's running tasks.

    Parameters
    ----------
    job
        The job's id or number.
    signal
        Its name, such as USR1.
    to
        All of a task's processes, only its first, or only those of its steps.
    """
    change = JobSignalled(index, signal=SignalName.of(signal), to=to)
    async with connection.open() as client:
        view = await client.job(await job_id(client, job))
        if not view.counts.active:
            raise Failure(f"{view.id} is {view.status}, and runs no task")
        await _change(client, [job], change, f"sent {change.signal} to")


async def wait(jobs: Jobs, /, *, connection: Connection = LOCAL) -> None:
    """Wait for jobs to end, and exit with the code of the first that did not succeed."""
    async with connection.open() as client:
        ids = [(await client.job(await job_id(client, job))).id for job in jobs]
        for view in [await Follower(client, id).finished() for id in ids]:
            conclude(view, await tasks_of(client, view.id) if view.status == "failed" else [])


async def _change(client: Client, names: list[str], change: Command, done: str) -> None:
    jobs = list(dict.fromkeys([await job_id(client, name) for name in names]))
    receipt = await client.post([Event(job, change) for job in jobs])
    only = (
        f", tasks {change.indices}" if isinstance(change, TasksCommand) and change.indices else ""
    )
    for job, result in zip(jobs, receipt.results, strict=True):
        over = result.outcome == "superseded"
        nothing = (
            "has no failed task" if isinstance(change, RequeueRequested) else "had already finished"
        )
        say(f"{job} {nothing}" if over else f"{done} {job}{only}")
