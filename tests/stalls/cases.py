"""The inputs that are searched: a cluster that is large in some ways, and events to repeat in it.

Most events are about the job `j`, the node `n0` or the queue `team`.
"""

import random
from dataclasses import dataclass

from tests.stalls.meter import START
from tests.support.builders import config, event, job, node, report, stamp

LARGE = {
    "nodes": "empty nodes",
    "tasks": "tasks of `j`",
    "groups": "groups of `j`",
    "reports": "allocations of no job on `n0`",
    "labels": "labels of `n0`",
    "jobs": "running jobs, and as many that wait under the max",
    "dependants": "jobs that wait for `j`",
    "dependencies": "jobs that `j` waits for",
    "parked": "reports that wait for the node `late`",
}
TRAITS = {
    "gang": "`j` is a gang",
    "waiting": "`j` is admitted, and no node is open to it",
    "shares": "`j` asks for shares of GPUs",
    "ahead": "the reports on `n0` are dated ahead, so they outlive its removal",
    "priorities": "each job has its own priority",
    "users": "each job has its own user",
    "queues": "each pair of jobs has its own queue",
    "sizes": "each job asks for its own amount",
    "capped": "`team` has a `user_max`",
    "overdue": "all that waits is past `reserve_after`, so it holds room",
}
_CAPACITY = {"cpu": 100_000, "gpu": 128}


@dataclass(frozen=True)
class Case:
    """Each field is names, with spaces between: of `LARGE`, of `ACTS` and of `TRAITS`."""

    large: str
    acts: str
    traits: str = ""

    @classmethod
    def drawn(cls, seed):
        dice = random.Random(seed)
        choices = ((LARGE, 1, 3), (ACTS, 1, 3), (TRAITS, 0, 4))
        return cls(*(" ".join(dice.sample(list(of), dice.randint(*span))) for of, *span in choices))


class Scene:
    def __init__(self, case, size):
        self.case, self.size = case, size
        self.tasks = []

    def count(self, what):
        return self.size if what in self.case.large.split() else 1

    def has(self, trait):
        return trait in self.case.traits.split()

    def config(self, team=None, more=(), **keys):
        jobs = self.count("jobs")
        full = {"name": "full", "max": {"slot": jobs}}
        if self.has("queues"):
            full["queues"] = [{"name": f"q{n}", "max": {"slot": 1}} for n in range(jobs)]
        caps = {"user_max": {"cpu": 10**6}} if self.has("capped") else {}
        return config(
            queues=[{"name": "team", "queues": [full], **caps, **(team or {})}, *more], **keys
        )

    def n0(self, **labels):
        return node("n0", {"pool": "main", **labels}, **_CAPACITY)

    def task(self, number):
        """One of the allocations of `j`, or a report if it has none."""
        return self.tasks[number % len(self.tasks)] if self.tasks else "r0"

    async def build(self, writer):
        jobs, labels = self.count("jobs"), {f"l{n}": "x" for n in range(self.count("labels"))}
        ahead = {"time": stamp(START + 250)} if self.has("ahead") else {}
        await writer.post(
            self.config(),
            self.n0(**labels),
            node("n1", cpu=10**6, slot=10**6),
            *(node(f"spare{n}", cpu=1) for n in range(self.count("nodes"))),
            *(report(f"r{n}", "n0", {"cpu": 1}) | ahead for n in range(self.count("reports"))),
            *(report(f"p{n}", "late", {"cpu": 1}) for n in range(self.count("parked"))),
        )
        users = [f"u{n}" for n in range(jobs if self.has("users") else 1)]
        await writer.add_users(users)
        for name, lowest in (("running", jobs), ("waiting", 0)):
            batches = {user: [] for user in users}
            for n in range(jobs):
                batches[users[n % len(users)]].append(self._small_job(name, n, lowest))
            await writer.post_as(batches)
        await writer.post(*self._large_job())
        if self.has("overdue"):
            await writer.advance(301)
        self.tasks = list(writer.state.attempts.get("j", ()))

    def repeated(self):
        acts = [ACTS[name] for name in self.case.acts.split()]
        return [each for n in range(self.size) for act in acts for each in act(self, n)]

    def _small_job(self, name, number, lowest):
        return job(
            f"{name}{number}",
            {"slot": 1, "cpu": (1 + number) / 1000 if self.has("sizes") else 1},
            queue=f"team.full.q{number}" if self.has("queues") else "team.full",
            priority=lowest + number if self.has("priorities") else 0,
        )

    def _large_job(self):
        task = {"resources": {"cpu": 1}, "selector": {"pool": "main"}}
        if self.has("shares"):
            task["resources"]["gpu"] = 0.01
        tasks = [{**task, "count": 1 + self.count("tasks")}, *[task] * self.count("groups")]
        spec = {"tasks": tasks, "queue": "team", "retries": 10**6}
        if self.has("gang"):
            spec["min_available"] = "all"
        if self.has("waiting"):
            yield event("node.cordoned", "n0")
        if self.count("dependencies") > 1:
            spec["after"] = [f"before{n}" for n in range(self.size)]
            yield from (job(id, {"cpu": 1}, held=True) for id in spec["after"])
        yield event("job.submitted", "j", spec)
        for n in range(self.count("dependants")):
            yield job(f"after{n}", {"cpu": 1}, after=["j"])


