"""`allotd logs`."""

from typing import Annotated

from cyclopts import Parameter

from allotd.api.client import Client
from allotd.daemon.clients.cli.display.following import Follower, label_of, tasks_of
from allotd.daemon.clients.cli.display.output import note, say
from allotd.daemon.clients.cli.display.printer import Printer
from allotd.daemon.clients.cli.display.reasons import how_it_failed
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.cli.options.naming import job_id
from allotd.events.errors import Unavailable
from allotd.projections.state.lifecycles import FINISHED
from allotd.projections.views import AllocationView, JobView

_TAIL_BYTES = 2**20


async def logs(
    job: str,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    index: int | None = None,
    failed: bool = False,
    tail: Annotated[int | None, Parameter(alias="-n")] = None,
    connection: Connection = LOCAL,
) -> None:
    """Show what a job's tasks wrote to standard output and standard error.

    Parameters
    ----------
    job
        The job's id or number.
    follow
        Go on showing output until the job ends.
    index
        Only the task with this index, counted from 0.
    failed
        Only the tasks whose last attempt failed.
    tail
        Only this many last lines of each.
    """
    if follow and (failed or tail is not None):
        raise Failure("--failed and --tail are for what has been written; leave out --follow")
    if tail is not None and tail < 0:
        raise Failure("--tail takes a number of lines, from 0 up")
    async with connection.open() as client:
        job = await job_id(client, job)
        view = await client.job(job)
        if follow:
            follower = Follower(client, job, index)
            if (await follower.follow()).status == "failed":
                follower.tell_failures()
            follower.check_output_is_whole()
            return
        tasks = await tasks_of(client, job, index)
        if not tasks and view.status not in FINISHED:
            task_name = "no task" if index is None else f"no task with index {index}"
            note(f"allotd: {task_name} of {job} has started; `allotd why {job}` says why")
        silent_nodes: set[str | None] = set()
        for task in _failed(view, tasks) if failed else tasks:
            if task.node in silent_nodes and task.ended is None:
                continue
            try:
                await _show(client, task.id, Printer(label_of(view, task)), tail)
            except Unavailable as error:
                note(f"allotd: {task.id}: {error}")
                silent_nodes.add(task.node)
            if failed:
                say(f"task {label_of(view, task) or task.index} ({task.id}) {how_it_failed(task)}")
            elif task.status == "failed":
                note(f"allotd: {task.id} {how_it_failed(task)}")
        if silent_nodes:
            raise Failure("some output is missing", "Output stays on its node. Start its agent.")


def _failed(job: JobView, attempts: list[AllocationView]) -> list[AllocationView]:
    """The last attempt of each task that failed, or was stopped and may not run again."""
    fatal = {"time_limit"} if job.finished or job.on_timeout == "fail" else set()
    fatal |= {"evicted", "drain"} if job.on_evicted == "fail" else set()
    fatal |= {"lost"} if job.on_lost == "fail" else set()
    last = {(each.task, each.index): each for each in attempts}
    return [each for each in last.values() if each.status == "failed" or each.cause in fatal]


async def _show(client: Client, allocation: str, printer: Printer, lines: int | None) -> None:
    offset, kept = 0, b""
    while True:
        output = await client.output(allocation, offset)
        offset = output.offset + len(output.data)
        if lines is None:
            printer.write(output.offset, output.data)
        else:
            pieces = (kept + output.data)[-_TAIL_BYTES:].splitlines(keepends=True)
            kept = b"".join(pieces[max(len(pieces) - lines, 0) :])
        if output.ended or not output.data:
            break
    if printer.has_gap:
        raise Failure(f"{allocation} outran this reader, so some of its output is missing here")
    if kept:
        printer.write(0, kept.removesuffix(b"\n") + b"\n")
    printer.finish_line()
