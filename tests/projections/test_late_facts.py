"""Each rule for late facts, and each outcome, over HTTP."""

import pytest

from tests.daemon.scheduling.helpers import active, logged, status, stopping
from tests.support.builders import config, eager, ended, event, job, node, path, report, stamp


@pytest.fixture
def at(audited):
    """`at(2, fact)` dates it in the second minute of the past hour."""
    start = audited.clock() - 3600

    def dated(minute, fact, **envelope):
        return {**fact, "time": stamp(start + 60 * minute), **envelope}

    return dated


def updated(name, **data):
    return event("node.updated", name, data)


def removed(name):
    return event("node.removed", name)


def progress(allocation, status, **data):
    return event("allocation.status", allocation, {"status": status, **data})


def beating(name, **capacity):
    return event("node.registered", name, {"capacity": capacity, "heartbeat": "10s"})


async def node_of(cluster, id):
    return await cluster.get(path("nodes", id))


async def allocation_of(cluster, id):
    return await cluster.get(path("allocations", id))


async def free(cluster, id):
    return (await node_of(cluster, id))["available"]["cpu"]


async def parked(cluster):
    facts = await cluster.items("/v1/parked")
    assert (await cluster.get("/v1/cluster"))["parked"] == len(facts)
    return [(each["type"], each["waits_for"], each["missing"]) for each in facts]


async def test_an_older_fact_is_superseded_and_still_logged(audited, at):
    outcomes = await audited.step(
        at(1, node("n1", cpu=8)),
        at(3, report("a", "n1", {"cpu": 6})),
        at(2, report("a", "n1", {"cpu": 2})),
        at(2, progress("a", "starting")),
        at(0, node("n1", cpu=1)),
        at(0, updated("n1", capacity={"cpu": 2})),
        at(0, removed("n1")),
    )
    assert outcomes == ["applied"] * 2 + ["superseded"] * 5
    assert await free(audited, "n1") == 2
    assert (await allocation_of(audited, "a"))["status"] == "running"
    assert len(await audited.items("/v1/events", source="admin")) == 7


async def test_a_tie_in_time_goes_to_the_greater_source_and_then_id(audited, at):
    sizes = {("a", "9"): 1, ("b", "10"): 2, ("b", "2"): 3, ("b", "11"): 4}
    facts = [
        at(1, node("n1", cpu=cpu), source=source, id=id) for (source, id), cpu in sizes.items()
    ]
    assert await audited.step(*facts) == ["applied", "applied", "applied", "superseded"]
    assert await free(audited, "n1") == 3


async def test_fields_merge_one_by_one_and_a_map_is_one_field(audited, at):
    outcomes = await audited.step(
        at(1, node("n1", {"rack": "a", "os": "linux"}, cpu=8, memory=8)),
        at(4, updated("n1", labels={"rack": "b"})),
        at(2, updated("n1", labels={"rack": "c"}, capacity={"cpu": 4}, usage={"cpu": 1})),
    )
    assert outcomes == ["applied"] * 3
    view = await node_of(audited, "n1")
    assert (view["labels"], view["capacity"]) == ({"rack": "b"}, {"cpu": 4})
    assert view["usage"] == {"cpu": 1}


async def test_a_registration_resets_what_it_omits_but_not_what_is_newer(audited, at):
    await audited.step(
        at(1, node("n1", cpu=8)),
        at(2, updated("n1", taints=["spot"], usage={"cpu": 1}, heartbeat=10)),
        at(2, report("a", "n1", {"cpu": 1})),
        at(4, updated("n1", labels={"rack": "a"})),
        at(3, event("node.registered", "n1", {"capacity": {"cpu": 4}})),
    )
    view = await node_of(audited, "n1")
    assert (view["taints"], view["usage"], view["heartbeat"]) == ([], {}, None)
    assert (view["labels"], view["available"]) == ({"rack": "a"}, {"cpu": 3})


