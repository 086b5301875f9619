"""Placement with 10,000 users in 1,000 queues, against one user in one queue.

python -m tests.bench.people [--quick]
"""

from functools import partial
from random import Random

import uvloop

from tests.bench.figures import is_quick
from tests.bench.sharing import SIZES
from tests.bench.speed import compare, place
from tests.support.builders import config, job, node

USERS, QUEUES = 10_000, 1000


def work(count, users, queues):
    """All of it fits. Each job names its user and its queue, however few there are."""
    random, names = Random(0), [{"name": f"q{number}"} for number in range(queues)]
    nodes = [node(f"n{n}", cpu=96, memory="384Gi", gpu=8) for n in range(count // 3)]
    owners = (random.randrange(USERS) % users for _ in range(count))
    jobs = [
        job(f"j{n}", SIZES[n % len(SIZES)], user=f"u{owner}", queue=f"q{owner % queues}")
        for n, owner in enumerate(owners)
    ]
    return [config(queues=names), *nodes], jobs


async def alone(count):
    return (await place(*work(count, 1, 1), 500, 4))["per_second"]


async def main(quick):
    count, rounds = (3000, 1) if quick else (15_000, 3)
    many = {"placed for many people": partial(place, *work(count, USERS, QUEUES), 500, 4)}
    await compare(rounds, many, {"one": partial(alone, count)})


if __name__ == "__main__":
    uvloop.run(main(is_quick(__doc__)))
