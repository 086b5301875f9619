"""`allotd exec` and `forward`."""

import asyncio
import os
import re
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from allotd.api.client import Client, route
from allotd.api.client.client import NotEntered
from allotd.api.client.streams import PIECE_BYTES, Broken
from allotd.daemon.clients import stdio
from allotd.daemon.clients.cli.display.output import note, say
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.cli.options.naming import running_task
from allotd.events.errors import Refusal, Unavailable
from allotd.projections.state.lifecycles import ACTIVE
from allotd.projections.views.streams import Open

Interactive = Annotated[bool, Parameter(alias="-i", help="Pass standard input on.")]
Tty = Annotated[bool, Parameter(alias="-t", help="Give it a terminal.")]

_BROKEN = 255


async def execute(
    job: str,
    /,
    *command: str,
    index: int | None = None,
    task: str | None = None,
    interactive: Interactive = False,
    tty: Tty = False,
    connection: Connection = LOCAL,
) -> None:
    """Run a command inside a running task, and exit with its code.

    It has the task's user, variables, folder, GPUs and container.

    Parameters
    ----------
    job
        The job's id or number.
    command
        The program and its arguments, after `--`. No shell reads them.
    index
        The task's index. By default, the first that runs.
    task
        The name of the task's group.
    """
    if not command:
        raise Failure("there is no command to run", f"Try: allotd exec {job} -it -- bash")
    async with connection.open() as client:
        allocation = await running_task(client, job, index, task)
        request = stdio.opening(command, terminal=tty)
        if code := await enter(client, allocation.id, request, stdin=interactive):
            raise SystemExit(code)


async def enter(client: Client, allocation: str, request: Open, *, stdin: bool) -> int:
    """Returns the command's exit code."""
    try:
        async with await client.enter(allocation, request) as stream:
            closed = await stdio.attend(stream, stdin=stdin, terminal=bool(request.terminal))
    except NotEntered as error:
        raise Failure(error.detail, code=error.code or 1) from None
    except Broken as error:
        raise Failure(f"{error}, so the command is stopped", code=_BROKEN) from None
    if closed.error or closed.code is None:
        raise Failure(closed.error or "the command was stopped", code=closed.code or _BROKEN)
    return closed.code


async def forward(
    job: str,
    port: str,
    /,
    *,
    index: int | None = None,
    task: str | None = None,
    connection: Connection = LOCAL,
) -> None:
    """Make a port that a task listens on reachable on this machine's loopback, until Ctrl-C.

    Parameters
    ----------
    job
        The job's id or number.
    port
        The task's port, or LOCAL:PORT for another one here. A LOCAL of 0 takes a free one.
    index
        The task's index. By default, the first that runs.
    task
        The name of the task's group.
    """
    local, remote = _ports(port)
    async with connection.open() as client:
        allocation = await running_task(client, job, index, task)
        # A refusal shows now, and not at the first connection.
        await client.transport.request("GET", route("allocations", allocation.id, "stream"))

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            try:
                async with await client.enter(allocation.id, Open(port=remote)) as stream:
                    await stream.join(reader, writer)
            except (Refusal, ConnectionError) as error:
                note(f"allotd: {error}")
            finally:
                writer.close()

        try:
            server = await asyncio.start_server(serve, "127.0.0.1", local, limit=PIECE_BYTES)
        except OSError as error:
            hint = f"Choose another, such as: allotd forward {job} 0:{remote}"
            raise Failure(
                f"can't listen on port {local}: {os.strerror(error.errno or 0)}", hint
            ) from None
        try:
            say(f"Forwarding 127.0.0.1:{server.sockets[0].getsockname()[1]} to {allocation.id}")
            await _until_over(client, allocation.id)
        finally:
            server.close()


async def _until_over(client: Client, allocation: str) -> None:
    while True:
        await asyncio.sleep(1)
        with suppress(ConnectionError, Unavailable):
            if (status := (await client.allocation(allocation)).status) not in ACTIVE:
                raise Failure(f"{allocation} is no longer running: it is {status}")


def _ports(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text):
        local, remote = int(match[1] or match[2]), int(match[2])
        if local < 2**16 and 0 < remote < 2**16:
            return local, remote
    raise Failure(f"{text!r} is not a port", "Write it as 8888, or as 9000:8888.")
