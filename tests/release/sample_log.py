"""A short life of a cluster that logs every type of event, and the same bytes each time."""

import asyncio

from allotd.daemon.server.writer import Writer
from allotd.events import limits
from allotd.events.codec import to_plain
from allotd.events.data import DAEMON
from allotd.events.decisions import TokenIssued, TokenRevoked
from allotd.events.envelope import Event
from allotd.events.log.trace import Loss, Mark
from allotd.events.times import to_datetime
from allotd.events.users import UserSignedIn
from tests.support.builders import (
    bridged,
    config,
    ended,
    event,
    gang,
    job,
    node,
    pods,
    report,
    stamp,
)
from tests.support.cluster import Clock
from tests.support.memory_store import MemoryStore
from tests.support.writers import post, settle

START = 1_700_000_000

LAB = {
    "name": "lab",
    "weight": 2,
    "guarantee": {"gpu": 1},
    "max": {"cpu": 64},
    "user_max": {"cpu": 32},
    "non_preemptible_max": {"cpu": 16},
    "submitters": ["ana"],
    "max_priority": 10,
    "default_time_limit": "12h",
    "max_time_limit": "1d",
    "queues": [{"name": "vision"}],
}
GPU_NODE = {
    "capacity": {"cpu": 8, "memory": "32Gi", "gpu": 2},
    "labels": {"rack": "a", "gpu.model": "A100"},
    "taints": ["gpu"],
    "max_tasks": 100,
    "address": "g1.example",
}
TRAINER = {
    "name": "trainer",
    "count": 2,
    "min_available": 1,
    "resources": {"cpu": "500m", "memory": "1.5Gi", "gpu": 0.25},
    "command": ["python3", "train.py"],
    "image": "trainer:1",
    "env": {"SEED": "1"},
    "env_file": "train.env",
    "workdir": "runs",
    "output": "train.log",
    "selector": {"rack": ["a", "b"], "gpu.model": "A100"},
    "tolerations": ["gpu"],
    "max_per_node": 2,
}
TRAINING = {
    "tasks": [TRAINER],
    "queue": "lab.vision",
    "priority": 3,
    "min_available": "all",
    "preemptible": False,
    "time_limit": "20h",
    "retries": 1,
    "after": ["small"],
    "on_lost": "wait",
    "within": "rack",
    "held": True,
}


class Life:
    def __init__(self):
        self.clock = Clock(START)
        self.writer = Writer(MemoryStore(), clock=self.clock)

    async def step(self, *events, after=1, by="admin"):
        self.clock.advance(after)
        await settle(self.writer)
        answer = await post(self.writer, *events, principal=by)
        assert isinstance(answer, list), (answer, events)
        await settle(self.writer)

    async def end(self, job, outcome, **data):
        active = [each.id for each in self.writer.state.attempts_of(job) if each.active]
        await self.step(*(ended(id, outcome, **data) for id in active), after=10)

    async def token(self, name, decision):
        logging = self.writer.submit([Event(name, decision, source=DAEMON)], DAEMON)
        await asyncio.gather(logging, self.writer.turn())


async def sample_log():
    life = Life()
    chapters = _setting_up, _competing, _losing_a_node, _hearing_late, _going_on, _sweeping
    for chapter in (*chapters, _bridging, _tidying, _signing_in, _idling, _mishaps):
        await chapter(life)
    return life.writer.store


async def _setting_up(life):
    # No secret has these hashes.
    await life.token("ana", TokenIssued("submitter", "0" * 64, user="ana"))
    await life.token("c1", TokenIssued("agent", "1" * 64, node="c1"))
    await life.token("c1", TokenRevoked())
    timers = {"preemption_delay": 0, "reserve_after": "1m", "retention": "1h"}
    timers["evict_for"] = ["guarantee", "priority"]
    await life.step(config(placement="binpack", queues=[LAB], **timers), node("c1", cpu=4))


async def _competing(life):
    await life.step(job("small", {"cpu": 4}, retries=1))
    await life.step(job("urgent", {"cpu": 4}, priority=5))
    await life.end("small", "stopped")
    await life.end("urgent", "succeeded", exit_code=0)
    await life.end("small", "failed", exit_code=137, message="it grew", reason="out_of_memory")
    await life.step(job("patient", {"cpu": 4}), after=10)
    await life.step(event("job.updated", "patient", {"held": True}), after=120)
    await life.step(event("job.cancelled", "patient"))
    await life.end("small", "succeeded", exit_code=0)


async def _losing_a_node(life):
    await life.step(event("node.registered", "c2", {"capacity": {"cpu": 4}, "heartbeat": "10s"}))
    await life.step(gang("pair", {"cpu": 4}, 2))
    await life.step(after=120)
    await life.end("pair", "stopped")
    life.writer.heartbeat("c2")
    await life.step(event("node.updated", "c2", {"heartbeat": "never", "usage": {"cpu": 0.1}}))
    await life.step(event("node.drained", "c2", {"reason": "a new fan", "deadline": "5m"}))
    await life.step(event("job.cancelled", "pair"), after=600)
    await life.end("pair", "stopped")
    await life.step(event("node.removed", "c2"))


