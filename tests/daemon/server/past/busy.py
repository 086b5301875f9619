"""Users and agents who keep a real daemon busy with all that can befall it, from a seed."""

from random import Random

from tests.support.builders import EVERY_RULE, config, event, job, node, report, stamp

LISTS = ("nodes", "allocations", "jobs", "queues", "parked")
NODES = ("n0", "n1", "n2")
CONFIG = config(
    evict_for=EVERY_RULE,
    preemption_delay="20s",
    reserve_after="90s",
    retention="1m",
    queues=[
        {"name": "lab", "weight": 2, "max": {"gpu": 10}, "queues": [{"name": "vision"}]},
        {"name": "prod", "guarantee": {"gpu": 4}},
    ],
)


async def lists(cluster, **moment):
    return {name: await cluster.items(f"/v1/{name}", **moment) for name in LISTS}


class Busy:
    def __init__(self, cluster, seed):
        self.cluster, self.chance = cluster, Random(seed)
        self.shown = {}
        """What the daemon showed at each `seq` where it had settled."""
        self.jobs, self.attempts = [], {}
        self._delayed = []

    async def run(self, rounds):
        self.cluster.clock.freeze()
        await self.cluster.step(CONFIG, *map(self._register, NODES))
        for _ in range(rounds):
            await self.cluster.advance(self.chance.choice([5, 25, 40]))
            await self.cluster.step(*self._mishaps(), *self._submissions())
            await self.cluster.post(*self._agents(), self._usage())
            seq = (await self.cluster.settle())["seq"]
            self.shown[seq] = await lists(self.cluster)
        await self.cluster.step(*(fact for _, fact in self._delayed), self._backup())

    def _register(self, name):
        return node(name, cpu=16, memory="64Gi", gpu=4)

    def _submissions(self):
        chance = self.chance
        for _ in range(chance.choice([1, 1, 2])):
            self.jobs.append(id := f"job {len(self.jobs)}/é")
            yield job(
                id,
                {"cpu": chance.choice([1, 4]), "memory": "2Gi", "gpu": chance.choice([0.5, 1, 2])},
                count=chance.choice([1, 2, 3]),
                min_available=chance.choice([1, "all"]),
                queue=chance.choice(["default", "lab", "lab.vision", "prod"]),
                priority=chance.choice([0, 0, 5]),
                retries=chance.choice([0, 2]),
                time_limit=chance.choice(["3m", "1h"]),
            )

    def _mishaps(self):
        chance, state = self.chance, self.cluster.state
        name, roll = chance.choice(NODES), chance.random()
        if absent := [each for each in NODES if state.nodes[each].status != "ready"]:
            yield self._register(absent[0])
            yield event("node.uncordoned", absent[0])
        elif roll < 0.08:
            yield event("node.drained", name, {"deadline": "1s"})
        elif roll < 0.16:
            yield event("node.removed", name)
        elif roll < 0.3 and (open := [id for id, each in state.jobs.items() if not each.outcome]):
            yield event("job.cancelled", chance.choice(open))
        elif roll < 0.5:
            self._delay(self._backup())

    def _usage(self):
        return event("node.updated", NODES[0], {"usage": {"cpu": self.chance.randrange(16)}})

    def _backup(self):
        name = self.chance.choice(NODES)
        return report(f"{name}/backup", name, {"cpu": self.chance.randrange(1, 6)})

    def _agents(self):
        chance, now = self.chance, self.cluster.clock()
        yield from (fact for due, fact in self._delayed if due <= now)
        self._delayed = [each for each in self._delayed if each[0] > now]
        for id, each in self.cluster.state.allocations.items():
            if not (each.job and each.active):
                continue
            if id not in self.attempts:
                self.attempts[id] = each.job
                yield event("allocation.status", id, {"status": "running"})
                if chance.random() < 0.3:
                    self._delay(report(id, each.node, each.resources.numbers, job=each.job))
            elif each.status == "stopping":
                yield event("allocation.ended", id, {"outcome": "stopped"})
            elif chance.random() < 0.25:
                outcome = chance.choice(["succeeded", "succeeded", "failed"])
                end = event("allocation.ended", id, {"outcome": outcome})
                if chance.random() < 0.3:
                    self._delay(end)
                else:
                    yield end

    def _delay(self, fact):
        """Some arrive after what they speak of has been archived."""
        now = self.cluster.clock()
        self._delayed.append((now + self.chance.choice([20, 400]), fact | {"time": stamp(now + 1)}))
