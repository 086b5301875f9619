"""A small cluster, its config and its jobs, drawn at random."""

from allotd.events import codec
from allotd.events.facts import NodeRegistered
from tests.support.builders import EVERY_RULE

NEVER_FITS = "never-fits"
_QUEUES = ["default", "ops", "lab", "lab.a", "lab.b"]
# Any three tasks of these fit the first two nodes together, and every queue's limits.
_SMALL = [{"cpu": 1}, {"cpu": 2}, {"cpu": 4}, {"cpu": 1, "gpu": 0.25}, {"cpu": 1, "gpu": 0.5}]
_SMALL += [{"cpu": 2, "gpu": 1}, {"gpu": 1}]
_LARGE = [{"cpu": 8}, {"cpu": 2, "gpu": 2}]


def nodes(random):
    def registration(number):
        gpus = 2 if number < 2 else random.choice([0, 1, 4])
        fields = {"capacity": {"cpu": 8, "gpu": gpus}, "heartbeat": 15}
        return codec.convert({**fields, "labels": {"rack": str(number // 2)}}, NodeRegistered)

    return {f"n{number}": registration(number) for number in range(random.choice([2, 2, 2, 3, 4]))}


def config(random):
    def maybe(**fields):
        return fields if random.random() < 0.4 else {}

    optional = ["enqueue", "preempt", "reclaim", "backfill"]
    actions = ["allocate", *(action for action in optional if random.random() < 0.8)]
    if random.random() < 0.3:
        random.shuffle(actions)
    teams = [{"name": "a", **maybe(guarantee={"gpu": 1})}, {"name": "b", **maybe(weight=3)}]
    return {
        "actions": actions,
        "placement": random.choice(["lookahead", "binpack", "spread"]),
        "evict_for": random.sample(EVERY_RULE, random.choice([1, 3, 3])),
        "preemption_delay": random.choice([0, 3, 10]),
        "reserve_after": random.choice([0, 8, 20, 300]),
        "node_timeout": random.choice([15, 30]),
        "retention": random.choice([1, 15, "24h"]),
        "queues": [
            {"name": "ops", **maybe(guarantee={"cpu": 4}), **maybe(user_max={"cpu": 12})},
            {"name": "lab", "queues": teams, **maybe(max={"cpu": 12, "gpu": 3}), **maybe(weight=2)},
        ],
    }


def jobs(random):
    """All but `NEVER_FITS` can run on the idle cluster."""
    queues, specs = random.sample(_QUEUES, random.randint(1, 3)), {}
    for number in range(random.randint(3, 8)):
        specs[f"j{number}"] = spec = _shape(random)
        spec["queue"] = random.choice(queues)
        spec["priority"] = random.choice([0, 0, 1, 5])
        spec["retries"] = random.choice([0, 1, 3])
        spec["on_lost"] = random.choice(["retry", "retry", "wait", "fail"])
        # Work that can't be evicted may not take the GPU that is guaranteed to lab.a.
        gpus = sum(task["resources"].get("gpu", 0) * task.get("count", 1) for task in spec["tasks"])
        spec["preemptible"] = random.random() < 0.85 or gpus > 2
        if random.random() < 0.3:
            spec["time_limit"] = random.choice([10, 30, 200])
            spec |= random.choice([{}, {"on_timeout": "requeue", "max_restarts": 1}])
            spec |= random.choice([{}, {"warning": {"signal": "USR1", "before": 5}}])
        if number and random.random() < 0.15:
            kind = random.choice(["after", "after_any", "after_failed", "after_started"])
            spec[kind] = [f"j{random.randrange(number)}"]
    if random.random() < 0.1:
        specs[NEVER_FITS] = {"tasks": [_task({"cpu": 9})], "queue": queues[0], "priority": 9}
    return specs


def _shape(random):
    small, other = random.choice(_SMALL), random.choice(_SMALL)
    return random.choice(
        [
            {"tasks": [_task(small)]},
            {"tasks": [_task(random.choice(_LARGE))]},
            {"tasks": [_task(random.choice(_SMALL + _LARGE), count=random.randint(2, 3))]},
            {"tasks": [_task(small, count=random.randint(2, 3))], "min_available": "all"},
            {"tasks": [_task(small, count=3)], "min_available": 2},
            {"tasks": [_task(small, indices="1-7:2")], "on_failure": "continue", "max_running": 2},
            {"tasks": [_task(small), _task(other, count=2)], "min_available": "all"},
            {"tasks": [_task(small, min_available=1), _task(other, count=2)], "min_available": 2},
            {
                "tasks": [_task(small, count=2, max_per_node=1)],
                "min_available": random.choice([1, "all"]),
                "within": "rack",
            }
            if random.random() < 0.5
            else {"tasks": [_task(small, selector={"rack": "0"})]},
        ]
    )


def _task(resources, **fields):
    return {"resources": resources, "command": ["work"], **fields}
