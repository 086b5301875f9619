"""`allotd usage` and `allotd history`, as they are typed."""

import asyncio
import csv
import json
import os
import shlex
import subprocess

import pytest

from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.arguments import instant
from allotd.projections.views.usage import as_text
from tests.support.builders import config, event, job, node, report, stamp
from tests.support.processes import ALLOTD
from tests.support.records import HOUR, MIDNIGHT

FORMULA = '=HYPERLINK("x","y")'


@pytest.fixture
async def allotd(cluster):
    await cluster.step(
        config(actions=[]),
        node("n1", cpu=8),
        job(FORMULA, {"cpu": 2}),
        {**report("a", "n1", {"cpu": 2, "memory": "3Gi"}, job=FORMULA), "time": stamp(MIDNIGHT)},
    )

    async def run(*arguments):
        environment = {**os.environ, "ALLOTD_DATA": str(cluster.data), "TZ": "UTC"}
        done = await asyncio.to_thread(
            subprocess.run, [ALLOTD, *arguments], capture_output=True, text=True, env=environment
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


async def test_the_printed_command_gives_the_same_table_after_a_correction(cluster, allotd):
    table = await allotd("usage", "--since", "2023-11-15 01:00", "--until", "2023-11-16")
    assert table.splitlines()[1].split() == ["default", "admin", "46.000", "69.000", "0.000"]
    assert f"as known at seq {cluster.state.seq}." in table
    end = event("allocation.ended", "a", {"outcome": "failed"}, time=stamp(MIDNIGHT + 2 * HOUR))
    await cluster.step(end)
    again = shlex.split(table.rpartition("again: allotd")[2])
    assert await allotd(*again) == table
    assert json.loads(await allotd("usage", "--json"))["total"]["cpu_hours"] == 4


async def test_an_empty_table_says_why(cluster, allotd):
    table = await allotd("usage", "--since", "2099-01-01")
    assert "The period is empty" in table
    assert await allotd(*shlex.split(table.rpartition("again: allotd")[2])) == table
    assert "Is the name right?" in await allotd("usage", "--queue", "defualt")


@pytest.mark.parametrize("text", ["2027", "42", "1.5"])
def test_a_bare_number_is_not_a_while_ago(text):
    with pytest.raises(Failure, match="is not a time"):
        instant(text)


async def test_csv(cluster, allotd):
    text = await allotd("usage", "--by", "job", "--effective", "2023-11-15T01:30Z", "--csv")
    assert list(csv.DictReader(text.splitlines())) == [
        {"queue": "default", "user": "admin", "job": f"'{FORMULA}"}
        | {"cpu_hours": "3.0", "memory_gib_hours": "4.5", "gpu_hours": "0.0"}
        | {"since": "", "until": "2023-11-15T01:30:00Z", "seq": str(cluster.state.seq)}
        | {"idle_cpu_hours": "0.0", "idle_memory_gib_hours": "0.0", "idle_gpu_hours": "0.0"}
        | {"lost_cpu_hours": "0.0", "lost_memory_gib_hours": "0.0", "lost_gpu_hours": "0.0"}
    ]


def test_names_that_a_spreadsheet_would_change_are_marked_as_text():
    risky = ["=1+1", "+1", "-a", "@b", " =c", "007", "1e5", "1/2", "TRUE", "mar-1", "Sept2", "'a"]
    assert [as_text(name) for name in risky] == [f"'{name}" for name in risky]
    plain = ["research.vision", "j1", "maria", "été", "true-north"]
    assert [as_text(name) for name in plain] == plain


async def test_history_puts_a_late_event_where_it_happened(cluster, allotd):
    stop = {"outcome": "failed", "message": "\x1b[2Jgone"}
    await cluster.step(event("allocation.ended", "b", stop))
    late = {**report("b", "n1", {"cpu": 1}), "time": stamp(cluster.clock() - 2 * HOUR - 600)}
    await cluster.step(late)
    first, second = (await allotd("history", "b")).splitlines()
    assert first.endswith("allocation b reported on n1: 1 cpu  [2h 10m late]")
    assert second.endswith("allocation b failed: \\x1b[2Jgone")
