"""What a queue can ask of its submitters and their jobs."""

import pytest

from tests.daemon.scheduling.helpers import active, finish, held_by, status, stop_victims, why
from tests.support.builders import config, eager, event, job, node, path, report

CPU = {"cpu": 1}
BOTH_GATES = pytest.mark.parametrize("actions", [["allocate"], ["enqueue", "allocate"]])


def lab(child=None, **rules):
    """The queue `lab`, with the child `lab.vision`."""
    return [{"name": "lab", **rules, "queues": [{"name": "vision", **(child or {})}]}]


async def refusal(cluster, *events, token=None):
    head = (await cluster.settle())["seq"]
    answer = await cluster.try_post(*events, token=token)
    assert (await cluster.settle())["seq"] == head
    return answer.status, answer.json["detail"]


async def test_a_submitter_must_be_listed_at_every_level_by_token_or_user(audited):
    await audited.step(config(queues=lab({"submitters": ["*"]}, submitters=["ada", "bob"])))
    ada = await audited.issue("ada", "submitter")
    bob = await audited.issue("laptop", "submitter", user="bob")
    eve = await audited.issue("eve", "submitter")
    for id, token in {"a": ada, "b": bob, "c": None}.items():
        assert await audited.step(job(id, CPU, queue="lab.vision"), token=token) == ["applied"]
    assert await refusal(audited, job("e", CPU, queue="lab.vision"), token=eve) == (
        403,
        "eve is not among the submitters of lab",
    )
    assert await audited.step(job("e", CPU), token=eve) == ["applied"]


async def test_max_priority_binds_submissions_and_changes_but_no_admin(audited):
    await audited.step(config(queues=lab({"max_priority": 50}, max_priority=10)))
    ada = await audited.issue("ada", "submitter")
    await audited.step(job("j", CPU, queue="lab.vision", priority=10), token=ada)
    raised = event("job.updated", "j", {"priority": 11})
    for asked in (job("k", CPU, queue="lab.vision", priority=11), raised):
        assert await refusal(audited, asked, token=ada) == (
            403,
            "`priority` is over the 10 that lab allows",
        )
    await audited.step(raised)
    assert (await audited.get("/v1/jobs/j"))["priority"] == 11


@pytest.mark.parametrize(
    ("parent", "child", "asked", "expected"),
    [
        ({}, {}, None, None),
        ({"default_time_limit": "1h"}, {}, None, 3600),
        ({"default_time_limit": "1h"}, {"default_time_limit": "1m"}, None, 60),
        ({"default_time_limit": "1h"}, {"max_time_limit": "1m"}, None, 60),
        ({"default_time_limit": "1h"}, {}, "never", None),
        ({"max_time_limit": "1h"}, {}, None, 3600),
        ({"max_time_limit": "1h", "default_time_limit": "1m"}, {}, "1h", 3600),
    ],
)
async def test_a_jobs_time_limit_is_its_own_or_the_nearest_default(
    audited, parent, child, asked, expected
):
    await audited.step(
        config(queues=lab(child, **parent)), job("j", CPU, queue="lab.vision", time_limit=asked)
    )
    await audited.step(config(queues=lab()))
    assert (await audited.get("/v1/jobs/j"))["time_limit"] == expected


async def test_a_time_limit_over_the_longest_is_refused(audited):
    await audited.step(config(queues=lab(max_time_limit="1h")), job("j", CPU, queue="lab.vision"))
    for limit in (3601, "never"):
        submitted = job("k", CPU, queue="lab.vision", time_limit=limit)
        for asked in (submitted, event("job.updated", "j", {"time_limit": limit})):
            code, detail = await refusal(audited, asked)
            assert (code, "`time_limit` is over the 1h" in detail) == (422, True)


@BOTH_GATES
async def test_user_max_counts_one_users_tokens_and_queues_together(audited, actions):
    await audited.step(config(actions=actions, queues=lab(user_max={"cpu": 3})), node("n1", cpu=9))
    for name, user, queue in [("a", "ada", "lab"), ("b", "ada", "lab.vision"), ("c", "bob", "lab")]:
        token = await audited.issue(name, "submitter", user=user)
        await audited.step(job(name, CPU, count=2, queue=queue), token=token)
    assert [len(await active(audited, job=id)) for id in "abc"] == [2, 1, 2]
    assert (await why(audited, "b"))["reason"] == "queue_max"
    await finish(audited, "a")
    assert len(await active(audited, job="b")) == 2


async def test_a_users_later_job_cannot_use_up_the_cap_that_their_eviction_needs(audited):
    rules = eager(actions=["allocate", "preempt"], queues=lab(user_max=CPU))
    await audited.step(rules, node("n1", cpu=1))
    await audited.step(job("low", CPU, queue="lab"), token=await audited.issue("bob", "submitter"))
    await audited.step(job("urgent", CPU, queue="lab", priority=1))
    await audited.step(node("n2", cpu="500m"), job("small", {"cpu": "500m"}, queue="lab"))
    assert (await why(audited, "small"))["reason"] == "reserved"
    await stop_victims(audited)
    assert [each["job"] for each in await active(audited)] == ["urgent"]


