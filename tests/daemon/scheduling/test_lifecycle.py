"""A job's life: retries, limits, dependencies, changes, drains and lost nodes."""

import pytest

from tests.daemon.scheduling.helpers import (
    active,
    finish,
    logged,
    status,
    stop_victims,
    stopping,
    why,
)
from tests.support.builders import config, eager, ended, event, gang, job, node, path, report, stamp
from tests.support.rig import Rig

CPU = {"cpu": 1}


def update(name, **change):
    return event("job.updated", name, change)


def cancel(name):
    return event("job.cancelled", name)


def beating(name, **capacity):
    return event("node.registered", name, {"capacity": capacity, "heartbeat": "10s"})


async def view(cluster, job):
    return await cluster.get(path("jobs", job))


async def nodes_of(cluster, job):
    return sorted(each["node"] for each in await active(cluster, job=job))


async def test_a_job_runs_once_a_task_does_and_succeeds_once_all_have(audited):
    await audited.step(job("j", CPU, count=2))
    assert await status(audited, "j") == "pending"
    await audited.step(node("n1", cpu=2))
    first, second = (each["id"] for each in await active(audited))
    for fact, expected in [
        (event("allocation.status", first, {"status": "starting"}), "scheduled"),
        (event("allocation.status", first, {"status": "running"}), "running"),
        (ended(first), "running"),
        (ended(second), "succeeded"),
    ]:
        await audited.step(fact)
        assert await status(audited, "j") == expected
    assert [each["data"] for each in await logged(audited, "job.finished")] == [
        {"status": "succeeded"}
    ]


async def test_retries_back_off_twice_as_long_each_time_and_then_the_job_fails(audited):
    await audited.step(config(retry_backoff="10s"), node("n1", cpu=1), job("j", CPU, retries=2))
    for backoff in (10, 20):
        await finish(audited, "j", "failed")
        await audited.advance(backoff - 1)
        await audited.restart()
        await audited.settle()
        assert (await active(audited), await status(audited, "j")) == ([], "admitted")
        await audited.advance(2)
    [last] = await active(audited)
    await audited.step(ended(last["id"], "failed", exit_code=137, message="out of memory"))
    failed = await view(audited, "j")
    assert (failed["status"], failed["failures"]) == ("failed", 3)
    assert failed["message"] == f"{last['id']} failed with exit code 137: out of memory"


async def test_a_backoff_is_at_most_five_minutes_and_idles_nothing(audited):
    await audited.step(config(retry_backoff="1h"), node("n1", cpu=1), job("j", CPU, retries=1))
    await audited.step(job("other", CPU))
    await finish(audited, "j", "failed")
    await finish(audited, "other")
    assert await status(audited, "other") == "succeeded"
    await audited.advance(301)
    assert await status(audited, "j") == "scheduled"


async def test_a_retry_runs_only_the_task_that_failed(audited):
    await audited.step(config(retry_backoff=0), node("n1", cpu=9), job("j", CPU, 3, retries=1))
    done, failed, running = await active(audited)
    await audited.step(ended(done["id"]), ended(failed["id"], "failed"))
    await audited.advance(1)
    assert sorted(each["index"] for each in await active(audited)) == sorted(
        [failed["index"], running["index"]]
    )


async def test_one_failure_too_many_stops_the_other_tasks(audited):
    await audited.step(node("n1", cpu=2), job("j", CPU, count=3))
    first, second = await active(audited)
    await audited.step(ended(first["id"], "failed"))
    assert await status(audited, "j") == "failed"
    assert [each["id"] for each in await stop_victims(audited)] == [second["id"]]
    assert await active(audited) == []


async def test_a_gang_is_retried_whole_for_the_price_of_one_failure(audited):
    await audited.step(node("n1", cpu=9), gang("g", CPU, 3, retries=1))
    await audited.step(ended((await active(audited))[0]["id"], "failed"))
    await audited.advance(5)
    assert (len(await stopping(audited)), len(await active(audited))) == (2, 2)
    await stop_victims(audited)
    assert sorted(each["index"] for each in await active(audited)) == [0, 1, 2]
    await finish(audited, "g")
    done = await view(audited, "g")
    assert (done["status"], done["failures"]) == ("succeeded", 1)


