"""`allotd jobs`, `why`, `nodes`, `queues` and `allocations`."""

import shlex
from collections.abc import Mapping
from datetime import datetime

from allotd.api.client import route
from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display import reasons, tables
from allotd.daemon.clients.cli.display.output import (
    Json,
    amounts,
    local_time,
    note,
    print_json,
    print_table,
    say,
)
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.arguments import At, Effective, instant, moment
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.clients.cli.options.naming import job_id
from allotd.events.times import describe_duration
from allotd.events.users import PRINCIPAL
from allotd.projections.state.lifecycles import FINISHED, JobStatus
from allotd.projections.views import JobView, NodeView


@brief
async def jobs(
    job: str | None = None,
    /,
    *,
    queue: str | None = None,
    status: JobStatus | None = None,
    active: bool = False,
    name: str | None = None,
    user: str | None = None,
    me: bool = False,
    since: str | None = None,
    until: str | None = None,
    at: At = None,
    json: Json = False,
    connection: Connection = LOCAL,
) -> None:
    """List jobs, oldest first, or show one with its tasks.

    Parameters
    ----------
    job
        A job's id or number.
    queue
        Only those of this queue.
    status
        Only those with this status.
    active
        Only those that have not finished.
    name
        Only those with this name or, if they have none, this id.
    user
        Only this user's.
    me
        Only yours.
    since
        Only those that had not finished by then, archived ones too: a time, or a while ago.
    until
        Only those that were submitted before then.
    """
    then, period = moment(at), (instant(since), instant(until))
    if me and user:
        raise Failure("give --me or --user, not both")
    async with connection.open() as client:
        if me:
            caller = await client.get(dict[str, str | None], route("whoami"))
            user = caller["user"] or caller["name"]
        if job is not None:
            job = await job_id(client, job)
            view = await client.job(job, at=then)
            if json:
                print_json(view)
            else:
                why = await client.why(job, at=then) if view.counts.waiting else None
                start = why and why.forecast and (why.forecast.likely, why.forecast.latest)
                _print_fields(
                    _job_fields(view) | {"forecast": start and reasons.describe_start(*start)}
                )
                print_table(*tables.tasks([a async for a in client.allocations(job=job, at=then)]))
            return
        listed = client.jobs(
            queue=queue,
            status=status,
            name=name,
            user=user,
            since=period[0],
            until=period[1],
            at=then,
            forecasts=True,
        )
        found = [each async for each in listed if not (active and each.status in FINISHED)]
        found.sort(key=lambda each: each.submitted)
        if json:
            print_json(found)
        else:
            now = None if then is None else (await client.cluster(at=then)).recorded
            print_table(*tables.jobs(found, now))


@brief
async def nodes(
    node: str | None = None,
    /,
    *,
    at: At = None,
    effective: Effective = None,
    json: Json = False,
    connection: Connection = LOCAL,
) -> None:
    """List nodes with what is in use of what they have, or show one with what runs on it.

    Parameters
    ----------
    node
        A node's name.
    """
    known, true = moment(at), instant(effective)
    async with connection.open() as client:
        if node is not None:
            view = await client.node(node, at=known, effective=true)
            if json:
                print_json(view)
            else:
                _print_fields(_node_fields(view))
                running = client.allocations(node=node, active=True, at=known, effective=true)
                print_table(*tables.allocations([each async for each in running]))
            return
        found = [each async for each in client.nodes(at=known, effective=true)]
    if json:
        print_json(found)
    else:
        print_table(*tables.nodes(found))
        if not found and not (at or effective):
            note("There is no node yet. `allotd token --node NAME` prints the command to join one.")


