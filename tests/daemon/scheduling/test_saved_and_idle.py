"""Evictions that go by checkpoints, and GPUs that are taken back for being idle."""

import pytest

from tests.support.builders import config, eager, ended, event, gang, job, node, path, stamp
from tests.support.rig import Rig

GPU = {"gpu": 1}
IDLE_HOUR = config(queues=[{"name": "default", "idle_timeout": "1h"}])


def tasks_of(rig, id):
    return [each for each in rig.active() if each.job == id]


def using(task, gpu, **envelope):
    usage = {"cpu": 1} if gpu is None else {"gpu": gpu}
    return event("allocation.status", task.id, {"status": "running", "usage": usage}, **envelope)


def victims(rig):
    return [
        (rig.state.job_of(r.subject).id, r.data.rule) for r in rig.logged("allocation.preempted")
    ]


@pytest.mark.parametrize(("nodes", "gpus"), [(1, 4), (40, 1)])
def test_the_victim_is_the_task_with_least_unsaved_work_and_needs_no_grace_once_it_saves(
    nodes, gpus
):
    rig = Rig(checked=False)
    rig.step(eager(), *(node(f"n{n}", gpu=gpus) for n in range(nodes)))
    for number in range(nodes * gpus):
        rig.step(job(f"j{number}", GPU))
        rig.advance(60)
    [saver] = tasks_of(rig, f"j{nodes * gpus // 2}")
    rig.step(event("allocation.checkpointed", saver.id))
    rig.step(job("urgent", GPU, priority=1))
    assert (victims(rig), saver.signal) == ([(saver.job, "priority")], "stop")
    rig.step(event("allocation.checkpointed", saver.id, time=stamp(rig.now - 1)))
    assert saver.signal == "stop"
    rig.advance(1)
    rig.step(event("allocation.checkpointed", saver.id))
    assert saver.signal == "kill"


async def test_only_its_owner_or_its_agent_says_that_a_task_saved_and_usage_shows_the_loss(cluster):
    cluster.clock.freeze()
    ada, bo = [await cluster.issue(name, "submitter", user=name) for name in ("ada", "bo")]
    here, there = [await cluster.issue(name, "agent", node=name) for name in ("n1", "n2")]
    await cluster.step(eager(), node("n1", gpu=2), job("j", {"gpu": 2}, user="ada"))
    [id] = cluster.state.allocations
    await cluster.advance(3 * 3600)
    saved = event("allocation.checkpointed", id)
    statuses = [(await cluster.try_post(saved, token=t)).status for t in (ada, here, bo, there)]
    assert statuses == [200, 200, 403, 403]
    assert (await cluster.get(path("allocations", id)))["checkpointed"]
    await cluster.advance(1800)
    assert "lost" not in await cluster.get("/v1/usage", until="now")
    await cluster.step(job("urgent", GPU, priority=1))
    await cluster.step(ended(id, "stopped"))
    [row] = (await cluster.get("/v1/usage", user="ada"))["items"]
    assert (row["gpu_hours"], row["lost"]["gpu_hours"]) == pytest.approx((7, 1), abs=1e-3)


@pytest.fixture
def rig():
    rig = Rig()
    rig.step(IDLE_HOUR, node("n1", cpu=4, gpu=2))
    return rig


def test_an_idle_task_is_marked_and_after_as_long_again_stopped_for_one_that_waits(rig):
    rig.step(job("notebook", {"gpu": 2, "cpu": 4}, preemptible=False))
    rig.step(using(*tasks_of(rig, "notebook"), 0))
    rig.advance(3599)
    assert not rig.logged("allocation.marked_idle")
    rig.step(job("cores", {"cpu": 1}), job("train", GPU))
    rig.advance(3600)
    assert (len(rig.logged("allocation.marked_idle")), victims(rig)) == (1, [])
    rig.step(event("job.updated", "train", {"held": True}))
    rig.advance(3600)
    assert victims(rig) == []
    rig.step(event("job.updated", "train", {"held": False}))
    rig.stop_victims()
    assert (victims(rig), len(tasks_of(rig, "train"))) == ([("notebook", "idle")], 1)


@pytest.mark.parametrize("sign", ["busy again", "not measured", "late and busy", "turned off"])
def test_a_task_that_is_not_known_to_be_idle_is_left_alone(rig, sign):
    rig.step(job("j", {"gpu": 2}))
    [task] = tasks_of(rig, "j")
    rig.step(using(task, 0), job("train", GPU))
    rig.advance(7000)
    late = [using(task, 0), using(task, 1, time=stamp(rig.now - 100))]
    signs = {"busy again": [using(task, 0.01)], "not measured": [using(task, None)]}
    rig.step(*(signs | {"late and busy": late, "turned off": [config()]})[sign])
    rig.advance(3600)
    assert victims(rig) == []


def test_a_gang_is_taken_only_if_all_its_gpus_are_idle(rig):
    rig.step(gang("g", GPU, 2))
    first, second = tasks_of(rig, "g")
    rig.step(using(first, 0), using(second, 1), job("train", GPU))
    rig.advance(9000)
    assert victims(rig) == []
    rig.step(using(second, 0))
    rig.advance(7201)
    assert victims(rig) == [("g", "idle")] * 2
