"""`/metrics`, and the example alerts in the docs."""

import asyncio
import re
import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from allotd.api import metrics
from tests.support.builders import config, eager, event, job, node, report, stamp
from tests.support.outside import CHECKOUT, IN_CI

ALERTS = CHECKOUT / "docs" / "alerts.yaml"
HAS_PROMTOOL = bool(shutil.which("promtool") or IN_CI)


async def promtool(*arguments, text=None):
    done = await asyncio.to_thread(
        subprocess.run, ["promtool", *arguments], input=text, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


async def scrape(cluster):
    """Each sample's value, by its name and its labels' values."""
    text = (await cluster.request("GET", "/metrics")).body
    if HAS_PROMTOOL:
        await promtool("check", "metrics", text=text)
    families = text_string_to_metric_families(text.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def test_metrics_follow_the_cluster(cluster):
    await cluster.step(
        eager(queues=[{"name": "a", "max": {"cpu": 6}}]),
        node("n1", cpu=4),
        node("n2", cpu=1),
        {**report("late", "n2", {"cpu": 1.5}), "time": stamp(cluster.clock() - 120)},
        job("low", {"cpu": 4}, queue="a"),
    )
    await cluster.step(job("high", {"cpu": 4}, queue="a", priority=9))
    await cluster.try_post(event("job.cancelled", "ghost"))
    expected = {
        ("allotd_nodes", "ready"): 2,
        ("allotd_nodes", "lost"): 0,
        ("allotd_jobs", "admitted"): 2,
        ("allotd_overcommitted_nodes",): 1,
        ("allotd_cluster_occupied", "cpu"): 1.5,
        ("allotd_queue_allocated", "a", "cpu"): 4,
        ("allotd_queue_max", "a", "cpu"): 6,
        ("allotd_evictions_total", "priority"): 1,
        ("allotd_events_total", "job.submitted"): 2,
        ("allotd_http_errors_total", "422"): 1,
        ("allotd_job_wait_seconds_count",): 1,
        ("allotd_event_lateness_seconds_bucket", "60.0"): 2,
        ("allotd_event_lateness_seconds_bucket", "300.0"): 3,
    }
    samples = await scrape(cluster)
    assert {name: samples[name] for name in expected} == expected
    assert samples["allotd_commit_seconds_sum",] > 0
    assert samples["allotd_cycle_seconds_sum",] > 0


async def test_users_names_cannot_make_series_without_bound(cluster):
    queues = [{"name": f"q{n}"} for n in range(metrics.MOST_QUEUES + 50)]
    await cluster.post(config(queues=queues), node("n1", gpu=1, **{f"a{n}": 1 for n in range(60)}))
    series = [name[1:] for name in await scrape(cluster) if name[0] == "allotd_queue_allocated"]
    assert len(series) == metrics.MOST_QUEUES * metrics.MOST_RESOURCES
    assert ("q0", "gpu") in series


@pytest.mark.skipif(not HAS_PROMTOOL, reason="promtool is not installed")
async def test_the_example_alerts_are_valid_and_use_real_metrics(cluster):
    await promtool("check", "rules", ALERTS)
    queues = [{"name": "a", "guarantee": {"cpu": 1}}]
    await cluster.post(config(queues=queues), node("n1", cpu=1))
    used = set(re.findall(r"allotd_\w+", ALERTS.read_text()))
    assert used
    assert used <= {name for name, *_ in await scrape(cluster)}