async def test_a_user_at_their_cap_does_not_fill_the_gate_for_others(audited):
    await audited.step(config(queues=lab(max={"cpu": 4}, user_max=CPU)), node("n1", cpu=9))
    for name, count in {"ada": 9, "bob": 1}.items():
        jobs = [job(f"{name}{n}", CPU, queue="lab") for n in range(count)]
        await audited.step(*jobs, token=await audited.issue(name, "submitter"))
    assert sorted(each["job"] for each in await active(audited)) == ["ada0", "bob0"]


@BOTH_GATES
async def test_non_preemptible_max_stops_only_non_preemptible_work(audited, actions):
    queues = lab(max={"cpu": 4}, non_preemptible_max=CPU)
    firm = [job(f"firm{n}", CPU, queue="lab.vision", preemptible=False) for n in range(9)]
    await audited.step(config(actions=actions, queues=queues), node("n1", cpu=9), *firm)
    await audited.step(job("soft", CPU, count=2, queue="lab.vision"))
    assert sorted(each["job"] for each in await active(audited)) == ["firm0", "soft", "soft"]
    await finish(audited, "firm0")
    assert await status(audited, "firm1") == "scheduled"


@BOTH_GATES
async def test_a_parents_max_binds_its_children_and_a_new_max_takes_effect(audited, actions):
    await audited.step(
        config(actions=actions, queues=lab(max={"cpu": 3})),
        node("n1", cpu=9, memory=9),
        job("j", {"cpu": 1, "memory": 1}, count=9, queue="lab.vision"),
    )
    assert await held_by(audited, "lab") == 3
    for most, held in [(5, 5), (1, 5)]:
        await audited.step(config(actions=actions, queues=lab(max={"cpu": most})))
        assert await held_by(audited, "lab") == held
    assert await stop_victims(audited) == []


async def test_a_max_of_zero_bars_that_resource_alone(audited):
    await audited.step(config(queues=lab(max={"gpu": 0})), node("n1", cpu=9, gpu=1))
    await audited.step(job("gpu", {"gpu": 0.5}, queue="lab"), job("cpu", CPU, queue="lab"))
    assert [each["job"] for each in await active(audited)] == ["cpu"]


async def test_a_config_that_contradicts_itself_is_refused_with_the_path_and_cause(audited):
    two = {"cpu": 2}
    for keys, cause in [
        (lab({"guarantee": two, "max": CPU}), "lab.vision: its guarantee (2 cpu) is over its max"),
        (lab({"guarantee": two}, max=CPU), "lab.vision: its guarantee (2 cpu) is over lab's max"),
        (lab({"max": two}, max=CPU), "lab.vision: its max (2 cpu) is over lab's max (1 cpu)"),
        (lab({"guarantee": two}, guarantee=CPU), "lab: the sum of its children's guarantees"),
        (
            [{"name": "lab", "max": CPU, "queues": [{"name": n, "guarantee": CPU} for n in "ab"]}],
            "lab: its guarantee (2 cpu) is over its max",
        ),
        (lab({"default_time_limit": "2h"}, max_time_limit="1h"), "lab.vision: its default_time"),
        (lab({"max_time_limit": 0}), "lab.vision: a time limit must be longer than 0"),
        (lab({"weight": 0}), "queues[0].queues[0].weight"),
        (lab() + lab(), "lab is defined twice"),
        ([{"name": "lab.vision"}], "`name`"),
        ({"actions": ["allocate", "allocate"]}, "twice"),
        ({"actions": ["alocate"]}, "alocate"),
        ({"placement": "random"}, "placement"),
        ({"node_timeout": 0}, "node_timeout"),
    ]:
        bad = config(queues=keys) if isinstance(keys, list) else config(**keys)
        code, detail = await refusal(audited, bad)
        assert (code, cause in detail) == (400, True), detail


async def test_a_queue_is_dropped_only_once_its_work_is_gone(audited):
    await audited.step(config(queues=lab()), node("n1", cpu=1), job("j", CPU, queue="lab.vision"))
    without = config(queues=[{"name": "lab"}])
    assert await refusal(audited, without) == (
        422,
        "queue lab.vision can't be dropped: job 'j' is unfinished",
    )
    await audited.step(event("job.cancelled", "j"))
    assert await refusal(audited, without) == (
        422,
        "queue lab.vision can't be dropped: it still runs tasks",
    )
    await stop_victims(audited)
    await audited.step(without)
    assert (await audited.request("GET", path("queues", "lab.vision"))).status == 404
    assert (await refusal(audited, job("k", CPU, queue="lab.vision")))[0] == 422