async def test_an_eviction_uses_no_retry(audited):
    await audited.step(eager(), node("n1", cpu=1), job("low", CPU))
    await audited.step(job("high", CPU, priority=1))
    await audited.step(ended((await stopping(audited))[0]["id"], "failed", exit_code=143))
    await finish(audited, "high")
    again = await view(audited, "low")
    assert (again["status"], again["failures"]) == ("scheduled", 0)


async def test_a_time_limit_counts_from_the_start_and_outlives_a_restart(audited):
    await audited.step(job("j", CPU, time_limit="10m", retries=5))
    await audited.advance(3600)
    await audited.step(node("n1", cpu=1))
    await audited.advance(599)
    await audited.restart()
    await audited.settle()
    assert await stopping(audited) == []
    await audited.advance(2)
    failed = await view(audited, "j")
    assert (failed["status"], "time_limit of 10m" in failed["message"]) == ("failed", True)
    assert len(await stopping(audited)) == 1


@pytest.mark.parametrize(("limit", "survives"), [("1m", 0), ("20m", 1), ("never", 2)])
async def test_a_changed_time_limit_binds_what_already_runs(audited, limit, survives):
    await audited.step(node("n1", cpu=1), job("j", CPU, time_limit="10m"))
    await audited.advance(300)
    await audited.step(update("j", time_limit=limit))
    alive = 0
    for _ in range(2):
        await audited.advance(0 if limit == "1m" else 600)
        alive += await status(audited, "j") == "scheduled"
    assert alive == survives


async def test_a_job_waits_for_all_that_it_comes_after(audited):
    await audited.step(
        node("n1", cpu=9), job("a", CPU), job("b", CPU), job("c", CPU, after=["a", "b", "a"])
    )
    await finish(audited, "a")
    assert (await why(audited, "c"))["reason"] == "dependency"
    assert await status(audited, "c") == "pending"
    await finish(audited, "b")
    assert await status(audited, "c") == "scheduled"


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_failed_dependency_cancels_a_whole_chain_and_says_so(audited, cancelled):
    await audited.step(
        config(actions=["allocate"]),
        node("n1", cpu=9),
        job("a", CPU),
        job("b", CPU, after=["a"], held=True),
        job("c", CPU, after=["b"]),
    )
    await (audited.step(cancel("a")) if cancelled else finish(audited, "a", "failed"))
    await audited.step(job("late", CPU, after=["a"]))
    for id, cause in {"b": "a", "c": "b", "late": "a"}.items():
        dependant = await view(audited, id)
        assert (dependant["status"], dependant["started"]) == ("cancelled", None)
        assert f"dependency {cause} " in dependant["message"]


async def test_a_dependency_that_has_left_memory_still_counts(audited):
    await audited.step(config(retention=60), node("n1", cpu=9), job("good", CPU), job("bad", CPU))
    await finish(audited, "good")
    await finish(audited, "bad", "failed")
    await audited.advance(61)
    assert audited.state.jobs == {}
    await audited.step(job("runs", CPU, after=["good"]), job("never", CPU, after=["bad"]))
    assert [await status(audited, id) for id in ("runs", "never")] == ["scheduled", "cancelled"]


async def test_a_job_cannot_come_after_itself_or_an_unknown_job(audited):
    for dependency in ("j", "ghost"):
        answer = await audited.try_post(job("j", CPU, after=[dependency]))
        assert (answer.status, repr(dependency) in answer.json["detail"]) == (422, True)


async def test_a_cancelled_job_stays_charged_until_its_tasks_end(audited):
    await audited.step(node("n1", cpu=1), job("j", CPU, count=2), job("next", CPU))
    assert await audited.step(cancel("j")) == ["applied"]
    assert (await status(audited, "j"), await active(audited, job="next")) == ("cancelled", [])
    assert (await audited.get("/v1/queues/default"))["pending"] == CPU
    await finish(audited, "j")
    assert [await status(audited, id) for id in ("j", "next")] == ["cancelled", "scheduled"]
    assert await audited.step(cancel("j"), update("j", held=True)) == ["superseded"] * 2


async def test_a_stop_request_escalates_and_counts_as_a_failure(audited):
    await audited.step(node("n1", cpu=1), job("j", CPU))
    [task] = await active(audited)
    for asked, signal in [("stop", "stop"), ("kill", "kill"), ("stop", "kill")]:
        await audited.step(event("allocation.stop_requested", task["id"], {"signal": asked}))
        assert audited.state.allocations[task["id"]].signal == signal
    await stop_victims(audited)
    assert await status(audited, "j") == "failed"


