"""`allotd agent`."""

import resource
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import filelock
import structlog
import uvloop

from allotd.api.client import Client
from allotd.daemon.agent.hardware import discovery
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.service.loop import run_agent
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.common.local import default_data_folder
from allotd.daemon.common.logs import LogFormat, LogLevel, configure_logs
from allotd.daemon.common.signals import until_signalled
from allotd.daemon.entry.node_options import THIS_MACHINE, NodeOptions, settings_of
from allotd.events.data import check_name

log = structlog.get_logger()

REMOVES_IPC = (
    "logind deletes a job's files in /dev/shm when its user logs out; "
    "set RemoveIPC=no in /etc/systemd/logind.conf"
)
_OPEN_FILES = 4096


def agent(
    *,
    data: Path | None = None,
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
    options: NodeOptions = THIS_MACHINE,
    connection: Connection = LOCAL,
) -> None:
    """Make this machine a node, and run its tasks. They go on running if the agent stops.

    Parameters
    ----------
    data
        The folder for its records and tasks' output. By default ALLOTD_DATA, or your user's data
        folder.
    log_level
        The least that is worth a line.
    log_format
        `auto` is text on a terminal, and JSON elsewhere.
    """
    configure_logs(log_level, log_format)

    async def run() -> None:
        async with connection.open(patience=0) as client:
            await until_signalled(be_a_node(options, data or default_data_folder(), client))

    uvloop.run(run())


async def be_a_node(
    options: NodeOptions, data: Path, client: Client, own_token: int | None = None
) -> None:
    """`own_token` is the `seq` that issued the admin's token of whoever started this process."""
    if sys.platform != "linux":
        raise Failure("the agent runs only on Linux", "`allotd serve` runs the daemon alone.")
    check_name("--node", options.name)
    # Each running task takes a descriptor.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    with _own_folder(data, options.name) as home:
        gpus = Gpus(home)
        settings = settings_of(options, home, gpus, client.transport, own_token)
        if discovery.logind_removes_ipc():
            log.warning(REMOVES_IPC)
        try:
            await run_agent(settings, client, gpus)
        except* sqlite3.Error as errors:
            raise Failure(
                f"can't open its records in {home}: {errors.exceptions[0]}",
                "Tasks go on running. Start the agent again when that folder can be written.",
            ) from None


@contextmanager
def _own_folder(data: Path, node: str) -> Iterator[Path]:
    home = data.absolute() / "agents" / quote(node, safe="")
    home.mkdir(0o700, parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(home / "lock", blocking=False).acquire()
    except filelock.Timeout:
        hint = "Stop it, or give this one another --node."
        raise Failure(f"an agent for {node} already runs from {home}", hint) from None
    with held:
        yield home
