"""`allotd user` and `pools`."""

from cyclopts import App

from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display.output import Json, note, print_json, print_table, say
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.events import hostlists
from allotd.events.times import describe_duration
from allotd.events.users import UserDisabled, UserEnabled

user = App(name="user", help="List people, or disable or enable one.")


@user.default
@user.command(name="list")
@brief
async def list_users(*, json: Json = False, connection: Connection = LOCAL) -> None:
    """List everyone who has signed in, has a token or has a job."""
    async with connection.open() as client:
        users = [each async for each in client.users()]
    if json:
        print_json(users)
        return
    rows = [
        (
            each.name,
            "disabled" if each.disabled else "admin" if each.admin else "enabled",
            *(" ".join(each.groups), " ".join(each.queues), len(each.running), each.waiting),
            *(f"{each.past_use:.1%}", each.signed_in),
        )
        for each in users
    ]
    headings = "USER", "STATUS", "GROUPS", "QUEUES", "RUNNING", "WAITING", "PAST USE", "SIGNED IN"
    print_table(headings, rows)


@user.command
@brief
async def disable(
    name: str, /, *, reason: str | None = None, connection: Connection = LOCAL
) -> None:
    """End all of someone's ways in, hold their waiting work, and list what still runs.

    Parameters
    ----------
    name
        Their Unix user.
    reason
        For the log.
    """
    async with connection.open() as client:
        await client.send(name, UserDisabled(reason))
        [view] = [each async for each in client.users() if each.name == name]
    say(f"disabled {name}, with {view.waiting} waiting job{'s' * (view.waiting != 1)} on hold")
    for job in view.running:
        say(f"still running: {job}")
    if view.running:
        note("`allotd cancel JOB` stops one.")
    elif not (view.signed_in or view.waiting or view.past_use):
        note(f"{name} has never signed in or run a job. Is the name right?")


@user.command
@brief
async def enable(name: str, /, *, connection: Connection = LOCAL) -> None:
    """Let someone in again, and release the jobs that disabling them put on hold.

    Parameters
    ----------
    name
        Their Unix user.
    """
    async with connection.open() as client:
        result = await client.send(name, UserEnabled())
    say(f"enabled {name}" if result.outcome == "applied" else f"{name} was not disabled")


@brief
async def pools(*, json: Json = False, connection: Connection = LOCAL) -> None:
    """List the pools that a job can name, and their nodes."""
    async with connection.open() as client:
        found = [each async for each in client.pools()]
    if json:
        print_json(found)
        return
    rows = [
        (
            *(each.name, "yes" if each.dedicated else None, " ".join(each.queues or ())),
            each.max_time_limit and describe_duration(each.max_time_limit),
            hostlists.compress(sorted(each.nodes, key=hostlists.natural)),
        )
        for each in found
    ]
    print_table(("POOL", "DEDICATED", "QUEUES", "MAX TIME LIMIT", "NODES"), rows)