async def test_a_held_job_starts_nothing_new_and_keeps_what_it_runs(audited):
    await audited.step(node("n1", cpu=1), job("j", CPU, count=2, held=True))
    assert (await why(audited, "j"))["reason"] == "held"
    await audited.step(update("j", held=False))
    await audited.step(update("j", held=True), node("n2", cpu=1))
    assert (await nodes_of(audited, "j"), await stopping(audited)) == (["n1"], [])
    await audited.step(update("j", held=False))
    assert await nodes_of(audited, "j") == ["n1", "n2"]


async def test_a_held_job_takes_no_room_at_the_gate(audited):
    await audited.step(
        config(queues=[{"name": "default", "max": CPU}]),
        node("n1", cpu=1),
        report("foreign", "n1", CPU),
    )
    await audited.step(job("first", CPU), job("second", CPU))
    assert [await status(audited, id) for id in ("first", "second")] == ["admitted", "pending"]
    await audited.step(update("first", held=True), ended("foreign"))
    assert await status(audited, "second") == "scheduled"
    await audited.step(update("first", held=False))
    await finish(audited, "second")
    assert await status(audited, "first") == "scheduled"


async def test_holding_a_job_lets_go_of_its_reservation(audited):
    await audited.step(config(reserve_after=0), node("n1", cpu=2), job("running", CPU))
    await audited.step(job("large", {"cpu": 2}))
    await audited.step(job("small", CPU))
    assert await active(audited, job="small") == []
    await audited.step(update("large", held=True))
    assert await status(audited, "small") == "scheduled"


async def test_a_changed_priority_reorders_the_wait(audited):
    await audited.step(config(actions=["allocate"]), job("first", CPU), job("second", CPU))
    await audited.step(update("second", priority=1))
    await audited.step(node("n1", cpu=1))
    assert [each["job"] for each in await active(audited)] == ["second"]


@pytest.mark.parametrize("change", [update("runs", priority=-1), update("waits", priority=1)])
async def test_a_changed_priority_can_evict(audited, change):
    await audited.step(eager(), node("n1", cpu=1), job("runs", CPU))
    await audited.step(job("waits", CPU))
    assert await stopping(audited) == []
    await audited.step(change)
    assert [each["job"] for each in await stop_victims(audited)] == ["runs"]
    assert await status(audited, "waits") == "scheduled"


@pytest.mark.parametrize(
    ("command", "shown"), [("node.cordoned", "cordoned"), ("node.drained", "draining")]
)
async def test_a_cordon_or_a_drain_lets_work_finish_and_places_none(audited, command, shown):
    await audited.step(node("n1", cpu=9), job("runs", CPU))
    await audited.step(event(command, "n1", {"reason": "new fans"}), job("waits", CPU))
    await audited.step(node("n1", cpu=9))
    await audited.advance(86_400)
    closed = await audited.get("/v1/nodes/n1")
    assert (closed["status"], closed["reason"]) == (shown, "new fans")
    assert [(each["job"], each["status"]) for each in await active(audited)] == [("runs", "placed")]
    await audited.step(event("node.uncordoned", "n1"))
    assert await status(audited, "waits") == "scheduled"


@pytest.mark.parametrize("as_time", [False, True])
async def test_a_drain_moves_tasks_at_its_deadline_and_leaves_foreign_work(audited, as_time):
    await audited.step(
        node("n1", cpu=9), job("j", CPU, preemptible=False), report("sshd", "n1", CPU)
    )
    deadline = stamp(audited.clock() + 600) if as_time else "10m"
    await audited.step(node("n2", cpu=9), event("node.drained", "n1", {"deadline": deadline}))
    await audited.advance(599)
    await audited.restart()
    await audited.settle()
    assert await stopping(audited) == []
    await audited.advance(2)
    assert [each["job"] for each in await stop_victims(audited)] == ["j"]
    assert (await nodes_of(audited, "j"), (await view(audited, "j"))["failures"]) == (["n2"], 0)


async def test_an_uncordon_calls_off_a_drains_deadline(audited):
    await audited.step(node("n1", cpu=1), job("j", CPU))
    await audited.step(event("node.drained", "n1", {"deadline": 60}))
    await audited.step(event("node.uncordoned", "n1"))
    await audited.advance(61)
    assert await stopping(audited) == []