async def test_a_late_task_of_a_dropped_queue_is_charged_to_it_if_it_returns(audited):
    await audited.step(config(queues=lab()), job("j", CPU, queue="lab"))
    await audited.step(event("job.cancelled", "j"), eager(reserve_after=0))
    await audited.step(node("n1", cpu=1), report("late", "n1", CPU, job="j"), job("next", CPU))
    assert await held_by(audited, "default") == 0
    await audited.step(config(queues=lab()))
    assert await held_by(audited, "lab") == 1
    await stop_victims(audited)
    assert await status(audited, "next") == "scheduled"


@BOTH_GATES
async def test_users_overrides_user_max_in_the_resources_that_it_names(audited, actions):
    users = {"ada": {"cpu": 5}, "bob": {"cpu": 1}, "eve": {"cpu": 0}}
    queues = lab(user_max={"cpu": 2, "gpu": 4}, users=users)
    await audited.step(config(actions=actions, queues=queues), node("n1", cpu=99, gpu=99))
    for name in ("ada", "bob", "eve", "joe"):
        token = await audited.issue(name, "submitter")
        await audited.step(job(name, {"cpu": 1, "gpu": 1}, 9, queue="lab.vision"), token=token)
    running = {name: len(await active(audited, job=name)) for name in (*users, "joe")}
    assert running == {"ada": 4, "bob": 1, "eve": 0, "joe": 2}
    numbers = (await why(audited, "bob"))["numbers"]
    assert (numbers["limit"], numbers["user"], numbers["max"]) == ("user_max", "bob", 1)
    assert (await why(audited, "eve"))["never"]


async def test_users_binds_without_a_user_max_and_follows_the_config(audited):
    await audited.step(config(queues=lab(users={"ada": CPU})), node("n1", cpu=9))
    for name in ("ada", "bob"):
        token = await audited.issue(name, "submitter")
        await audited.step(job(name, CPU, 3, queue="lab"), token=token)
    assert [len(await active(audited, job=name)) for name in ("ada", "bob")] == [1, 3]
    await audited.step(config(queues=lab(users={"ada": {"cpu": 2}})))
    assert len(await active(audited, job="ada")) == 2


async def running_jobs(cluster):
    return sorted({each["job"] for each in await active(cluster)})


@BOTH_GATES
async def test_user_max_jobs_counts_jobs_whatever_their_size(audited, actions):
    await audited.step(config(actions=actions, queues=lab(user_max_jobs=2)), node("n1", cpu=99))
    for name in ("ada", "bob"):
        jobs = [job(f"{name}1", CPU, 5, queue="lab"), job(f"{name}2", {}, queue="lab.vision")]
        jobs += (job(f"{name}{n}", CPU, queue="lab") for n in (3, 4))
        await audited.step(*jobs, token=await audited.issue(name, "submitter"))
    assert len(await running_jobs(audited)) == 4
    assert len(await active(audited, job="ada1")) == 5
    waiting = await why(audited, "ada4")
    assert (waiting["reason"], waiting["numbers"]["limit"]) == ("queue_max", "user_max_jobs")
    assert "user ada holds 2 running jobs in queue lab" in waiting["message"]
    await finish(audited, "ada1")
    assert await running_jobs(audited) == ["ada2", "ada3", "bob1", "bob2"]


@BOTH_GATES
async def test_a_running_job_goes_on_placing_tasks_at_user_max_jobs(audited, actions):
    await audited.step(config(actions=actions, queues=lab(user_max_jobs=1)), node("n1", cpu=2))
    await audited.step(
        job("array", CPU, 4, queue="lab"), job("next", CPU, queue="lab", priority=-1)
    )
    await audited.step(event("job.updated", "next", {"priority": 1}), node("n2", cpu=9))
    assert [each["job"] for each in await active(audited)] == ["array"] * 4


async def test_a_nomination_keeps_its_place_under_user_max_jobs(audited):
    queues = lab(user_max_jobs=1)
    rules = eager(actions=["allocate", "preempt"], queues=queues)
    await audited.step(rules, node("n1", cpu=1))
    await audited.step(job("low", CPU, queue="lab"), token=await audited.issue("bob", "submitter"))
    await audited.step(job("urgent", CPU, queue="lab", priority=1))
    await audited.step(job("free", {}, queue="lab"))
    await stop_victims(audited)
    assert await running_jobs(audited) == ["urgent"]


async def test_no_job_can_ever_start_under_a_user_max_jobs_of_zero(audited):
    await audited.step(config(queues=lab(user_max_jobs=0)), node("n1", cpu=1))
    await audited.step(job("j", CPU, queue="lab"))
    assert (await why(audited, "j"))["never"]
    await audited.step(config(queues=lab(user_max_jobs=1)))
    assert await running_jobs(audited) == ["j"]
