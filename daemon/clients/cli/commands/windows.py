"""`allotd window`."""

from datetime import datetime

from cyclopts import App

from allotd.api.client import route
from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display.output import Json, print_json, print_table, say, warn
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options import arguments
from allotd.daemon.clients.cli.options.arguments import Repeated
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.events import codec, hostlists
from allotd.events.envelope import Event
from allotd.events.windows import WindowClosed, WindowOpened
from allotd.projections.views import WindowView

window = App(name="window", help="Keep nodes for maintenance, or book them for a queue.")


@window.default
@window.command(name="list")
@brief
async def list_windows(*, json: Json = False, connection: Connection = LOCAL) -> None:
    """List the windows that have not ended."""
    async with connection.open() as client:
        found = [each async for each in client.items(WindowView, route("windows"))]
    if json:
        print_json(found)
        return
    rows = [
        (
            w.name,
            _local(w.start),
            _local(w.end),
            w.queue or "maintenance",
            hostlists.compress(w.nodes),
        )
        for w in sorted(found, key=lambda each: each.start)
    ]
    print_table(("WINDOW", "START", "END", "FOR", "NODES"), rows)


@window.command(name="open")
@brief
async def open_window(
    name: str,
    /,
    *,
    end: str,
    start: str = "0s",
    nodes: str | None = None,
    selector: Repeated = (),
    all: bool = False,
    queue: str | None = None,
    connection: Connection = LOCAL,
) -> None:
    """Let other work start on some nodes only if its time limit ends before the window starts.

    Parameters
    ----------
    name
        It replaces any window of this name.
    end
        A time, such as 2031-05-04T18:00, a duration from now, or `never`.
    start
        The same. By default, now.
    nodes
        Their names, such as gpu[01-08],cpu3.
    selector
        LABEL=VALUE, which the nodes have.
    all
        Every node.
    queue
        Book the nodes for this queue. Without it, the window is for maintenance.
    """
    if sum(map(bool, (nodes, selector, all))) != 1:
        raise Failure("name its nodes with one of --nodes, --selector and --all")
    where = (
        {"nodes": hostlists.expand(nodes)}
        if nodes
        else {"selector": arguments.pairs("--selector", selector)}
    )
    when = {"start": arguments.coming(start), "end": arguments.coming(end)}
    data = codec.convert({**when, **where, "queue": queue}, WindowOpened)
    async with connection.open() as client:
        for warning in (await client.post([Event(name, data)])).warnings:
            warn(warning)
    say(f"opened {name}")


@window.command(name="close")
@brief
async def close_window(name: str, /, *, connection: Connection = LOCAL) -> None:
    """End a window now.

    Parameters
    ----------
    name
        As `allotd window` shows it.
    """
    async with connection.open() as client:
        await client.send(name, WindowClosed())
    say(f"closed {name}")


def _local(time: datetime | None) -> str:
    return f"{time.astimezone():%F %H:%M %Z}" if time else "never"