async def test_a_report_keeps_job_and_task_and_resets_the_rest(audited, at):
    await audited.step(
        node("n1", cpu=8, gpu=2),
        at(2, report("a", "n1", {"gpu": 1})),
        at(1, report("a", "n1", {"gpu": 1}, job="j", task="ps", devices=[1], static=True)),
    )
    view = await allocation_of(audited, "a")
    assert (view["job"], view["task"], view["devices"], view["static"]) == ("j", "ps", [0], False)
    assert (await node_of(audited, "n1"))["allocated"]["gpu"] == 1


async def test_nothing_new_goes_on_a_short_resource_and_nothing_is_evicted_for_it(audited):
    await audited.step(eager(), node("n1", cpu=4, memory=4))
    await audited.step(job("running", {"cpu": 1, "memory": 1}))
    await audited.step(report("leak", "n1", {"memory": 9}))
    await audited.step(job("memory", {"memory": 1}, priority=9), job("cpu", {"cpu": 1}))
    assert sorted(each["job"] or "" for each in await active(audited)) == ["", "cpu", "running"]
    assert await stopping(audited) == []
    await audited.step(ended("leak"))
    assert await status(audited, "memory") == "scheduled"


async def test_foreign_work_is_occupied_and_in_no_queue(audited):
    await audited.step(node("n1", cpu=8), report("sshd", "n1", {"cpu": 1}, static=True))
    view = await allocation_of(audited, "sshd")
    assert (view["job"], view["static"], view["status"]) == (None, True, "running")
    cluster = await audited.get("/v1/cluster")
    assert [cluster[key]["cpu"] for key in ("allocated", "occupied", "available")] == [0, 1, 7]
    assert (await audited.get("/v1/queues/default"))["allocated"] == {}


async def test_a_report_fills_its_named_group_or_else_the_first(audited):
    tasks = [
        {"name": "ps", "resources": {"cpu": 1}},
        {"name": "worker", "resources": {"cpu": 4}, "count": 2},
    ]
    await audited.step(
        config(actions=[]), node("n1", cpu=16), event("job.submitted", "j", {"tasks": tasks})
    )
    await audited.step(report("a", "n1", {"cpu": 4}, job="j", task="worker"))
    assert (await audited.get("/v1/jobs/j"))["pending"] == {"cpu": 5}
    await audited.step(report("b", "n1", {"cpu": 1}, job="j"))
    assert (await audited.get("/v1/jobs/j"))["pending"] == {"cpu": 4}
    assert (await allocation_of(audited, "b"))["task"] == "ps"


async def test_a_report_outranks_the_placement_however_old_it_is(audited, at):
    await audited.step(node("n1", cpu=8), job("j", {"cpu": 2}, time_limit="10m"))
    [placed] = await active(audited)
    outcomes = await audited.step(node("n2", cpu=8), at(1, report(placed["id"], "n2", {"cpu": 3})))
    assert outcomes == ["applied", "applied"]
    assert (await free(audited, "n1"), await free(audited, "n2")) == (8, 5)
    view = await allocation_of(audited, placed["id"])
    assert (view["job"], view["status"], view["started"]) == ("j", "running", placed["started"])


async def test_no_fact_undoes_a_decision_to_stop(audited):
    await audited.step(eager(), node("n1", cpu=4), job("low", {"cpu": 4}))
    await audited.step(job("high", {"cpu": 4}, priority=1))
    [victim] = await stopping(audited)
    await audited.step(report(victim["id"], "n1", {"cpu": 4}), progress(victim["id"], "running"))
    assert [each["id"] for each in await stopping(audited)] == [victim["id"]]
    assert await free(audited, "n1") == 0


async def test_a_report_for_a_finished_job_is_charged_and_told_to_stop(audited):
    await audited.step(job("j", {"cpu": 1}), event("job.cancelled", "j"), node("n1", cpu=4))
    await audited.step(report("a", "n1", {"cpu": 1}, job="j"))
    assert [each["id"] for each in await stopping(audited)] == ["a"]
    assert (await free(audited, "n1"), await status(audited, "j")) == (3, "cancelled")


