"""`allotd ssh`."""

import os
import shlex
import shutil
import sys
from typing import Annotated

from cyclopts import Parameter

from allotd.api.client.transport import route
from allotd.daemon.clients.cli.display.output import say
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.cli.options.naming import running_task

_SUFFIX = ".allotd"
# The server is this very command, whose key is new each time. TLS proves who the daemon is.
_OPTIONS = "StrictHostKeyChecking no", "UserKnownHostsFile /dev/null", "LogLevel ERROR"


async def ssh(
    job: str | None = None,
    /,
    *command: str,
    index: int | None = None,
    task: str | None = None,
    tty: Annotated[bool, Parameter(alias="-t")] = False,
    proxy: bool = False,
    config: bool = False,
    connection: Connection = LOCAL,
) -> None:
    """Open an ssh session inside a running task, with its user, variables, folder and GPUs.

    Parameters
    ----------
    job
        The job's id or number.
    command
        A command for its shell. By default, the shell itself.
    index
        The task's index. By default, the first that runs.
    task
        The name of the task's group.
    tty
        Give the command a terminal.
    proxy
        Be ssh's ProxyCommand, and speak its protocol on standard input and output.
    config
        Print what ~/.ssh/config needs for ssh, scp, rsync and editors to reach JOB.allotd.
    """
    program = [sys.executable, "-Pm", "allotd.daemon.entry", "ssh", "--proxy"]
    if config:
        lines = f"ProxyCommand {_escaped(program)} %n", *_OPTIONS
        for line in (f"Host *{_SUFFIX}", *(f"    {line}" for line in lines)):
            say(line)
        return
    if job is None:
        raise Failure("which job?", "Try: allotd ssh JOB")
    async with connection.open() as client:
        allocation = await running_task(client, job.removesuffix(_SUFFIX), index, task)
        # A refusal shows now, with its cause, and not as a connection that broke.
        await client.transport.request("GET", route("allocations", allocation.id, "stream"))
        if proxy:
            from allotd.daemon.clients.ssh import serve_on_stdio

            await serve_on_stdio(client, allocation.id)
            return
    if shutil.which("ssh") is None:
        raise Failure("ssh is not installed", f"This needs none: allotd exec {job} -it -- bash")
    program += [f"--task={allocation.task}"]
    program += [] if allocation.index is None else [f"--index={allocation.index}"]
    options = f"ProxyCommand {_escaped([*program, '--', allocation.job or job])}", *_OPTIONS
    flags = [*(f"-o{option}" for option in options), *["-t"] * tty]
    os.execvpe(
        "ssh",
        ["ssh", *flags, "--", f"task{_SUFFIX}", *command],
        os.environ | _variables(connection),
    )


def _escaped(words: list[str]) -> str:
    """ssh expands % in a ProxyCommand, and then gives it to a shell."""
    return shlex.join(words).replace("%", "%%")


def _variables(connection: Connection) -> dict[str, str]:
    """The proxy is another process, and a flag would show a token to other users."""
    return {
        f"ALLOTD_{name.upper()}": str(value) for name, value in vars(connection).items() if value
    }