async def lose_n1(cluster, *jobs):
    """Gives what ran on it."""
    await cluster.step(beating("n1", cpu=1), *jobs)
    [task] = await active(cluster)
    await cluster.step(node("n2", cpu=1))
    await cluster.advance(61)
    return task["id"]


@pytest.mark.parametrize("outcome", ["succeeded", "failed"])
async def test_only_the_replacement_of_a_lost_task_decides_the_result(audited, outcome):
    lost = await lose_n1(audited, job("j", CPU))
    assert await nodes_of(audited, "j") == ["n2"]
    await audited.step(report(lost, "n1", CPU))
    assert [each["id"] for each in await stopping(audited)] == [lost]
    assert (await audited.get("/v1/nodes/n1"))["available"] == {"cpu": 0}
    await audited.step(ended(lost, outcome))
    assert await status(audited, "j") == "scheduled"
    await finish(audited, "j")
    assert await status(audited, "j") == "succeeded"


async def test_on_lost_fail_fails_the_job_whatever_its_retries(audited):
    await lose_n1(audited, job("j", CPU, on_lost="fail", retries=9))
    failed = await view(audited, "j")
    assert (failed["status"], "lost" in failed["message"]) == ("failed", True)
    assert await active(audited) == []


async def test_on_lost_wait_never_runs_a_task_twice(audited):
    lost = await lose_n1(audited, job("j", CPU, on_lost="wait"))
    await audited.advance(86_400 * 2)
    assert await active(audited) == []
    await audited.step(report(lost, "n1", CPU))
    assert [(each["id"], each["status"]) for each in await active(audited)] == [(lost, "running")]
    await finish(audited, "j")
    assert await status(audited, "j") == "succeeded"


async def test_a_lost_task_that_is_found_gone_runs_again_for_free(audited):
    lost = await lose_n1(audited, job("j", CPU, on_lost="wait"))
    await audited.step(ended(lost, "stopped"))
    assert (await nodes_of(audited, "j"), (await view(audited, "j"))["failures"]) == (["n2"], 0)


async def test_a_gang_that_loses_a_node_is_stopped_and_placed_again_whole(audited):
    await audited.step(beating("n1", cpu=1), node("n2", cpu=1), gang("g", CPU, 2))
    await audited.step(node("n3", cpu=1))
    await audited.advance(61)
    assert await status(audited, "g") == "admitted"
    assert [each["node"] for each in await stop_victims(audited)] == ["n2"]
    assert await nodes_of(audited, "g") == ["n2", "n3"]
    assert len(await logged(audited, "job.admitted")) == 1


async def test_a_surplus_attempt_is_charged_and_stopped_and_its_end_does_not_count(audited):
    await audited.step(node("n1", cpu=4), job("j", CPU))
    await audited.step(report("twin", "n1", CPU, job="j"))
    assert [each["id"] for each in await stopping(audited)] == ["twin"]
    assert (await view(audited, "j"))["allocated"] == {"cpu": 2}
    await audited.step(ended("twin", "failed"))
    assert await status(audited, "j") == "scheduled"


async def test_a_reported_task_is_not_placed_as_well(audited):
    await audited.step(node("n1", cpu=9), report("a", "n1", CPU, job="j"), job("j", CPU, count=2))
    assert sorted(each["status"] for each in await active(audited)) == ["placed", "running"]


async def test_the_longest_job_id_gives_allocations_that_can_be_ended(audited):
    names = ["j" * 254 + last for last in "ab"]
    await audited.step(node("n1", cpu=2), *(job(name, CPU) for name in names))
    await audited.step(*(ended(each["id"]) for each in await active(audited)))
    assert [await status(audited, name) for name in names] == ["succeeded"] * 2


@pytest.mark.parametrize("late", [0.4464007, 0.9549487])
def test_the_longest_backoff_is_legal_however_its_instants_are_rounded(late):
    rig = Rig(now=1798000000)
    rig.step(config(retry_backoff="1d"), node("n1", cpu=1), job("j", CPU, retries=1))
    rig.post(ended(rig.active()[0].id, "failed"))
    rig.now += late
    rig.settle()
    assert rig.logged("job.retrying")
