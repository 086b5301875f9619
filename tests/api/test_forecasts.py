"""When a job will start, as the API says it."""

from datetime import datetime

import pytest

from allotd.api.queries import forecasting
from tests.daemon.scheduling.helpers import finish, why
from tests.support.builders import config, event, gang, job, node
from tests.support.waits import until

HOUR = 3600
CORE = {"cpu": 1}


@pytest.fixture(params=["in place", "in a fork"])
async def site(cluster, request, monkeypatch):
    if request.param == "in a fork":
        monkeypatch.setattr(forecasting, "_SMALL", 0)
        monkeypatch.setattr(forecasting, "_PAUSE_FACTOR", 0)
    cluster.clock.freeze()
    await cluster.step(node("n1", cpu=2))
    return cluster


def hours_ahead(site, time):
    return round((datetime.fromisoformat(time).timestamp() - site.clock()) / HOUR, 2)


async def start_of(site, id, key="likely"):
    async def forecast():
        return (await why(site, id)).get("forecast")

    return hours_ahead(site, (await until(forecast))[key])


async def rehearse(site, resources=CORE, token=None, **spec):
    body = {"tasks": [{"resources": resources}], **spec}
    return await site.request("POST", "/v1/forecast", json=body, token=token)


async def test_jobs_start_in_turn_by_their_limits_until_runs_are_known(site):
    await site.step(*(job(f"j{n}", {"cpu": 2}, time_limit="2h") for n in range(3)))
    assert [await start_of(site, "j1"), await start_of(site, "j2")] == [2, 4]
    assert "forecast" not in await why(site, "j0")
    listed = await site.items("/v1/jobs", forecasts=True)
    assert [hours_ahead(site, each["forecast"]["likely"]) for each in listed[1:]] == [2, 4]

    await site.advance(HOUR / 2)
    await finish(site, "j0")
    await site.step(job("j3", {"cpu": 2}, time_limit="2h"))
    assert [await start_of(site, "j3"), await start_of(site, "j3", "latest")] == [1, 4]


@pytest.mark.parametrize(
    ("scene", "spec", "hours"),
    [
        ([], {"not_before": "3h"}, 3),
        ([], {"after": ["first"]}, 1),
        ([config(queues=[{"name": "default", "max": CORE}])], {}, 1),
        ([config(queues=[{"name": "default", "user_max_jobs": 1}])], {}, 1),
        ([event("window.opened", "w", {"nodes": ["n1"], "start": "1h", "end": "5h"})], {}, 5),
        ([job("second", CORE, time_limit="30m")], {}, 0.5),
        ([job("rest", CORE, 3, time_limit="20m", priority=1, max_running=1)], {}, 1),
    ],
)
async def test_a_forecast_heeds_what_the_scheduler_does(site, scene, spec, hours):
    await site.step(job("first", CORE, time_limit="1h"))
    if scene:
        await site.step(*scene)
    supposed = (await rehearse(site, time_limit="2h", **spec)).json
    await site.step(job("j", CORE, time_limit="2h", **spec))
    assert await start_of(site, "j") == hours_ahead(site, supposed["likely"]) == hours


async def test_a_job_that_may_take_back_a_guarantee_does_not_wait_for_the_borrower(site):
    await site.step(config(queues=[{"name": "lab", "guarantee": {"cpu": 2}}]))
    await site.step(gang("borrower", CORE, 2, time_limit="9h"))
    await site.step(job("j", {"cpu": 2}, queue="lab"))
    assert await start_of(site, "j") == 0.01


@pytest.mark.parametrize(
    ("scene", "spec", "cause"),
    [
        ([], {"held": True}, "it is on hold"),
        ([], {"tasks": [{"resources": {"cpu": 3}}]}, "it can never start"),
        ([event("node.cordoned", "n1")], {}, "would not let it start"),
        ([job("first", CORE)], {"after_failed": ["first"]}, "only if job first fails"),
        ([job("first", CORE, held=True)], {"after": ["first"]}, "a job that it waits for has none"),
    ],
)
async def test_where_nothing_can_be_said_the_cause_is(site, scene, spec, cause):
    await site.step(*scene, event("job.submitted", "j", {"tasks": [{"resources": CORE}], **spec}))
    answer, supposed = await why(site, "j"), (await rehearse(site, **spec)).json
    assert ("forecast" in answer, cause in answer["no_forecast"]) == (False, True)
    assert (supposed["likely"], cause in supposed["no_forecast"]) == (None, True)


async def test_asking_logs_nothing_gives_the_cost_and_is_refused_as_a_submission_would_be(site):
    lab = {"name": "lab", "submitters": ["ada"], "budget": {"cpu_hours": 10, "per": "month"}}
    await site.step(config(queues=[lab]))
    ada, bo = [await site.issue(name, "submitter", user=name) for name in ("ada", "bo")]
    seq = site.state.seq
    answer = (await rehearse(site, {"cpu": 2}, ada, time_limit="2h", grace=0)).json
    assert answer["cost"] == [{"queue": "lab", "resource": "cpu", "hours": 4, "spare": 10}]
    assert (answer["queue"], hours_ahead(site, answer["latest"])) == ("lab", 0)
    refused = [
        await rehearse(site, token=bo, queue="lab", time_limit="1h"),
        await rehearse(site, token=ada),
        await rehearse(site, {"gpu": 1.5}),
    ]
    assert ([each.status for each in refused], site.state.seq) == ([403, 422, 400], seq)


async def test_a_backlog_too_long_to_play_is_estimated_from_the_work_ahead(site, monkeypatch):
    monkeypatch.setattr(forecasting, "MOST_EFFORT", 100)
    await site.step(*(job(f"j{n}", CORE, time_limit="1h") for n in range(600)))
    assert await start_of(site, "j599") == pytest.approx(299, abs=2)


async def test_a_metric_says_how_true_forecasts_were(site, monkeypatch):
    monkeypatch.setattr(forecasting, "_TICK_SECONDS", 0.01)
    await site.restart()
    await site.step(*(job(f"j{n}", {"cpu": 2}, time_limit="1h") for n in range(3)))
    await start_of(site, "j2")
    for id, seconds in ("j0", HOUR - 60), ("j1", 60):
        await site.advance(seconds)
        await finish(site, id)

    async def is_counted():
        text = (await site.request("GET", "/metrics")).body.decode()
        counts = {"judged": 2, "close": 1, "in_time": 2}
        return all(f"allotd_forecasts_{name}_total {n}.0" in text for name, n in counts.items())

    await until(is_counted)
