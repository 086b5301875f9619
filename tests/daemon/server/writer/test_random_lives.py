"""Late facts and commands, at random, against the scheduler's own decisions."""

import os
import random

import pytest

from allotd.daemon.server.writer import Writer
from tests.support.builders import EVERY_RULE, config, ended, event, report, stamp
from tests.support.cluster import Clock
from tests.support.memory_store import MemoryStore
from tests.support.replay import check_replay
from tests.support.writers import turn

SEEDS = int(os.environ.get("ALLOTD_TEST_EXAMPLES", "15"))
NODES = ["n1", "n2", "n3"]
SIZES = [{"cpu": 1}, {"cpu": 2}, {"cpu": 1, "gpu": 0.5}, {"cpu": 1, "gpu": 1}]


class World:
    def __init__(self, seed):
        self.chance, self.clock = random.Random(seed), Clock(1_700_000_000)
        self.writer = Writer(MemoryStore(), clock=self.clock)
        self.jobs, self.arrays, self.allocations = [], [], ["f1", "f2", "f3"]

    def one(self, *choices):
        return self.chance.choice(choices)

    def config(self):
        lab = {"name": "lab", self.one("max", "user_max", "guarantee"): {"cpu": 4}}
        return config(
            actions=self.one(
                ["allocate"], ["enqueue", "allocate", "preempt", "reclaim", "backfill"]
            ),
            evict_for=EVERY_RULE,
            preemption_delay=0,
            reserve_after=self.one(0, 60),
            retention=self.one(0, 100, "never"),
            queues=self.one([lab], [lab], []),
        )

    def registration(self, node):
        data = {"capacity": {"cpu": 4, "gpu": 2}, "labels": {"rack": self.one("a", "b")}}
        return event("node.registered", node, {**data, "heartbeat": self.one(10, "never")})

    def waits(self):
        return self.one([], [], self.jobs[-1:], [f"{id}[1]" for id in self.arrays[-1:]])

    def submission(self):
        groups = [
            {"resources": self.one(*SIZES), "count": self.one(1, 2)} for _ in range(self.one(1, 2))
        ]
        spec = {
            "queue": self.one("default", "lab"),
            "priority": self.one(0, 0, 1),
            "min_available": self.one(1, "all"),
            "preemptible": self.one(True, True, False),
            "retries": self.one(0, 2),
            "time_limit": self.one(None, None, 100),
            "on_lost": self.one("retry", "retry", "wait", "fail"),
            "within": self.one(None, None, "rack"),
            "after": self.waits(),
        }
        if self.one(True, False, False):
            groups = [{"resources": self.one(*SIZES), "indices": self.one("0-2", "1,3")}]
            each = self.one([], self.arrays[-1:])
            spec |= {"min_available": 1, "on_failure": "continue", "after_each": each}
            self.arrays.append(f"j{len(self.jobs)}")
        elif self.one(True, False, False, False):
            groups = [
                {"resources": self.one(*SIZES), "leader": True, "min_available": 1},
                {"resources": self.one(*SIZES), "count": 3},
            ]
            spec |= {"min_available": self.one(1, 2), "moldable": True}
        self.jobs.append(f"j{len(self.jobs)}")
        return event("job.submitted", self.jobs[-1], {"tasks": groups, **spec})

    def fact(self):
        node = self.one(*NODES)
        id = self.one(*self.allocations[-6:], *self.allocations[-6:], self.one(*self.allocations))
        tie = self.one(None, None, f"j{len(self.jobs)}", self.one(*self.jobs))
        fact = self.one(
            self.registration(node),
            event(
                "node.updated", node, {"capacity": {"cpu": self.one(2, 6), "gpu": self.one(0, 2)}}
            ),
            self.one(event("node.removed", node), self.registration(node)),
            report(id, node, self.one(*SIZES), job=tie),
            report(f"f{len(self.jobs)}", node, self.one(*SIZES), job=tie),
            event("allocation.status", id, {"status": self.one("running", "stopping")}),
            ended(id),
            ended(id, self.one("succeeded", "failed", "stopped")),
        )
        return {**fact, "time": self.one(None, None, stamp(self.clock() + self.one(-90, -5, 5)))}

    def command(self):
        job, node = self.one(*self.jobs[-5:]), self.one(*NODES)
        change = self.one({"held": True}, {"held": False}, {"priority": 2}, {"time_limit": 30})
        revision = self.one(
            {"held": self.one(True, False), "indices": "1"},
            {"queue": self.one("default", "lab")},
            {"tasks": [{"resources": self.one(*SIZES), "count": 2}], "min_available": "all"},
            {"after": self.waits()},
            {"after_each": self.one([], self.arrays[:1])},
            {"name": "renamed", "max_running": 1},
        )
        return self.one(
            self.config(),
            event("job.updated", job, revision),
            event(
                "job.requeue_requested", job, self.one({}, {}, {"indices": "1"}, {"failed": True})
            ),
            event("job.updated", job, change),
            event("job.cancelled", job),
            event("allocation.stop_requested", self.one(*self.allocations[-6:])),
            event("node.drained", node, {"deadline": self.one(None, 0, 30)}),
            event("node.uncordoned", node),
        )

    async def post(self, *batches):
        await turn(self.writer, *batches)
        known = set(self.allocations)
        self.allocations += [id for id in self.writer.state.allocations if id not in known]

    async def settle(self):
        for _ in range(50):
            await self.post()
            assert self.writer.scheduler_failure is None, self.writer.scheduler_failure
            if self.writer.settled:
                return
        pytest.fail("the scheduler does not come to rest")

    async def restart(self):
        self.writer = Writer(self.writer.store, clock=self.clock)
        await self.writer.catch_up()


async def after_a_history(seed):
    world = World(seed)
    await world.post([world.config(), *map(world.registration, NODES)], [world.submission()])
    for _ in range(60):
        makers = world.chance.choices([world.fact, world.command, world.submission], [5, 2, 2], k=2)
        await world.post(*([make()] for make in makers))
        world.clock.advance(world.one(0.01, 1, 1, 20))
        await world.one(world.settle, world.settle, world.post, world.post, world.restart)()
    return world


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_no_history_breaks_a_rule_or_keeps_a_job_from_finishing(seed):
    world = await after_a_history(seed)

    # With a roomy node, no hold and agents that finish what they are given, every job ends.
    roomy = {"capacity": {"cpu": 99, "gpu": 99}, "labels": {"rack": "c"}}
    await world.post(
        [config(queues=[{"name": "lab"}]), event("node.registered", "roomy", roomy)],
        *([event("job.updated", id, {"held": False})] for id in world.jobs),
    )
    for _ in range(40):
        world.clock.advance(10)
        await world.settle()
        state = world.writer.state
        if all(job.outcome for job in state.jobs.values()):
            break
        await world.post([ended(id) for id, each in state.allocations.items() if not each.end])
    assert [id for id, job in state.jobs.items() if not job.outcome] == []
    await check_replay(world.writer)
