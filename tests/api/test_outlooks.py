"""One user's work, the plan of each pool, and queues' use against their shares."""

import csv
from datetime import datetime

import pytest

from tests.support.builders import config, ended, event, gang, job, node, report
from tests.support.waits import until

HOUR = 3600


def hours_after(start, time):
    return round((datetime.fromisoformat(time).timestamp() - start) / HOUR, 1)


async def measure(cluster, id, *usages):
    for attempt, usage in zip(cluster.state.attempts_of(id), usages, strict=True):
        status = {"status": "running", "usage": usage}
        await cluster.step(event("allocation.status", attempt.id, status))


async def test_a_users_work_has_its_gpus_use_its_forecasts_and_its_budget(cluster):
    cluster.clock.freeze()
    lab = {"name": "lab", "budget": {"gpu_hours": 100}, "queues": [{"name": "a"}]}
    other = {"name": "other", "budget": {"gpu_hours": 5}}
    await cluster.step(config(queues=[lab, other]), node("n1", gpu=8, cpu=8))
    ana = await cluster.issue("laptop", "submitter", user="ana")
    spec, began = {"queue": "lab.a", "time_limit": "3h"}, cluster.clock()
    await cluster.step(job("train", {"gpu": 2}, 3, **spec), token=ana)
    await measure(cluster, "train", {"gpu": 1.5}, {"gpu": 0}, {"cpu": 1})
    await cluster.step(job("next", {"gpu": 8}, **spec), job("later", {}, held=True), token=ana)
    await cluster.step(job("not-hers", {"cpu": 1}, time_limit="1h"))
    await cluster.advance(HOUR / 2)

    work = await cluster.get("/v1/summary/work", token=ana)
    assert work == await cluster.get("/v1/summary/work", user="ana")
    assert (work["running_jobs"], work["waiting_jobs"], work["allocated"]) == (1, 2, {"gpu": 6})
    [running], (waiting, held), [budget] = work["running"], work["waiting"], work["budgets"]
    assert running["gpus"] == work["gpus"] == {"measured": 4, "busy": 1.5, "idle": 0}
    assert hours_after(began, running["due"]) == 3
    assert hours_after(began, waiting["forecast"]["likely"]) == 3
    assert (held["job"]["reason"], held["no_forecast"]) == ("held", "it is on hold")
    assert (budget["queue"], budget["budget"]["gpu"]["left"]) == (
        "lab",
        pytest.approx(97, abs=0.01),
    )


async def test_the_plan_has_each_pools_work_forecasts_reservations_and_windows(cluster):
    cluster.clock.freeze()
    pools = [{"name": "big", "nodes": ["g[1-2]"]}]
    await cluster.step(
        config(pools=pools, reserve_after=0),
        *(node("g1", gpu=8), node("g2", gpu=8), node("c1", cpu=10), node("c2", cpu=10)),
        report("pod", "c1", {"cpu": 1}),
        event("node.cordoned", "c2"),
        event("window.opened", "fans", {"start": "9h", "end": "10h", "nodes": ["g2"]}),
        job("now", {"gpu": 8}, time_limit="2h"),
    )
    await cluster.step(gang("wide", {"gpu": 8}, 2, time_limit="1h"))
    await cluster.step(job("sweep", {"cpu": 4}, 5, time_limit="1h"))

    async def with_forecast():
        plan = await cluster.get("/v1/summary/plan", span="12h")
        return plan["forecast_until"] == plan["end"] and plan

    big, rest = (await until(with_forecast))["pools"]

    def hourly(pool, kind):
        return [round(each) for each in pool[kind][4::8]]

    assert (big["name"], big["resource"], big["capacity"]) == ("big", "gpu", 16)
    assert hourly(big, "running") == [8, 8] + [0] * 10
    assert hourly(big, "forecast") == hourly(big, "reserved") == [0, 0, 16] + [0] * 9
    assert hourly(big, "maintenance") == [0] * 9 + [8, 0, 0]
    assert [
        (each["kind"], each["id"], each["amount"], hours_after(cluster.clock(), each["start"]))
        for each in big["entries"]
    ] == [("maintenance", "fans", 8, 9), ("reserved", "wide", 16, 2)]
    assert (rest["name"], rest["resource"], rest["foreign"], rest["unusable"]) == (
        None,
        "cpu",
        1,
        10,
    )
    assert hourly(rest, "running")[:2] == [8, 0]
    assert hourly(rest, "forecast")[:4] == [0, 8, 4, 0]

    past = await cluster.get("/v1/summary/plan", at=cluster.state.seq - 1)
    assert (past["forecast_until"], hourly(past["pools"][0], "running")[0]) == (None, 8)
    assert (await cluster.request("GET", "/v1/summary/plan?span=3d")).status == 400


async def test_use_is_set_against_the_shares_of_the_queues_that_used_any_and_budgets(cluster):
    cluster.clock.freeze()
    below = [{"name": "a", "weight": 2}, {"name": "resting", "weight": 9}]
    lab = {"name": "lab", "weight": 3, "budget": {"gpu_hours": 10}, "queues": below}
    await cluster.step(config(queues=[lab, {"name": "2024"}]), node("n1", gpu=8))
    gpus = {"lab.a": 1, "lab": 1, "2024": 6}
    await cluster.step(*(job(q, {"gpu": n}, queue=q, time_limit="3h") for q, n in gpus.items()))
    await cluster.advance(2 * HOUR)
    await cluster.step(*map(ended, list(cluster.state.allocations)))

    rows = {each["queue"]: each for each in (await cluster.get("/v1/shares"))["items"]}
    assert {name: tuple(each["gpu"].values()) for name, each in rows.items()} == {
        "2024": pytest.approx((12, 0.75, 0.25), abs=0.001),
        "default": (0, 0, None),
        "lab": pytest.approx((4, 0.25, 0.75), abs=0.001),
        "lab.a": pytest.approx((2, 0.125, 0.5), abs=0.001),
        "lab.resting": (0, 0, None),
    }
    text = (await cluster.request("GET", "/v1/shares.csv")).body.decode()
    saved = {each["queue"]: each for each in csv.DictReader(text.splitlines())}
    assert float(saved["lab"]["gpu_budget_left"]) == pytest.approx(6, abs=0.001)
    assert (saved["'2024"]["gpu_fair_share"], saved["'2024"]["gpu_budget_left"]) == ("0.25", "")
