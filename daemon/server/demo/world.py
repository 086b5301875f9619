"""The demo's machines, users and mishaps, as the events that they would post."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from allotd.events import codec
from allotd.events.envelope import Event
from allotd.events.times import to_datetime
from allotd.events.vocabulary import TYPES
from allotd.projections.projection import Projection

Posted = tuple[str, Event]
"""An event, with who posts it."""

SILENT_NODE = "l4-31"
"""This node promises heartbeats, and sends none."""

_POOLS: dict[str, tuple[int, dict[str, Any]]] = {
    "h100": (32, {"gpu": 8, "cpu": 128, "memory": "1Ti"}),
    "a100": (48, {"gpu": 8, "cpu": 96, "memory": "768Gi"}),
    "l4": (40, {"gpu": 4, "cpu": 48, "memory": "192Gi"}),
    "cpu": (24, {"cpu": 128, "memory": "512Gi"}),
}
_CONFIG = {
    "evict_for": ["guarantee", "priority", "fair_share"],
    "preemption_delay": "20s",
    "reserve_after": "2m",
    "retention": "30m",
    "topology": ["rack"],
    "queues": [
        {
            "name": "research",
            "weight": 3,
            "guarantee": {"gpu": 320},
            "queues": [{"name": "language", "weight": 2}, {"name": "vision"}],
        },
        {"name": "production", "weight": 2, "guarantee": {"gpu": 96}, "max": {"gpu": 200}},
        {"name": "interns", "max": {"gpu": 16}},
        {"name": "data"},
    ],
}
_RACK_SIZE = 24
_WAVE_SECONDS = 900
_WAITING = ("pending", "admitted")
_MOST_WAITING = 7  # Of one kind. Its users then stop submitting.


class _Habit(NamedTuple):
    """A kind of job: who submits it, how often, and for about how long it runs."""

    user: str
    queue: str
    every: float
    seconds: float
    counts: tuple[int, ...]
    resources: dict[str, Any]
    models: tuple[str, ...] = ()
    priority: int = 0


_TRAINER = {"gpu": 8, "cpu": 80, "memory": "600Gi"}
_HABITS = {
    "pretrain": _Habit("ana", "research.language", 85, 420, (4, 6, 8), _TRAINER, ("H100", "A100")),
    "hotfix": _Habit("ana", "research.language", 240, 120, (2, 4), _TRAINER, ("H100",), 100),
    "finetune": _Habit(
        "bo", "research.vision", 9, 260, (1,), {"gpu": 4, "cpu": 32, "memory": "256Gi"}
    ),
    "sweep": _Habit(
        "bo", "research.vision", 14, 200, (4, 8), {"gpu": 1, "cpu": 8, "memory": "48Gi"}, (), -10
    ),
    "serve": _Habit(
        "chen", "production", 10, 500, (2, 4), {"gpu": 0.5, "cpu": 4, "memory": "16Gi"}, ("L4",), 50
    ),
    "notebook": _Habit(
        "dee", "interns", 5, 400, (1,), {"gpu": 0.25, "cpu": 2, "memory": "8Gi"}, ("L4",)
    ),
    "etl": _Habit("eli", "data", 12, 180, (4, 8), {"cpu": 24, "memory": "64Gi"}),
}


class World:
    def __init__(self, seed: int) -> None:
        self.nodes = [f"{pool}-{n:02}" for pool, (size, _) in _POOLS.items() for n in range(size)]
        self._random = random.Random(seed)
        self._cached = 0
        self._age = 0.0
        self._ends: dict[str, float] = {}

    def opening(self) -> Iterator[Posted]:
        yield "admin", _event("config.changed", "cluster", **_CONFIG)
        for node in self.nodes:
            pool, number = node.split("-")
            capacity = _POOLS[pool][1]
            labels = {"rack": f"{pool}-{'ab'[int(number) // _RACK_SIZE]}"}
            if "gpu" in capacity:
                labels["gpu.model"] = pool.upper()
            yield "agents", _event("node.registered", node, capacity=capacity, labels=labels)
            system = {"node": node, "resources": {"cpu": 2, "memory": "8Gi"}, "static": True}
            yield "agents", _event("allocation.reported", f"{node}/system", **system)
        # The other evictions depend on timing, and a visitor should find at least one.
        etl = {"queue": "data", "tasks": [{"resources": {"cpu": 120}, "nodes": ["cpu-00"]}]}
        yield "eli", _event("job.submitted", "etl-backfill", priority=-10, **etl)
        yield "eli", _event("job.submitted", "etl-urgent", priority=100, not_before="20s", **etl)

    def mishaps(self) -> Iterator[Posted]:
        """One of each thing that an operator would want to find."""
        yield "admin", _event("node.cordoned", "a100-17", reason="ECC errors on GPU 3")
        yield "admin", _event("node.drained", "h100-09", reason="driver upgrade")
        yield "agents", _event("node.updated", "a100-05", unhealthy_devices=[6])
        repair = {"nodes": ["l4-38", "l4-39"], "start": "6h", "end": "8h"}
        yield "admin", _event("window.opened", "new-fans", **repair)
        yield "agents", _event("node.updated", SILENT_NODE, heartbeat="10s")
        leak = {"node": "cpu-23", "resources": {"memory": "520Gi"}}
        yield "agents", _event("allocation.reported", "cpu-23/memory-leak", **leak)
        unknown = {"node": "a100-48", "resources": {"gpu": 2, "cpu": 16}}
        yield "k8s-bridge", _event("allocation.reported", "k8s/burn-in", **unknown)
        yield "dee", _event("job.submitted", "too-big", tasks=[{"resources": {"gpu": 16}}])
        report = {"tasks": [{"resources": {"cpu": 1}}], "after": ["too-big"]}
        yield "dee", _event("job.submitted", "final-report", **report)

    def step(self, state: Projection, now: float, seconds: float) -> Iterator[Posted]:
        """What happened in the last `seconds`."""
        yield from self._progress(state, now)
        self._age += seconds
        # The demo's past is two waves long, so a visitor arrives to a full cluster.
        load = 1 + 0.6 * math.cos(2 * math.pi * (self._age / _WAVE_SECONDS + 0.1))
        waiting = Counter(_kind(job.id) for job in state.jobs.values() if job.status in _WAITING)
        for name, habit in _HABITS.items():
            if waiting[name] < _MOST_WAITING:
                for _ in range(self._times(load * seconds / habit.every)):
                    yield habit.user, self._job(name, habit)
        for _ in range(self._times(seconds / 12)):
            roomy = [id for id, node in state.nodes.items() if node.available.get("gpu", 0) >= 2000]
            if nodes := self.nodes if self._random.random() < 0.1 else roomy:
                yield "k8s-bridge", self._foreign(self._random.choice(nodes), now)

    def _times(self, expected: float) -> int:
        return int(expected + self._random.random())

    def _name(self, kind: str) -> str:
        self._cached += 1
        return f"{kind}-{self._cached}"

    def _job(self, name: str, habit: _Habit) -> Event:
        task = {
            "count": self._random.choice(habit.counts),
            "resources": habit.resources,
            "command": ["python", f"{name}.py", "--seed", str(self._random.randrange(100))],
            "selector": {"gpu.model": habit.models} if habit.models else None,
        }
        gang = "all" if habit.resources is _TRAINER else 1
        spec = {"queue": habit.queue, "priority": habit.priority, "min_available": gang}
        return _event("job.submitted", self._name(name), tasks=[task], retries=1, **spec)

    def _foreign(self, node: str, now: float) -> Event:
        """A pod of another scheduler, which is often heard of late, and may not fit by then."""
        resources = {"gpu": 0 if node.startswith("cpu") else 2, "cpu": 12, "memory": "64Gi"}
        event = _event("allocation.reported", self._name("k8s/pod"), node=node, resources=resources)
        event.time = to_datetime(now - self._random.choice((0, 45, 150)))
        self._ends[event.subject] = now + self._random.uniform(150, 400)
        return event

    def _progress(self, state: Projection, now: float) -> Iterator[Posted]:
        for id, allocation in state.allocations.items():
            if allocation.status == "placed" and allocation.placed:
                habit = _HABITS[_kind(allocation.placed.subject)]
                # The members of a gang are placed together, and so end together.
                pace = random.Random(allocation.placed.seq).uniform(0.5, 1.5)
                self._ends[id] = now + habit.seconds * pace
                usage = {"cpu": round(habit.resources["cpu"] * pace / 2, 1)}
                yield "agents", _event("allocation.status", id, status="running", usage=usage)
            elif allocation.status == "stopping":
                self._ends.pop(id, None)
                yield "agents", _event("allocation.ended", id, outcome="stopped")
            elif self._ends.get(id, math.inf) <= now:
                del self._ends[id]
                code = int(self._random.random() < 0.02)
                end = {"outcome": "failed" if code else "succeeded", "exit_code": code}
                sender = "agents" if allocation.job else "k8s-bridge"
                yield sender, _event("allocation.ended", id, **end)


def _kind(job: str) -> str:
    return job.split("-")[0]


def _event(type: str, subject: str, **data: Any) -> Event:
    return Event(subject, codec.convert(data, TYPES[type]))
