import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from allotd.events import limits
from tests.daemon.scheduling.helpers import finish
from tests.support.agents import PYTHON
from tests.support.builders import config, event, job, node, stamp

BUSY = """
import time
data = b"x" * 80 * 2**20
while time.process_time() < 0.5: pass
print("." * 100_000, "the end")
raise SystemExit(2)
"""


async def test_last_months_jobs_are_found_with_what_they_used_after_their_node_is_gone(lab):
    agent = await lab.agent()
    ada = {"ALLOTD_TOKEN": await lab.cluster.issue("ada", "submitter")}
    flags = ("--job-name", "resnet", "--cpu", "8", "--memory", "1Gi")
    await lab.attempt("run", "--name", "bad", *flags, PYTHON, "-c", BUSY, env=ada)
    await lab("run", "--name", "good", *flags, "true", env=ada)
    await lab("run", "--name", "other", "true")
    await agent.kill()
    await lab.cluster.step(event("node.removed", "n1"))
    began = stamp(lab.cluster.clock() - 60)
    await lab.cluster.advance(20 * 86_400)
    assert lab.cluster.state.jobs == lab.cluster.state.nodes == {}

    async def found(*flags, **options):
        return [each["id"] for each in json.loads(await lab("jobs", "--json", *flags, **options))]

    assert await found() == []
    assert await found("--since", began) == ["bad", "good", "other"]
    assert await found("--since", began, "--me", env=ada) == ["bad", "good"]
    assert await found(
        "--since", began, "--user", "ada", "--name", "resnet", "--status", "failed"
    ) == ["bad"]

    (task,) = await lab.cluster.items("/v1/allocations", job="bad")
    assert task["cpu_seconds"] >= 0.5
    assert 80 * 2**20 < task["peak_memory"] < 200 * 2**20
    assert "MiB memory" in (await lab("jobs", "bad")).splitlines()[-1]
    code, out, _ = await lab.attempt("logs", "bad")
    assert (code, len(out), out[-8:]) == (0, limits.TAIL_BYTES, "the end\n")
    usage = json.loads(await lab("usage", "--json", "--user", "ada"))
    assert 0.8 < usage["idle"]["cpu_hours"] / usage["total"]["cpu_hours"] < 1
    assert "IDLE CPU HOURS" in await lab("usage")


async def test_a_search_pages_through_live_and_archived_jobs_in_order(audited):
    await audited.step(node("n1", cpu=99), *(job(f"j{n}", {"cpu": 1}) for n in range(9)))
    start = audited.clock()
    for n in range(0, 9, 2):
        await audited.advance(100)
        await finish(audited, f"j{n}")
    await audited.step(config(retention=0))

    async def ids(**query):
        return "".join(each["id"][1] for each in await audited.items("/v1/jobs", limit=2, **query))

    assert await ids() == "1357"
    assert await ids(since=stamp(start)) == "012345678"
    assert await ids(since=stamp(start), order="newest") == "876543210"
    assert await ids(since=stamp(start + 250)) == "1345678"
    assert await ids(since=stamp(start), status="succeeded", search="J4") == "4"
    assert await ids(since=stamp(0), until=stamp(start - 1)) == ""


@pytest.mark.parametrize("mishap", ["deleted", "damaged", "foreign"])
async def test_the_index_is_rebuilt_from_the_log(cluster, mishap):
    await cluster.step(config(retention=0), job("j", {}), event("job.cancelled", "j"))
    since = datetime.fromtimestamp(0, UTC).isoformat()
    assert len(await cluster.items("/v1/jobs", since=since)) == 1
    await cluster.stop()
    file = cluster.data / "cache/index.sqlite"
    if mishap == "foreign":
        with closing(sqlite3.connect(file)) as db, db:
            db.executescript("UPDATE position SET digest = x'00'; DELETE FROM jobs")
    elif mishap == "damaged":
        file.write_bytes(b"junk" * 1000)
    else:
        file.unlink()
    await cluster.start()
    assert [each["id"] for each in await cluster.items("/v1/jobs", since=since)] == ["j"]


async def test_a_number_names_a_job_unless_it_could_be_an_id(lab):
    await lab.cluster.step(job("first", {}), job("second", {}))
    first, second = (str(lab.cluster.state.jobs[id].seq) for id in ("first", "second"))
    for route in ("jobs/{}", "jobs/{}/why", "history/{}"):
        by_id, by_number = [
            await lab.cluster.get(f"/v1/{route.format(n)}") for n in ("first", first)
        ]
        assert by_id == by_number
    assert await lab("cancel", first) == "cancelled first\n"
    await lab.cluster.step(job(second, {}))
    code, _, errors = await lab.attempt("cancel", second)
    assert (code, "the number of the job second" in errors) == (1, True)
    assert (await lab.cluster.get(f"/v1/jobs/{second}"))["id"] == second
