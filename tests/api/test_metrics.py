"""`/metrics`, and the example alerts in the docs."""

import asyncio
import re
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from allotd.api import metrics
from tests.harness import config, node

ALERTS = Path(__file__).parents[2] / "docs" / "alerts.yaml"


async def promtool(*arguments, text=None):
    done = await asyncio.to_thread(
        subprocess.run, ["promtool", *arguments], input=text, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


async def scrape(cluster):
    """Each sample's value, by its name and its labels' values."""
    text = (await cluster.request("GET", "/metrics")).body
    await promtool("check", "metrics", text=text)
    families = text_string_to_metric_families(text.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def test_users_names_cannot_make_series_without_bound(cluster):
    queues = [{"name": f"q{n}"} for n in range(metrics.MOST_QUEUES + 50)]
    await cluster.post(config(queues=queues), node("n1", gpu=1, **{f"a{n}": 1 for n in range(60)}))
    series = [name[1:] for name in await scrape(cluster) if name[0] == "allotd_queue_allocated"]
    assert len(series) == metrics.MOST_QUEUES * metrics.MOST_RESOURCES
    assert ("q0", "gpu") in series


async def test_the_example_alerts_are_valid_and_use_real_metrics(cluster):
    await promtool("check", "rules", ALERTS)
    queues = [{"name": "a", "guarantee": {"cpu": 1}}]
    await cluster.post(config(queues=queues), node("n1", cpu=1))
    used = set(re.findall(r"allotd_\w+", ALERTS.read_text()))
    assert used
    assert used <= {name for name, *_ in await scrape(cluster)}
