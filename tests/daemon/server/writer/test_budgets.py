"""What one caller may make the daemon hold, and the queues that it could take over."""

import pytest
import yaml

from allotd.events import limits
from tests.support.builders import config, event, job, node, report
from tests.support.outside import CHECKOUT

SHARED = CHECKOUT / "docs/examples/configs/shared.yaml"


def bulky(name):
    tasks = [{"resources": {"cpu": 1}, "env": {"A": "x" * 250_000}}]
    return event("job.submitted", name, {"tasks": tasks, "held": True})


async def test_one_tokens_large_jobs_are_bounded_and_others_are_not_affected(cluster):
    token, taken = await cluster.issue("ada", "submitter"), 0
    while taken < 400:
        answer = await cluster.try_post(*(bulky(f"j{taken + n}") for n in range(50)), token=token)
        if answer.status != 200:
            break
        taken += 50
    assert (taken, len(cluster.state.jobs), answer.status) == (250, 250, 429)
    assert "64 MiB" in answer.json["detail"]
    await cluster.post(job("small", {"cpu": 1}), token=token)
    await cluster.post(*(bulky(f"other{n}") for n in range(50)))
    await cluster.post(*(event("job.cancelled", f"j{n}") for n in range(50)), token=token)
    await cluster.post(*(bulky(f"again{n}") for n in range(50)), token=token)


async def test_one_tokens_unfinished_jobs_are_bounded(cluster, monkeypatch):
    monkeypatch.setattr(limits, "UNFINISHED_JOBS_PER_TOKEN", 2)
    await cluster.post(job("a", {"cpu": 1}))
    assert (await cluster.try_post(job("b", {"cpu": 1}), job("c", {"cpu": 1}))).status == 429
    await cluster.post(job("b", {"cpu": 1}))


@pytest.mark.parametrize(
    "naming",
    [
        lambda n, names: node(f"n{n}", **names),
        lambda n, names: report(f"r{n}", "base", names),
        lambda n, names: job(f"j{n}", names),
    ],
)
async def test_the_resource_names_in_use_are_bounded(cluster, naming):
    await cluster.post(node("base"))
    events = [naming(n, {f"r{n}.{k}": 1 for k in range(64)}) for n in range(9)]
    await cluster.post(*events[:4])
    refused = await cluster.try_post(*events[4:])
    assert (refused.status, "512 resources" in refused.json["detail"]) == (400, True)
    await cluster.post(*events[4:8])


@pytest.mark.parametrize(("groups", "count"), [(1, 10_001), (513, 1)])
async def test_a_gang_past_its_limits_is_refused(cluster, groups, count):
    spec = {"tasks": [{"resources": {"cpu": 1}, "count": count}] * groups}
    refused = await cluster.try_post(event("job.submitted", "j", {**spec, "min_available": "all"}))
    assert (refused.status, "limit" in refused.json["detail"]) == (400, True)
    await cluster.post(event("job.submitted", "j", spec))


async def test_a_second_submitter_of_an_open_queue_is_warned_of(cluster):
    async def warnings(name):
        body = {"name": name, "role": "submitter"}
        return (await cluster.request("POST", "/v1/tokens", json=body)).json["warnings"]

    assert await warnings("ada") == []
    assert "`non_preemptible_max`" in (await warnings("bob"))[0]
    assert "warnings" not in await cluster.post(config(**yaml.safe_load(SHARED.read_text())))
    assert await warnings("eve") == []
    assert len((await cluster.post(config()))["warnings"]) == 1
