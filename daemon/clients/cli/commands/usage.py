"""`allotd usage`."""

import shlex
import sys
from typing import Annotated

import msgspec
from cyclopts import Parameter
from msgspec import UNSET

from allotd.api.client.transport import route
from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display.output import (
    Json,
    local_time,
    note,
    print_json,
    print_table,
    say,
)
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.arguments import At, Effective, instant, moment
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.projections.history.usage import Hours, UsageView
from allotd.projections.views.usage import exact, names_in, numbers, write_csv

_SUMMING_SECONDS = 3600
_HEADINGS = ("CPU HOURS", "MEMORY GiB HOURS", "GPU HOURS")
_UNITS = ("CPU HOURS", "GiB HOURS", "GPU HOURS")


@brief
async def usage(
    *,
    by: Annotated[tuple[str, ...], Parameter(show_default=False)] = ("queue", "user"),
    since: Annotated[str | None, Parameter(alias="--from")] = None,
    until: Annotated[str | None, Parameter(alias="--to")] = None,
    queue: str | None = None,
    user: str | None = None,
    at: At = None,
    effective: Effective = None,
    csv: bool = False,
    json: Json = False,
    connection: Connection = LOCAL,
) -> None:
    """Sum CPU, memory and GPU hours over a period, corrected by late events.

    Parameters
    ----------
    by
        Any of queue, user, job, pool, gpu.model, day and month, with commas. Dates are in UTC.
        By default, queue,user.
    since
        The period's start: a date, a time, or a while ago such as 30d.
    until
        Its end, which is left out, or `now`. By default, when the last event was logged.
    queue
        Only this queue and those below it.
    user
        Only this user.
    csv
        Print CSV.
    """
    if csv and json:
        raise Failure("give --csv or --json, not both")
    query = {
        "by": ",".join(by),
        "since": instant(since),
        "until": until if until == "now" else instant(until),
        "queue": queue,
        "user": user,
        "at": moment(at),
        "effective": instant(effective),
    }
    async with connection.open() as client:
        answer = await client.transport.request(
            "GET", route("usage"), msgspec.to_builtins(query), wait=_SUMMING_SECONDS
        )
    view = msgspec.json.decode(answer, type=UsageView)
    if json:
        print_json(view)
        return
    if csv:
        write_csv(view, sys.stdout)
    else:
        _print_table(view)
    for line in _footer(view):
        (note if csv else say)(line)


def _print_table(view: UsageView) -> None:
    parts = [part for part in ("idle", "lost") if getattr(view, part) is not UNSET]
    headings = [*_HEADINGS, *(f"{part.upper()} {unit}" for part in parts for unit in _UNITS)]

    def figures(hours: Hours, whole: object) -> list[str]:
        amounts = numbers(hours) + [n for part in parts for n in numbers(getattr(whole, part))]
        return [f"{n:{len(heading)},.3f}" for n, heading in zip(amounts, headings, strict=True)]

    names = names_in(view)
    rows = [[*(row.name(name) for name in names), *figures(row, row)] for row in view.items]
    total = ["total", *[" "] * (len(names) - 1), *figures(view.total, view)]
    print_table([*map(str.upper, names), *headings], [*rows, total])
    say("")


def _footer(view: UsageView) -> list[str]:
    lines = []
    if any(foreign := numbers(view.foreign)):
        figures = "{:,.3f} CPU, {:,.3f} memory GiB and {:,.3f} GPU hours".format(*foreign)
        lines.append(f"Allocations outside any job took another {figures}.")
    if view.since == view.until:
        lines.append("The period is empty. To count past the last event, add --until now.")
    elif not view.items and (view.queue or view.user):
        lines.append("No job of that queue or user ran in the period. Is the name right?")
    start = local_time(view.since) if view.since else "the start"
    flags = {
        "at": str(view.seq),
        "by": ",".join(view.by),
        "since": exact(view.since),
        "until": exact(view.until),
        "queue": view.queue,
        "user": view.user,
    }
    again = shlex.join(f"--{flag}={value}" for flag, value in flags.items() if value)
    return [
        *lines,
        f"From {start} until {local_time(view.until)}, as known at seq {view.seq}.",
        f"The same again: allotd usage {again}",
    ]