async def test_reported_gpus_take_devices_that_no_placement_is_given(audited):
    await audited.step(
        node("n1", gpu=4),
        report("pinned", "n1", {"gpu": 1}, devices=[0]),
        report("floating", "n1", {"gpu": 2}),
    )
    await audited.step(job("j", {"gpu": 1}, count=2))
    devices = {each["job"] or each["id"]: each["devices"] for each in await active(audited)}
    assert devices == {"pinned": [0], "floating": [1, 2], "j": [3]}


async def test_two_reports_on_one_device_overcommit_the_node(audited):
    twins = [report(id, "n1", {"gpu": 1}, devices=[1]) for id in "ab"]
    await audited.step(node("n1", gpu=4), *twins)
    view = await node_of(audited, "n1")
    assert view["overcommitted"]
    assert [device["available"] for device in view["devices"]] == [1, -1, 1, 1]


async def test_facts_wait_for_their_node_and_a_status_for_its_allocation(audited, at):
    outcomes = await audited.step(
        at(4, progress("a", "stopping")),
        at(3, report("a", "n1", {"cpu": 3})),
        at(3, updated("n1", labels={"rack": "a"})),
        at(1, removed("n1")),
    )
    assert outcomes == ["parked"] * 4
    await audited.restart()
    assert await parked(audited) == [
        ("allocation.status", "allocation", "a"),
        *((type, "node", "n1") for type in ("allocation.reported", "node.updated", "node.removed")),
    ]
    assert (await audited.request("GET", "/v1/nodes/n1")).status == 404
    assert await audited.step(at(2, node("n1", cpu=8))) == ["applied"]
    view = await node_of(audited, "n1")
    assert (view["available"], view["labels"]) == ({"cpu": 5}, {"rack": "a"})
    assert (await allocation_of(audited, "a"))["status"] == "stopping"
    assert await parked(audited) == []


async def test_an_end_is_final_and_frees_once(audited):
    await audited.step(node("n1", cpu=8), *(report(id, "n1", {"cpu": 2}) for id in "ab"))
    await audited.step(ended("a"), ended("a"))
    late = await audited.step(report("a", "n1", {"cpu": 2}), progress("a", "running"))
    assert late == ["superseded", "superseded"]
    assert await free(audited, "n1") == 6


async def test_an_end_stays_final_once_it_has_left_memory(audited):
    await audited.step(config(retention="1m"), node("n1", cpu=8), job("j", {"cpu": 2}))
    [task] = await active(audited)
    await audited.step(report("early", "n2", {"cpu": 1}), ended("early"), ended(task["id"]))
    await audited.advance(61)
    assert (audited.state.jobs, audited.state.allocations) == ({}, {})
    assert await audited.step(report(task["id"], "n1", {"cpu": 2}, job="j")) == ["superseded"]
    await audited.step(node("n2", cpu=8))
    assert (await active(audited), await parked(audited)) == ([], [])
    assert await status(audited, "j") == "succeeded"
    assert (await audited.try_post(job("j", {"cpu": 2}))).status == 409


async def test_a_removal_loses_what_was_there_by_then_and_parks_what_came_after(audited, at):
    await audited.step(
        config(retention="1m"),
        at(0, node("n1", {"rack": "a"}, cpu=8)),
        at(1, report("before", "n1", {"cpu": 1})),
        at(2, report("at", "n1", {"cpu": 2}), source="z"),
        at(2, removed("n1"), source="a"),
    )
    assert await audited.step(at(3, report("after", "n1", {"cpu": 4}))) == ["parked"]
    assert await audited.step(at(1, report("late", "n1", {"cpu": 8}))) == ["superseded"]
    assert (await audited.items("/v1/nodes"), await active(audited)) == ([], [])
    assert (await allocation_of(audited, "at"))["status"] == "lost"
    await audited.advance(61)
    assert await parked(audited) == [("allocation.reported", "node", "n1")]

    await audited.step(at(4, event("node.registered", "n1", {"capacity": {"cpu": 16}})))
    view = await node_of(audited, "n1")
    assert (view["available"], view["labels"], await parked(audited)) == ({"cpu": 12}, {}, [])
    assert await audited.step(at(5, report("before", "n1", {"cpu": 1}))) == ["applied"]
    assert await free(audited, "n1") == 11


