"""`allotd top`."""

import asyncio
import sys

from msgspec import Struct
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from allotd.api.client import Client, Unreachable, route
from allotd.daemon.clients.cli.display import tables
from allotd.daemon.clients.cli.display.output import (
    Json,
    amounts,
    print_json,
    printable,
    table,
)
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.events.errors import Overloaded, Unavailable
from allotd.events.times import Duration
from allotd.projections.views import ClusterView, JobView, NodeView, Page, QueueView

_LINES_BESIDE_ROWS = 16
_SHORTEST_INTERVAL_SECONDS = 0.1


class _Snapshot(Struct):
    cluster: ClusterView
    queues: list[QueueView]
    nodes: list[NodeView]
    jobs: list[JobView]


async def top(
    *, interval: str = "2s", once: bool = False, json: Json = False, connection: Connection = LOCAL
) -> None:
    """Watch the cluster's use, its queues, its nodes and its jobs. Ctrl-C leaves.

    Parameters
    ----------
    interval
        The time between looks.
    once
        Print it once, as it does when not on a terminal.
    """
    pause = max(Duration.of(interval), _SHORTEST_INTERVAL_SECONDS)
    console = Console()
    async with connection.open() as client:
        snapshot = await _fetch(client, console)
        if json:
            print_json(snapshot)
            return
        if once or not sys.stdout.isatty():
            console.print(_draw(snapshot), crop=False, soft_wrap=True)
            return
        with Live(_draw(snapshot), console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.refresh()
                await asyncio.sleep(pause)
                try:
                    snapshot = await _fetch(client, console)
                    live.update(_draw(snapshot))
                except (Unreachable, Unavailable, Overloaded) as error:
                    live.update(Group(Text(printable(str(error)), "red"), _draw(snapshot)))


async def _fetch(client: Client, console: Console) -> _Snapshot:
    """It asks for no more than fits the screen, so a large cluster costs no more."""
    rows = max((console.height - _LINES_BESIDE_ROWS) // 3, 3)
    cluster = await client.cluster()
    queues = await client.get(Page[QueueView], route("queues"), limit=rows)
    nodes = await client.get(Page[NodeView], route("nodes"), limit=rows)
    jobs: list[JobView] = []
    room = 3 * rows - len(queues.items) - len(nodes.items)
    for status in ("running", "scheduled", "admitted", "pending"):
        if cluster.jobs.get(status) and len(jobs) < room:
            query = {"status": status, "limit": room - len(jobs)}
            jobs += (await client.get(Page[JobView], route("jobs"), **query)).items
    return _Snapshot(cluster, queues.items, nodes.items, jobs)


def _draw(snapshot: _Snapshot) -> Group:
    cluster = snapshot.cluster
    gauges = Table.grid(padding=(0, 2))
    for name, total in cluster.capacity.items():
        used = cluster.allocated.get(name, 0) + cluster.occupied.get(name, 0)
        if total:
            bar = ProgressBar(total, used, width=30)
            gauges.add_row(bar, Text(f"{used / total:4.0%} of {amounts({name: total})}"))
    return Group(
        Text(f"nodes: {tables.counted(cluster.nodes) or 'none'}"),
        Text(f"jobs: {tables.counted(cluster.jobs) or 'none'}"),
        gauges,
        _table(tables.queues(snapshot.queues)),
        _table(tables.nodes(snapshot.nodes)),
        _table(tables.jobs(snapshot.jobs)),
    )


def _table(listing: tables.Listing) -> Text:
    return Text.from_ansi(f"\n{table(*listing, styled=True)}", no_wrap=True)
