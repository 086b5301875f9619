"""`allotd simulate`, as it is typed."""

import json
import os
import subprocess

import pytest

from tests.bench.simulate import write_trace
from tests.events.parser.test_swf import HEADER, line
from tests.support.browsers import CHROMIUM, chromium
from tests.support.builders import config, event, job, node
from tests.support.outside import IN_CI
from tests.support.processes import ALLOTD

NODES = "node_name,gpu_model,gpu_capacity_num,cpu_num\n1,A10,8,96\n2,A10,8,96\n3,A10,4,96\n"


@pytest.fixture
def simulate(tmp_path):
    write_trace(tmp_path / "jobs.csv", 40)
    (tmp_path / "nodes.csv").write_text(NODES)

    def run(*arguments, seed=0, fails=None):
        done = subprocess.run(
            [ALLOTD, "simulate", *arguments],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env={**os.environ, "PYTHONHASHSEED": str(seed)},
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode, (fails or "") in done.stderr) == (bool(fails), True), done.stderr
        return done.stdout

    return run


def test_the_same_input_gives_the_same_output_in_another_process(simulate, tmp_path):
    (tmp_path / "keen.yaml").write_text("evict_for: [priority, fair_share]\nplacement: spread\n")
    arguments = ("jobs.csv", "nodes.csv", "--config", "keen.yaml", "--add-nodes", "2", "--json")
    first, second = (
        (simulate(*arguments, seed=seed), (tmp_path / "simulation.html").read_bytes())
        for seed in (1, 2)
    )
    assert first == second
    scenarios = {each["name"]: each for each in json.loads(first[0])["scenarios"]}
    assert list(scenarios) == ["baseline", "keen", "+2 nodes", "keen, +2 nodes"]
    assert scenarios["keen"]["evictions"] > scenarios["baseline"]["evictions"] == 0
    assert scenarios["baseline"]["waits"]["mean"] > scenarios["+2 nodes"]["waits"]["mean"]


@pytest.mark.skipif(not (CHROMIUM or IN_CI), reason="Chromium is not installed")
async def test_the_report_needs_nothing_else_and_names_stay_text(simulate, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    (tmp_path / f"{name}.yaml").write_text("placement: binpack\n")
    table = simulate("jobs.csv", "--config", f"{name}.yaml", "--report", "out.html")
    assert table.split("\n")[0].split(maxsplit=3) == ["40", "jobs", "baseline", name]
    assert "No nodes were given" in table
    async with chromium() as browser:
        page = await browser.new_page()
        noticed = []
        page.on("request", lambda request: noticed.append(request.url))
        page.on("console", lambda message: noticed.append(message.text))
        await page.goto(url := (tmp_path / "out.html").as_uri())
        assert noticed == [url]
        assert await page.locator("thead th").all_inner_texts() == ["baseline", name]
        gpu = page.get_by_role("img", name="GPU utilisation").locator("polyline")
        assert [(await line.bounding_box())["width"] > 300 for line in await gpu.all()] == [
            True,
            True,
        ]


async def test_a_daemons_log_gives_the_waits_that_it_had(cluster, simulate, tmp_path):
    cluster.clock.freeze()
    await cluster.step(config(reserve_after="never"), node("n1", cpu=4))
    await cluster.step(job("a", {"cpu": 4}), job("b", {"cpu": 2}, count=2, min_available="all"))
    for seconds in (100, 50):
        await cluster.advance(seconds)
        for allocation in await cluster.items("/v1/allocations", active=True):
            await cluster.step(
                event("allocation.ended", allocation["id"], {"outcome": "succeeded"})
            )
    lines = await cluster.writer.store.read(0, 999)
    (tmp_path / "export").write_bytes(b"\n".join(lines))

    output = simulate("export", "--json")
    (summary,) = json.loads(output)["scenarios"]
    figures = [summary["duration"], summary["waits"]["longest"], summary["finished"]]
    assert figures == pytest.approx([150, 100, 2], abs=0.01)
    assert simulate(cluster.data, "--json") == output

    (tmp_path / "cut").write_bytes(b"\n".join(lines[:2] + lines[3:]))
    simulate("cut", fails="cut: line 3: it holds seq 4")
    simulate("export", "nodes.csv", fails="export is a log, which is simulated alone")


def test_a_slurm_partition_is_the_queue_that_a_config_names(simulate, tmp_path):
    ran = "2026-01-05T09:00:00|2026-01-05T09:00:00|2026-01-05T10:00:00|COMPLETED|cpu=1"
    rows = ["JobID|Partition|Submit|Start|End|State|AllocTRES", f"1|long|{ran}", f"2|debug|{ran}"]
    (tmp_path / "sacct.txt").write_text("\n".join(rows))
    (tmp_path / "lab.yaml").write_text("queues: [{name: lab, queues: [{name: long}]}]")
    (tmp_path / "typo.yaml").write_text("queues: [{name: lung}]")
    answer = json.loads(simulate("sacct.txt", "--config=lab.yaml", "--config=typo.yaml", "--json"))
    assert list(answer["scenarios"][0]["queues"]) == ["default", "lab.long"]
    assert [note for note in answer["assumptions"] if note.startswith("No job")] == [
        "No job is in any queue that typo names."
    ]


def test_bad_input(simulate, tmp_path):
    simulate("nodes.csv", fails="there is no job to simulate")
    simulate("jobs.csv", "--report", "jobs.csv", fails="would overwrite the input")
    assert not (tmp_path / "simulation.html").exists()


def test_a_sites_log_gives_each_jobs_times_and_forecast(simulate, tmp_path):
    jobs = line(ran=60, asked=8), line(2, submitted=15, ran=500, user=8)
    (tmp_path / "site.swf").write_text(HEADER + "".join(jobs))
    assert "Mean slowdown" in simulate("site.swf", "--jobs", "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "job,submitted,started,ended,forecast,forecast_latest",
        "1,0.0,0.0,60.0,0.0,0.0",
        "2,10.0,60.0,160.0,100.0,100.0",
    ]
    simulate("site.swf", "--jobs", "site.swf", fails="would overwrite the input")