def _update(**change):
    return [event("job.updated", "j", change)]


def _of_n0(type, **data):
    return [event(type, "n0", data)]


def _of_task(scene, number, type, **data):
    return [event(type, scene.task(number), data)]


def _nth(scene, name, kind, number):
    return f"{name}{number % scene.count(kind)}"


ACTS = {
    "nothing": lambda s, n: [],
    "priority": lambda s, n: _update(priority=n),
    "time_limit": lambda s, n: _update(time_limit=10**6 + n),
    "hold": lambda s, n: _update(held=True) + _update(held=False),
    "reorder": lambda s, n: [event("job.updated", _nth(s, "running", "jobs", n), {"priority": -n})],
    "cancel": lambda s, n: [event("job.cancelled", "j")],
    "cancel_task": lambda s, n: [
        event("job.cancelled", "j", {} if s.has("gang") else {"indices": str(n % s.count("tasks"))})
    ],
    "requeue": lambda s, n: [event("job.requeue_requested", "j")],
    "signal": lambda s, n: [event("job.signalled", "j", {"signal": "USR1"})],
    "cancel_others": lambda s, n: [event("job.cancelled", _nth(s, "waiting", "jobs", n))],
    "submit": lambda s, n: [job(f"new{n}", {"cpu": 1}, queue="team", priority=n)],
    "depend": lambda s, n: [job(f"next{n}", {"cpu": 1}, after=["j"])],
    "weight": lambda s, n: [s.config({"weight": 2 + n})],
    "cap": lambda s, n: [s.config({"user_max": {"cpu": 10**6} if n % 2 else {}})],
    "drop_queue": lambda s, n: [s.config(more=[{"name": f"brief{n}"}])],
    "policy": lambda s, n: [s.config(placement=("binpack", "lookahead")[n % 2])],
    "usage": lambda s, n: _of_n0("node.updated", usage={"cpu": n}),
    "resize": lambda s, n: _of_n0("node.updated", capacity={**_CAPACITY, "cpu": 1 + n}),
    "relabel": lambda s, n: _of_n0("node.updated", labels={"pool": "main", "n": str(n)}),
    "register": lambda s, n: [s.n0()],
    "flap": lambda s, n: [*_of_n0("node.removed"), s.n0()],
    "cordon": lambda s, n: _of_n0("node.cordoned") + _of_n0("node.uncordoned"),
    "drain": lambda s, n: _of_n0("node.drained", deadline="0s"),
    "unpark": lambda s, n: [node("late", cpu=1 + n)],
    "grow": lambda s, n: [node(f"added{n}", cpu=1)],
    "status": lambda s, n: _of_task(s, n, "allocation.status", status="running"),
    "stop": lambda s, n: _of_task(s, n, "allocation.stop_requested"),
    "succeed": lambda s, n: _of_task(s, n, "allocation.ended", outcome="succeeded"),
    "fail": lambda s, n: _of_task(s, n, "allocation.ended", outcome="failed"),
    "move": lambda s, n: [report(s.task(n), "n1", {"cpu": 2})],
    "surplus": lambda s, n: [report(f"x{n}", "n1", {"cpu": 1}, job="j", task=str(n))],
    "blink": lambda s, n: [
        report(f"b{n}", "n1", {"cpu": 1}, job="j"),
        event("allocation.ended", f"b{n}", {"outcome": "failed"}),
    ],
}
