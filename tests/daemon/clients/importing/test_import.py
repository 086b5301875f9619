"""`allotd import` against a real daemon."""

import asyncio
import json
import os

import pytest

from allotd.daemon.clients.cli.commands.importing import import_files
from allotd.daemon.clients.cli.commands.work import submit
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import Connection
from allotd.daemon.clients.cli.options.reading import Hints
from allotd.events import limits
from tests.events.parser import samples
from tests.events.parser.test_kubernetes import container, pod, watch
from tests.support.builders import config, event, node, path, report
from tests.support.processes import ALLOTD
from tests.support.waits import until


@pytest.fixture
def run(cluster, tmp_path, capsys):
    async def run(*contents, **flags):
        """What it printed. Each of `contents` is a file's text, or a path."""
        files = [tmp_path / f"f{n}" if type(c) is str else c for n, c in enumerate(contents)]
        for file, content in zip(files, contents, strict=True):
            if file is not content:
                file.write_text(content)
        connection = Connection(url=cluster.url, token=cluster.token)
        await import_files(
            list(map(str, files)), connection=connection, hints=Hints(timezone="UTC"), **flags
        )
        return capsys.readouterr().out

    return run


async def statuses(cluster, kind):
    return {item["id"]: item["status"] for item in await cluster.items(path(kind))}


@pytest.mark.parametrize("name", samples.ALL)
async def test_a_second_import_changes_nothing(cluster, run, name):
    before = cluster.state.seq
    await run(samples.ALL[name])
    after = (await cluster.settle())["seq"]
    assert after > before
    assert (await run(samples.ALL[name])).startswith("Imported nothing.")
    assert (await cluster.settle())["seq"] == after


async def test_jobs_come_after_nodes_and_after_the_jobs_that_they_wait_for(cluster, run):
    await run("job,cpu\nold,1")
    await run("job,cpu,after\nc,1,b old\nb,1,a\nx,1,\na,1,\ny,1,", "node,cpu\nn,1")
    posted = [each for each in await cluster.items("/v1/events") if each["source"] != "allotd"]
    assert [each["subject"] for each in posted[-6:]] == list("nxabcy")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("job,cpu\na,1\nb,1\nc,1\nd,x", "f1, line 5: `cpu`"),
        ("job,cpu,queue\na,1,\nb,1,\nc,1,\nd,1,lab", "f1, line 5: there is no queue 'lab'"),
        ("job,cpu,after\na,1,\nb,1,\nc,1,\nd,1,e", "f1, line 5: `after` names the unknown job"),
        ("job,cpu,after\na,1,\nb,1,\nc,1,d\nd,1,c", "`after` goes in a circle"),
        ("job,cpu,time_limit\na,1,\nb,1,\nc,1,\nd,1,2h", "f1, line 5: `time_limit` is over"),
        ("JobID|State|NCPUS|Start\n1|FAILED|1|2999-01-01T00:00:00", "in the future"),
    ],
)
async def test_one_bad_row_posts_nothing(cluster, run, monkeypatch, bad, cause):
    await cluster.post(config(queues=[{"name": "default", "max_time_limit": "1h"}]))
    monkeypatch.setattr(limits, "BATCH_EVENTS", 2)
    before = cluster.state.seq
    with pytest.raises(Failure, match=cause) as caught:
        await run(samples.NODES, bad)
    assert (cluster.state.seq, caught.value.hint) == (before, "Nothing was posted.")


async def test_a_dry_run_shows_what_would_be_posted(cluster, run):
    before = cluster.state.seq
    shown = [json.loads(line) for line in (await run(samples.NODES, dry_run=True)).splitlines()]
    assert cluster.state.seq == before
    await cluster.post(*shown)
    assert await run(samples.NODES) == "Imported nothing.\nPassed over 2: already imported\n"