@brief
async def allocations(
    *,
    node: str | None = None,
    job: str | None = None,
    active: bool = False,
    at: At = None,
    effective: Effective = None,
    json: Json = False,
    connection: Connection = LOCAL,
) -> None:
    """List jobs' tasks, and what else uses the nodes.

    Parameters
    ----------
    node
        Only those on this node.
    job
        Only those of this job.
    active
        Only those that hold resources.
    """
    async with connection.open() as client:
        job = job and await job_id(client, job)
        listed = client.allocations(
            node=node, job=job, active=active, at=moment(at), effective=instant(effective)
        )
        found = [each async for each in listed]
    if json:
        print_json(found)
    else:
        print_table(*tables.allocations(found))


@brief
async def queues(*, at: At = None, json: Json = False, connection: Connection = LOCAL) -> None:
    """List queues: the part of the cluster that each uses, and the part that it has earned."""
    async with connection.open() as client:
        found = [each async for each in client.queues(at=moment(at))]
    if json:
        print_json(found)
    else:
        print_table(*tables.queues(found))


@brief
async def why(
    job: str, /, *, at: At = None, json: Json = False, connection: Connection = LOCAL
) -> None:
    """Say why a job waits.

    Parameters
    ----------
    job
        The job's id or number.
    """
    then = moment(at)
    async with connection.open() as client:
        view = await client.why(await job_id(client, job), at=then)
        if json:
            print_json(view)
            return
        say(f"{job} is {view.status}{f' ({view.reason})' if view.reason else ''}: {view.message}")
        _print_fields(await reasons.details_of(view, client, then))


def _job_fields(job: JobView) -> dict[str, object]:
    fields: dict[str, object] = {
        "job": job.id,
        "number": job.number,
        "name": job.name,
        "status": f"{job.status}: {job.message}" if job.message else job.status,
        "queue": job.queue,
        "pool": job.pool,
        "owner": f"{job.owner}, as {job.user}"
        if job.user and job.owner != PRINCIPAL + job.user
        else job.user or job.owner,
        "priority": job.priority,
        "held": job.held and "yes",
        "time limit": job.time_limit and describe_duration(job.time_limit),
        "failures": job.failures and f"{job.failures}, with {job.retries} retries allowed",
        "tasks": job.counts.total > 1 and tables.progress(job),
        "max running": job.max_running,
        "warning": job.warning
        and f"{job.warning.signal}, {describe_duration(job.warning.before)} before the time limit",
        "restarts": job.on_timeout == "requeue" and f"up to {job.max_restarts}, at the time limit",
        "after": ", ".join(job.after),
        "after any": ", ".join(job.after_any),
        "after failed": ", ".join(job.after_failed),
        "after started": ", ".join(job.after_started),
        "not before": job.not_before,
        "submitted": job.submitted,
        "started": job.started,
        "finished": job.finished,
    }
    for position, task in enumerate(job.tasks):
        runs = shlex.join(filter(None, (task.image,))), shlex.join(task.command or ())
        size = f"{task.count} x {amounts(task.resources.numbers) or 'nothing'}"
        fields[f"task {task.name or position}"] = ": ".join(filter(None, (size, *runs)))
    return fields


def _node_fields(node: NodeView) -> dict[str, object]:
    return {
        "node": node.id,
        "status": f"{node.status}: {node.reason}" if node.reason else node.status,
        "address": node.address,
        "capacity": amounts(node.capacity),
        "allocated": amounts(node.allocated),
        "foreign": amounts(node.occupied),
        "available": amounts(node.available),
        "unhealthy GPUs": ", ".join(str(each.index) for each in node.devices if not each.healthy),
        "GPU groups": "; ".join(",".join(map(str, group)) for group in node.device_groups),
        "measured use": amounts(node.usage),
        "labels": ", ".join(f"{name}={value}" for name, value in node.labels.items()),
        "taints": ", ".join(node.taints),
    }


def _print_fields(fields: Mapping[str, object]) -> None:
    """Fields that are empty are left out."""
    for name, value in fields.items():
        if value:
            shown = local_time(value) if isinstance(value, datetime) else value
            say(f"{name + ':':<15} {shown}")