@pytest.mark.parametrize("on_lost", ["fail", "wait"])
async def test_a_report_parked_on_a_removed_node_is_no_loss_to_its_job(audited, at, on_lost):
    scene = [at(0, node("n1", cpu=1)), at(1, removed("n1")), job("j", {"cpu": 1}, on_lost=on_lost)]
    await audited.step(config(actions=[]), *scene)
    assert await audited.step(at(2, report("a", "n1", {"cpu": 1}, job="j"))) == ["parked"]
    assert await status(audited, "j") == "admitted"
    await audited.step(at(3, node("n1", cpu=1)))
    assert await status(audited, "j") == "running"


async def test_a_parked_report_is_a_loss_once_a_later_removal_is_known(audited, at):
    scene = [at(0, node("n1", cpu=1)), at(1, removed("n1")), job("j", {"cpu": 1}, on_lost="fail")]
    await audited.step(config(actions=[]), *scene, at(2, report("a", "n1", {"cpu": 1}, job="j")))
    await audited.step(at(3, removed("n1")))
    assert await status(audited, "j") == "failed"


async def test_a_removal_loses_a_placement_and_the_task_waits_without_using_a_retry(audited):
    await audited.step(node("n1", cpu=4), job("j", {"cpu": 4}))
    [first] = await active(audited)
    await audited.step(removed("n1"))
    assert (await allocation_of(audited, first["id"]))["status"] == "lost"
    assert await status(audited, "j") == "admitted"
    await audited.step(node("n1", cpu=4))
    [second] = await active(audited)
    assert second["id"] != first["id"]
    assert (await audited.get("/v1/jobs/j"))["failures"] == 0


async def test_a_node_that_comes_back_inherits_no_cordon_and_no_blame(audited):
    await audited.step(node("n1", cpu=3), job("j", {"cpu": 1}, count=3))
    faults = [ended(each["id"], "failed", reason="node_fault") for each in await active(audited)]
    await audited.step(*faults)
    assert (await node_of(audited, "n1"))["status"] == "cordoned"
    await audited.step(removed("n1"), node("n1", cpu=3))
    assert (await node_of(audited, "n1"))["status"] == "ready"


async def test_only_a_node_that_declares_a_heartbeat_times_out(audited):
    await audited.step(node("quiet", cpu=1), beating("alive", cpu=1), beating("dead", cpu=1))
    head = (await audited.advance(59))["seq"]
    await audited.get("/v1/nodes/alive/assignments")
    assert (await audited.settle())["seq"] == head
    await audited.advance(2)
    statuses = {each["id"]: each["status"] for each in await audited.items("/v1/nodes")}
    assert statuses == {"quiet": "ready", "alive": "ready", "dead": "lost"}
    assert [each["subject"] for each in await logged(audited, "node.lost")] == ["dead"]


async def test_time_that_the_daemon_was_down_loses_no_node(audited):
    await audited.step(beating("n1", cpu=1))
    await audited.stop()
    audited.clock.advance(3600)
    await audited.start()
    await audited.settle()
    assert (await audited.advance(59))["nodes"]["lost"] == 0
    assert (await audited.advance(2))["nodes"]["lost"] == 1


async def test_only_a_report_dated_after_a_silence_revives_what_was_lost_in_it(audited, at):
    await audited.step(beating("n1", cpu=8), at(1, report("a", "n1", {"cpu": 2})))
    await audited.advance(61)
    assert await audited.step(at(2, report("a", "n1", {"cpu": 3}))) == ["superseded"]
    assert (await allocation_of(audited, "a"))["status"] == "lost"
    assert await audited.step(report("a", "n1", {"cpu": 4})) == ["applied"]
    view = await node_of(audited, "n1")
    assert (view["status"], view["available"]) == ("ready", {"cpu": 4})


async def test_what_had_moved_away_is_not_lost_with_a_silent_node(audited, at):
    await audited.step(beating("n1", cpu=8), node("n2", cpu=8))
    await audited.step(at(1, report("a", "n1", {"cpu": 2})))
    await audited.advance(61)
    assert await audited.step(at(2, report("a", "n2", {"cpu": 2}))) == ["applied"]
    assert await free(audited, "n2") == 6
