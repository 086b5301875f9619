"""`allotd logs`."""

from typing import Annotated

from cyclopts import Parameter

from allotd.api.client import Client
from allotd.daemon.cli.display.following import Follower, label_of, tasks_of
from allotd.daemon.cli.display.output import note
from allotd.daemon.cli.display.printer import Printer
from allotd.daemon.cli.display.reasons import how_it_failed
from allotd.daemon.cli.errors import Failure
from allotd.daemon.cli.options.connection import LOCAL, Connection
from allotd.events.errors import Unavailable
from allotd.projections.state.lifecycles import FINISHED


async def logs(
    job: str,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    index: int | None = None,
    connection: Connection = LOCAL,
) -> None:
    """Show what a job's tasks wrote to standard output and standard error.

    Parameters
    ----------
    job
        The job's id.
    follow
        Go on showing output until the job ends.
    index
        Only the task with this index, counted from 0.
    """
    async with connection.open() as client:
        view = await client.job(job)
        if follow:
            follower = Follower(client, job, index)
            if (await follower.follow()).status == "failed":
                follower.tell_failures()
            return
        tasks = await tasks_of(client, job, index)
        if not tasks and view.status not in FINISHED:
            task_name = "no task" if index is None else f"no task with index {index}"
            note(f"allotd: {task_name} of {job} has started; `allotd why {job}` says why")
        silent_nodes: set[str | None] = set()
        for task in tasks:
            if task.node in silent_nodes:
                continue
            try:
                await _show(client, task.id, Printer(label_of(view, task)))
            except Unavailable as error:
                note(f"allotd: {task.id}: {error}")
                silent_nodes.add(task.node)
            if task.status == "failed":
                note(f"allotd: {task.id} {how_it_failed(task)}")
        if silent_nodes:
            raise Failure("some output is missing", "Output stays on its node. Start its agent.")


async def _show(client: Client, allocation: str, printer: Printer) -> None:
    while True:
        output = await client.output(allocation, printer.offset)
        printer.write(output.offset, output.data)
        if output.ended or not output.data:
            printer.finish_line()
            return
