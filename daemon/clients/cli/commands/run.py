"""`allotd run`."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from allotd.api.client import Client
from allotd.daemon.clients import stdio
from allotd.daemon.clients.cli.commands.enter import Interactive, Tty, enter
from allotd.daemon.clients.cli.display.following import Follower, tasks_of
from allotd.daemon.clients.cli.display.output import note, say
from allotd.daemon.clients.cli.display.reasons import conclude, describe_start
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options import arguments
from allotd.daemon.clients.cli.options.arguments import Repeated
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.cli.options.job_flags import NO_FLAGS, JobFlags
from allotd.daemon.clients.job_ids import id_after
from allotd.events import codec
from allotd.events.commands import DEFAULT_QUEUE, JobSubmitted
from allotd.events.errors import Refusal
from allotd.projections.views import JobView, Rehearsal


async def run(
    *command: str,
    cpu: str = "1",
    memory: str | None = None,
    gpu: str | None = None,
    resource: Repeated = (),
    nodes: int | None = None,
    count: int | None = None,
    detach: Annotated[bool, Parameter(alias="-d")] = False,
    dry_run: bool = False,
    name: str | None = None,
    queue: str | None = None,
    priority: int = 0,
    time_limit: str | None = None,
    retries: int = 0,
    on_lost: Literal["retry", "wait", "fail"] = "retry",
    no_preempt: bool = False,
    select: Repeated = (),
    tolerate: Repeated = (),
    image: str | None = None,
    env: Annotated[Repeated, Parameter(alias="-e")] = (),
    env_file: str | None = None,
    workdir: str | None = None,
    output: str | None = None,
    interactive: Interactive = False,
    tty: Tty = False,
    flags: JobFlags = NO_FLAGS,
    connection: Connection = LOCAL,
) -> None:
    """Run a command on the cluster, show its output, and exit with its code. Ctrl-C cancels it.

    Parameters
    ----------
    command
        The program and its arguments, after all flags. No shell reads them.
    cpu
        Cores for each task, such as 2 or 500m.
    memory
        Memory for each task, such as 8Gi. A task that uses more is stopped.
    gpu
        GPUs for each task: whole devices, or a share of one such as 0.5.
    resource
        Any other resource, as NAME=AMOUNT. Repeat it for more.
    nodes
        Start one task on each of this many nodes, all together, as torchrun needs.
    count
        Run this many tasks, each when there is room. ALLOTD_TASK_INDEX tells them apart.
    detach
        Print the job's id, and leave.
    dry_run
        Only say when it would start, and what it may take from a budget.
    name
        The job's id. By default, the program's name and a random ending.
    queue
        The queue's path. By default, the first that lists you, or else `default`.
    priority
        Higher goes first within its queue.
    time_limit
        Stop it after this long, such as 2h. A job with a limit can start sooner, in gaps.
    retries
        How many failures to try again after.
    on_lost
        What to do if its node is lost.
    no_preempt
        Never evict it.
    select
        Only on nodes with this label, as NAME=VALUE or NAME=ONE,OTHER.
    tolerate
        Also on nodes with this taint.
    image
        Run it in this container image.
    env
        NAME=VALUE, or NAME to pass yours on. It goes into the log: use --env-file for secrets.
    env_file
        A file of NAME=VALUE lines, read on the node.
    workdir
        The folder to run in. By default this one, if the node has it.
    output
        Also append its output to this file, on the node.
    """
    if not command and not image:
        raise Failure("there is no command to run", "Try: allotd run --cpu 1 -- echo hello")
    if nodes is not None and count is not None:
        raise Failure("--nodes and --count both say how many tasks to run; give one")
    attached = interactive or tty
    if attached and (detach or retries or flags.indices or (nodes or count or 1) > 1):
        raise Failure("-i and -t are for one task that runs once, with you there")
    size = arguments.resources("--resource", resource, cpu=cpu, memory=memory, gpu=gpu)
    selector = {label: one.split(",") for label, one in arguments.pairs("--select", select).items()}
    task = {
        "resources": size,
        "count": next(each for each in (nodes, count, 1) if each is not None),
        "max_per_node": 1 if nodes else None,
        "command": command or None,
        "image": image,
        "env": {**({} if image else arguments.surroundings()), **_variables(env)} or None,
        "env_file": _here(env_file),
        "workdir": workdir if image or flags.upload else _here(workdir),
        "output": output and arguments.file_pattern(output),
        "selector": selector or None,
        "tolerations": tolerate,
        "interactive": attached,
        "paced": not (attached or detach),
    }
    fields = {
        "tasks": [task],
        "queue": queue or DEFAULT_QUEUE,
        "priority": priority,
        "min_available": "all" if nodes else 1,
        "preemptible": not no_preempt,
        "time_limit": time_limit,
        "retries": retries,
        "on_lost": "fail" if attached else on_lost,
        "on_evicted": "fail" if attached else "requeue",
    }
    spec = codec.convert(fields, JobSubmitted)
    flags.applied_to(spec).check()
    job = name or id_after(Path(command[0] if command else image or "").name, 4)
    async with connection.open() as client:
        spec = (await flags.resolved(client)).applied_to(spec)
        if dry_run:
            _report(await client.forecast(spec))
            return
        (spec,) = await flags.attach(client, [spec])
        if detach:
            await client.submit(job, spec)
            say(job)
        elif attached:
            await _attach(client, job, spec, stdin=interactive, terminal=tty)
        else:
            await _attend(client, job, spec)


def _report(rehearsal: Rehearsal) -> None:
    where = f"In queue {rehearsal.queue}, it"
    if rehearsal.likely and rehearsal.latest:
        start = f"is {describe_start(rehearsal.likely, rehearsal.latest)}"
        say(
            f"{where} {start}. {rehearsal.message}"
            if rehearsal.reason
            else f"{where} would start now."
        )
    for cost in rehearsal.cost:
        say(
            f"It may take {cost.hours:,.2f} {cost.resource.upper()} hours from the budget of "
            f"queue {cost.queue}, which has {cost.spare:,.2f} to spare."
        )
    if rehearsal.no_forecast:
        raise Failure(f"there is no forecast, as {rehearsal.no_forecast}", rehearsal.message)


def _variables(given: tuple[str, ...]) -> dict[str, str]:
    for name in given:
        if "=" not in name and name not in os.environ:
            raise Failure(f"--env {name} is not set here", f"Write --env {name}=VALUE.")
    written = (text if "=" in text else f"{text}={os.environ[text]}" for text in given)
    return arguments.pairs("--env", written)


def _here(path: str | None) -> str | None:
    return path and str(Path(path).absolute())


async def _attend(client: Client, job: str, spec: JobSubmitted) -> None:
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, signals.put_nowait, number)
    await client.submit(job, spec)
    follower = Follower(client, job, paces=True)
    following = asyncio.create_task(follower.follow())
    try:
        if interruption := await _first_signal(signals, following):
            await _cancel(client, job)
            note(f"allotd: cancelled {job}. Ctrl-C again leaves without waiting for it to stop.")
            await _first_signal(signals, following)
            raise SystemExit(128 + interruption)
        conclude(following.result(), list(follower.allocations.values()))
        follower.check_output_is_whole()
    except BrokenPipeError:
        # Nothing reads its output any more, which would end a local command too.
        await _cancel(client, job)
        raise
    finally:
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)


async def _attach(
    client: Client, job: str, spec: JobSubmitted, *, stdin: bool, terminal: bool
) -> None:
    await client.submit(job, spec)
    main = asyncio.current_task()
    assert main is not None
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, main.cancel)
    try:
        allocation = await Follower(client, job).started()
        if allocation and allocation.status == "running":
            request = stdio.opening(None, terminal=terminal)
            raise SystemExit(await enter(client, allocation.id, request, stdin=stdin))
    except asyncio.CancelledError:
        await _cancel(client, job)
        raise SystemExit(128 + signal.SIGINT) from None
    except (Failure, Refusal):
        with suppress(ConnectionError, Refusal):
            await client.cancel(job)
        raise
    conclude(await Follower(client, job).finished(), await tasks_of(client, job))


async def _first_signal(signals: asyncio.Queue[int], work: asyncio.Task[JobView]) -> int | None:
    """None if the work ends first."""
    signalled = asyncio.create_task(signals.get())
    await asyncio.wait((signalled, work), return_when=asyncio.FIRST_COMPLETED)
    return None if signalled.cancel() else signalled.result()


async def _cancel(client: Client, job: str) -> None:
    try:
        await client.cancel(job)
    except ConnectionError as error:
        raise Failure(f"{job} was not cancelled: {error}", f"Run `allotd cancel {job}`.") from None
