"""Jobs and tasks, as people name them."""

from allotd.api.client import Client, route
from allotd.daemon.clients.cli.errors import Failure
from allotd.projections.state.lifecycles import ACTIVE
from allotd.projections.views import AllocationView, JobView, Page


async def job_id(client: Client, name: str) -> str:
    """A job is named by its id or its number. A name that could be either is refused."""
    if not (name.isascii() and name.isdecimal() and len(name) < 16):
        return name
    numbered = (await client.get(Page[JobView], route("jobs"), number=name)).items
    if not numbered:
        return name
    if (named := await client.job(name)).id != numbered[0].id:
        raise Failure(
            f"{name} is the id of one job, and the number of the job {numbered[0].id}",
            f"Name the first by its number, {named.number}, or the second by its id.",
        )
    return named.id


async def running_task(
    client: Client, name: str, index: int | None, group: str | None
) -> AllocationView:
    """The first of a job's running tasks that has this index and group."""
    job = await client.job(await job_id(client, name))
    order = [task.name or str(position) for position, task in enumerate(job.tasks)]
    running = [
        each
        async for each in client.allocations(job=job.id, active=True)
        if each.status in ACTIVE and index in (None, each.index) and group in (None, each.task)
    ]
    if not running:
        which = "" if index is None and group is None else "such "
        hint = f"`allotd {'why' if job.counts.waiting else 'jobs'} {name}` says more."
        raise Failure(f"{job.id} is {job.status}, and runs no {which}task", hint)
    return min(running, key=lambda each: (order.index(each.task or order[0]), each.index or 0))
