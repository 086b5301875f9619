"""`allotd notify`."""

from importlib.util import find_spec
from pathlib import Path

from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.common.local import default_data_folder
from allotd.daemon.common.logs import LogFormat, LogLevel, configure_logs
from allotd.daemon.common.signals import until_signalled
from allotd.events.log.folder import lock_folder
from allotd.events.parser.files import read_document


async def notify(
    file: Path,
    /,
    *,
    data: Path | None = None,
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
    connection: Connection = LOCAL,
) -> None:
    """Tell owners when their jobs end, and admins when a node is lost, by mail or webhook.

    Parameters
    ----------
    file
        YAML or JSON, with the destinations of `users` and `admins`.
    data
        The folder that keeps its place in the log. By default ALLOTD_DATA, or your user's data
        folder.
    log_level
        The least that is worth a line.
    log_format
        `auto` is text on a terminal, and JSON elsewhere.
    """
    if not find_spec("apprise"):
        raise Failure("this needs the extra `notify`", "Install it, or run: pip install apprise")
    from allotd.daemon.clients.notifying.destinations import Destinations
    from allotd.daemon.clients.notifying.notifier import Notifier

    destinations = read_document(file, Destinations, Destinations.check)
    configure_logs(log_level, log_format)
    folder = (data or default_data_folder()) / "notify"
    lock = lock_folder(folder)
    try:
        async with connection.open() as client:
            await until_signalled(Notifier(client, destinations, folder / "progress.json").run())
    finally:
        lock.release()