async def _hearing_late(life):
    [long_gone] = life.writer.state.attempts_of("urgent")
    await life.step(after=7200)
    now, sender = life.clock(), {"source": "bridge/g1", "traceparent": "00-1-2-01"}
    grown = report("g1/viewer", "g1", {"cpu": 2, "gpu": 1}, devices=[1], static=True)
    await life.step(
        {**grown, **sender, "id": "2", "time": stamp(now - 60)},
        {**report("g1/viewer", "g1", {"cpu": 1}), **sender, "id": "1", "time": stamp(now - 120)},
        event("node.registered", "g1", GPU_NODE),
        report("g9/backup", "g9", {"cpu": 1}),
        report(long_gone.id, "c1", {"cpu": 4}, job="urgent"),
        by="bridge",
    )


async def _going_on(life):
    await life.step(event("job.submitted", "train", TRAINING), by="ana")
    await life.step(
        event("job.updated", "train", {"priority": 4, "time_limit": 3600, "held": False})
    )
    first, _ = life.writer.state.attempts_of("train")
    running = {"status": "running", "message": "epoch 1", "usage": {"memory": "1Gi"}}
    await life.step(event("allocation.status", first.id, running))
    await life.step(report("old/0", "c1", {"cpu": 6}, job="old", task="main"))
    await life.step(event("allocation.stop_requested", "old/0", {"signal": "kill"}))
    await life.step(event("node.cordoned", "g1"), event("node.uncordoned", "g1"))
    await life.step(event("node.cordoned", "c1", {"reason": "too full"}), job("next", {"cpu": 1}))


async def _sweeping(life):
    trial = {"resources": {"slot": 1}, "indices": "1,3", "token": True}
    warning = {"signal": "USR1", "before": "1m"}
    array = {"on_failure": "continue", "retries": 1, "time_limit": "5m", "warning": warning}
    await life.step(
        node("s1", slot=2), event("job.submitted", "sweep", {"tasks": [trial], **array})
    )
    first, _ = life.writer.state.attempts_of("sweep")
    await life.step(
        event("allocation.token_issued", first.id, {"sha256": "2" * 64}),
        event("allocation.entered", first.id, {"command": ["bash"]}),
        event("allocation.step", first.id, {"step": 0, "name": "bash", "started": stamp(0)}),
        event("job.signalled", "sweep", {"signal": "HUP", "indices": "3"}),
    )
    await life.step(event("job.requeue_requested", "sweep"), after=250)
    await life.end("sweep", "stopped")
    for _ in range(2):
        await life.end("sweep", "failed", exit_code=1, cpu_seconds=2.5, peak_memory=2**20)
        await life.step(after=5)


async def _bridging(life):
    apart = [{"match": [{"label": "app", "values": ["web"]}]}]
    task = {"labels": {"app": "db"}, "apart": apart}
    await life.step(bridged("k1", seat=1), pods("db", {"seat": 1}, task=task))
    await life.step(pods("urgent-pod", {"seat": 1}, priority=5))
    await life.step(after=60)
    [victim] = life.writer.state.attempts_of("db")
    await life.step(event("allocation.eviction_refused", victim.id, {"message": "a budget"}))
    await life.step(event("job.withdrawn", "urgent-pod", {"message": "its pod was deleted"}))


async def _tidying(life):
    before = to_plain(life.writer.state.config)
    moving = {"actions": ["allocate", "consolidate"], "placement": "spread", "topology": ["rack"]}
    await life.step(config(**before | moving), node("t1", tile=2), node("t2", tile=2))
    await life.step(job("left", {"tile": 1}), job("right", {"tile": 1}))
    await life.step(
        job("wide", {"tile": 2}), event("node.updated", "g1", {"unhealthy_devices": [0]})
    )
    await life.step(after=60)
    await life.step(event("window.opened", "repairs", {"start": 0, "end": 5, "nodes": ["t1"]}))
    await life.step(config(**before), after=10)


async def _signing_in(life):
    await life.token("door", TokenIssued("login", "3" * 64))
    session = Event("bo", UserSignedIn("4" * 64, to_datetime(START), ("seeing",)), source=DAEMON)
    await asyncio.gather(life.writer.submit([session], "door"), life.writer.turn())
    await life.step(event("user.disabled", "bo", {"reason": "left"}), event("user.enabled", "bo"))


async def _idling(life):
    before = to_plain(life.writer.state.config)
    queues = [*before["queues"], {"name": "desk", "idle_timeout": 5}]
    await life.step(config(**before | {"queues": queues}), node("d1", gpu=1, desk=1))
    await life.step(job("notebook", {"gpu": 1, "desk": 1}, queue="desk"))
    [id] = life.writer.state.attempts["notebook"]
    idle = event("allocation.status", id, {"status": "running", "usage": {"gpu": 0}})
    await life.step(idle, event("allocation.checkpointed", id))
    await life.step(after=6)
    await life.end("notebook", "stopped")


async def _mishaps(life):
    await life.step(event("job.cancelled", "next"), node("f1", fpga=1), node("f2", fpga=1))
    await life.step(job("cursed", {"fpga": 1}))
    for _ in range(limits.DISRUPTIONS):
        await life.end("cursed", "failed", reason="node_fault")
    life.writer.now()
    life.clock.advance(-60)
    following = asyncio.ensure_future(life.writer.follow_clock())
    await asyncio.sleep(0)
    await asyncio.gather(following, life.writer.turn())
    head = life.writer.state.seq
    life.writer.loss = Loss(head, (Mark(head, head, life.writer.state.recorded),))
    await life.writer.turn()
