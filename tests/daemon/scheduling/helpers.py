"""Short ways to set up a scene through the HTTP API, and to see how it stands."""

from itertools import permutations

from tests.support.builders import ended, path

ACTIONS = ("enqueue", "allocate", "preempt", "reclaim", "backfill")
EVERY_ORDER = [list(order) for size in range(6) for order in permutations(ACTIONS, size)]


async def status(cluster, job):
    return (await cluster.get(path("jobs", job)))["status"]


async def why(cluster, job):
    return await cluster.get(path("jobs", job, "why"))


async def active(cluster, **filters):
    return await cluster.items("/v1/allocations", active=True, **filters)


async def stopping(cluster):
    return [each for each in await active(cluster) if each["status"] == "stopping"]


async def finish(cluster, job, outcome="succeeded"):
    await cluster.step(*(ended(each["id"], outcome) for each in await active(cluster, job=job)))


async def stop_victims(cluster):
    """Do what the agents would. Gives the victims."""
    victims = await stopping(cluster)
    await cluster.step(*(ended(each["id"], "stopped") for each in victims))
    return victims


async def logged(cluster, type, **filters):
    return await cluster.items("/v1/events", type=type, **filters)


async def held_by(cluster, queue, resource="cpu"):
    return (await cluster.get(path("queues", queue)))["allocated"].get(resource, 0)
