"""`allotd cordon`, `drain`, `uncordon`, `config` and `clock`."""

import asyncio
from typing import Annotated

import msgspec
import yaml
from cyclopts import Parameter

from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display.output import Json, print_json, say, warn
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options import arguments
from allotd.daemon.clients.cli.options.arguments import At
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.events import codec
from allotd.events.as_of import describe_instant
from allotd.events.commands import NodeCordoned, NodeDrained, NodeUncordoned
from allotd.events.config import CLUSTER
from allotd.events.envelope import Event
from allotd.events.parser import read_config
from allotd.events.times import describe_duration

Nodes = Annotated[list[str], Parameter(name="NODE", help="Nodes' names.")]
Reason = Annotated[str | None, Parameter(help="Why, for those who come across it.")]

_DRAIN_CHECK_SECONDS = 1


@brief
async def cordon(nodes: Nodes, /, *, reason: Reason = None, connection: Connection = LOCAL) -> None:
    """Place nothing new on these nodes. What runs there goes on."""
    async with connection.open() as client:
        await client.post([Event(node, NodeCordoned(reason)) for node in nodes])
    say(f"cordoned {', '.join(nodes)}")


@brief
async def uncordon(
    nodes: Nodes, /, *, reason: Reason = None, connection: Connection = LOCAL
) -> None:
    """Let these nodes take work again."""
    async with connection.open() as client:
        await client.post([Event(node, NodeUncordoned(reason)) for node in nodes])
    say(f"uncordoned {', '.join(nodes)}")


async def drain(
    nodes: Nodes,
    /,
    *,
    deadline: str | None = None,
    reason: Reason = None,
    wait: bool = False,
    connection: Connection = LOCAL,
) -> None:
    """Place nothing new on these nodes, and let their work finish.

    Parameters
    ----------
    deadline
        Move what still runs after this long, such as 30m, or at this time. 0 is now.
    wait
        Return only when no job's task is left on them.
    """
    drained = codec.convert({"reason": reason, "deadline": arguments.coming(deadline)}, NodeDrained)
    async with connection.open() as client:
        await client.post([Event(node, drained) for node in nodes])
        say(f"draining {', '.join(nodes)}")
        for node in nodes if wait else ():
            while [each async for each in client.allocations(node=node, active=True) if each.job]:  # noqa: ASYNC110
                await asyncio.sleep(_DRAIN_CHECK_SECONDS)
            say(f"{node} is empty")


@brief
async def config(
    file: str | None = None,
    /,
    *,
    check: bool = False,
    at: At = None,
    json: Json = False,
    connection: Connection = LOCAL,
) -> None:
    """Show the config or, given a file, replace all of it.

    Parameters
    ----------
    file
        YAML or JSON. `-` is standard input.
    check
        Only read the file, and show what it means.
    """
    if check and file is None:
        raise Failure("--check needs a file", "Try: allotd config --check cluster.yaml")
    if file is None:
        async with connection.open() as client:
            shown = await client.config(at=arguments.moment(at))
    elif check:
        shown = read_config(file, warn)
    else:
        replacement = read_config(file, warn)
        async with connection.open() as client:
            receipt = await client.post([Event(CLUSTER, replacement)])
        say(f"the config is replaced, at seq {receipt.seq}")
        for warning in receipt.warnings:
            warn(warning)
        return
    with_defaults = codec.to_plain(msgspec.structs.asdict(shown))
    if json:
        print_json(with_defaults)
    else:
        print(yaml.safe_dump(with_defaults, sort_keys=False, default_flow_style=None), end="")


@brief
async def clock(*, follow: bool = False, connection: Connection = LOCAL) -> None:
    """Show the time that events are dated by, and how it differs from the daemon's system clock.

    Parameters
    ----------
    follow
        Step it to the system clock, ahead or back. Timers keep the time that they had left.
    """
    async with connection.open() as client:
        shown = await client.clock(follow=follow)
    way = "ahead of" if shown.lead > 0 else "behind"
    differs = f"{describe_duration(abs(shown.lead))} {way}" if shown.lead else "the same as"
    say(f"{describe_instant(shown.time.timestamp())}, {differs} the daemon's system clock")