async def test_an_edited_table_adds_new_jobs_and_leaves_those_that_exist(cluster, run, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_EVENTS", 3)
    await run("job,cpu\na,1\nb,1\nc,1")
    said = await run("job,cpu\nnew,1\na,2\nb,1\nc,2\nlast,1")
    assert said.splitlines() == [
        "Imported 2 jobs.",
        "Passed over 2: jobs whose id is in use by a job that differs",
        "Passed over 1: already imported",
    ]
    assert (await cluster.get(path("jobs", "a")))["tasks"][0]["resources"] == {"cpu": 1}


async def test_a_node_follows_its_snapshots_there_and_back(cluster, run):
    for cpu, state in [(2, "IDLE"), (4, "DRAIN"), (2, "IDLE"), (4, "DRAIN"), (2, "IDLE")]:
        text = f"NodeName=a CPUTot={cpu} RealMemory=1 State={state}"
        await run(text)
        seen = await cluster.get(path("nodes", "a"))
        status = "ready" if state == "IDLE" else "cordoned"
        assert (seen["capacity"]["cpu"], seen["status"]) == (cpu, status)
        assert (await run(text)).startswith("Imported nothing.")


async def test_an_import_does_not_undo_an_operator(cluster, run):
    await run(samples.SCONTROL)
    await cluster.post(event("node.cordoned", "g01"), event("node.uncordoned", "g02"))
    await run(samples.SCONTROL)
    assert await statuses(cluster, "nodes") == {"g01": "cordoned", "g02": "ready"}


async def test_history_keeps_its_own_times(cluster, run):
    await run(samples.SCONTROL, samples.SACCT)
    await cluster.settle()
    jobs = await cluster.items("/v1/jobs")
    assert {job["id"]: (job["status"], job["finished"]) for job in jobs} == {
        "7_3": ("succeeded", "2026-01-06T11:10:30Z"),
        "8": ("failed", "2026-01-05T09:01:30Z"),
        "9": ("cancelled", "2026-01-05T09:05:00Z"),
    }


async def test_settings_merge_into_the_config_in_force(cluster, run):
    await cluster.post(config(reserve_after=7, queues=[{"name": "mine"}]))
    assert await run(samples.YUNIKORN, samples.VOLCANO) == "Imported 1 job and the config.\n"
    merged = await cluster.get("/v1/config")
    assert [queue["name"] for queue in merged["queues"]] == ["mine", "ml", "research"]
    assert merged["reserve_after"] == 7


async def test_pruning_ends_only_the_pods_that_a_list_leaves_out(cluster, run):
    first, second = (json.dumps(pod(container(1), about={"name": name})) for name in "ab")
    await cluster.post(node("k1", cpu=8), report("backup", "k1", {"cpu": 1}))
    await run(f"[{first}, {second}]")
    await run(f"[{second}]", prune=True)
    assert await statuses(cluster, "allocations") == {
        "backup": "running",
        "pod:default/a:u": "stopped",
        "pod:default/b:u": "running",
    }


async def test_a_watch_is_mirrored_as_it_goes_with_a_bridges_token(cluster):
    async def occupied():
        return (await cluster.get(path("nodes", "k1")))["occupied"].get("cpu", 0)

    async def becomes(cpu, text):
        process.stdin.write(text.encode())
        await until(lambda: cluster.state.nodes["k1"].occupied.get("cpu", 0) == cpu * 1000)
        assert await occupied() == cpu

    await cluster.post(node("k1", cpu=8))
    token = await cluster.issue("mirror", "agent")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    environment = os.environ | {"ALLOTD_URL": cluster.url, "ALLOTD_TOKEN": token}
    process = await asyncio.create_subprocess_exec(ALLOTD, "import", "-", env=environment, **pipes)
    try:
        await becomes(1, watch(("ADDED", pod(container(1)))))
        await becomes(3, "{broken\n" + watch(("MODIFIED", pod(container(3)))))
        await cluster.restart()
        await becomes(1, watch(("MODIFIED", pod(container(1)))))
        await becomes(0, watch(("DELETED", pod(container(1)))))
    finally:
        said, warned = await process.communicate(b"")
    assert b"standard input, line 2: not valid JSON" in warned
    assert said == b"Imported 4 allocation records.\nPassed over 1: bad records\n"


async def test_submit_takes_a_script_and_each_time_makes_new_jobs(cluster, tmp_path):
    await cluster.post(config(queues=[{"name": "gpu"}]), node("n", cpu=4))
    script = tmp_path / "sweep.sh"
    script.write_text("#!/bin/sh\r\n#SBATCH --array=0-2 -p gpu\r\ntrue\r\n")
    for _ in range(2):
        await submit([str(script)], connection=Connection(url=cluster.url, token=cluster.token))
    assert [each["queue"] for each in await cluster.items("/v1/jobs")] == ["gpu"] * 2


_RUNS = "JobID|User|State|AllocTRES|NodeList|Submit|Start|End\n"
_RUN = "5|ada|{}|cpu=1,gres/gpu=2|g|2026-01-01T0{}:00:00|2026-01-01T0{}:00:00|{}\n"
_FIRST = _RUN.format("RUNNING", 0, 1, "Unknown")
_REQUEUED = _RUN.format("REQUEUED", 0, 1, "2026-01-01T02:00:00")
_SECOND = _RUN.format("COMPLETED", 2, 4, "2026-01-01T07:00:00")
_WAITS = "5|ada|PENDING|cpu=1|None assigned|2026-01-01T02:00:00|Unknown|Unknown\n"


@pytest.mark.parametrize("later", [[_SECOND], [_REQUEUED + _SECOND], [_WAITS, _SECOND, _FIRST]])
async def test_both_runs_of_a_requeued_job_are_charged_for_their_own_times(cluster, run, later):
    await cluster.post(node("g", cpu=8, gpu=8) | {"time": "2025-01-01T00:00:00Z"})
    for rows in (_FIRST, *later):
        await run(_RUNS + rows)
    assert (await cluster.settle())["available"]["gpu"] == 8
    usage = await cluster.get("/v1/usage", by="job")
    hours = {(row["job"], row["user"]): row["gpu_hours"] for row in usage["items"]}
    assert hours == {("5@20260101T010000Z", "ada"): 2, ("5", "ada"): 6}


async def test_only_an_admin_submits_for_another_user(cluster):
    submission = event("job.submitted", "j", {"tasks": [{"resources": {}}], "user": "root"})
    token = await cluster.issue("ada", "submitter", user="ada")
    assert (await cluster.try_post(submission, token=token)).status == 403
