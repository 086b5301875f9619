"""What the dashboard shows agrees with the state."""

import csv
import random
import re
from datetime import datetime
from itertools import pairwise

from playwright.async_api import expect

from tests.api.dashboard.pages import card, row, shows, sign_in, tile, visit
from tests.support.builders import bridged, config, event, job, node, pods, report, stamp

DAY = 86_400
# The part of a chart's height that its path covers, at each of these parts of its width.
HEIGHTS = """(path, places) => places.map((x) => {
    const covered = (y) => path.isPointInFill(new DOMPoint(1000 * x, 99.75 - y / 2));
    return [...Array(200).keys()].filter(covered).length / 200;
})"""


async def test_charts_keep_every_peak_and_trough_of_several_days(page, cluster):
    cluster.clock.freeze()
    await cluster.post(config(actions=[]), node("n1", gpu=100))
    chance, truth = random.Random(1), []
    for number in range(900):
        cluster.clock.advance(chance.choice([2, 5, 30, 1800]))
        gpus = 97 if number == 300 else chance.randrange(10, 60)
        await cluster.post(report("work", "n1", {"gpu": gpus}, job="j"))
        truth.append((cluster.state.recorded, gpus))
        if number in (500, 501):
            names = [f"j{n}" for n in range(65)]
            change = (
                job(n, {"gpu": 1}) if number == 500 else event("job.cancelled", n) for n in names
            )
            await cluster.post(*change)
    cluster.clock.advance(3600)
    assert truth[-1][0] - truth[0][0] > 4 * DAY
    await sign_in(page, cluster)
    await visit(page, cluster, f"overview?span={7 * DAY}")
    chart = card(page, "GPU").locator(".chart")
    await expect(chart.locator("output")).to_have_attribute("data-note", "peak of 97 in use")
    waits = card(page, "Why jobs wait").locator("output")
    await expect(waits).to_have_attribute("data-note", "peak of 65 jobs")

    points = (await cluster.get("/v1/summary/trend", span=7 * DAY))["points"]
    start = datetime.fromisoformat(points[0]["time"]).timestamp()
    # Those that lasted for less are too narrow to point at.
    held = [((a + b) / 2, gpus / 100) for (a, gpus), (b, _) in pairwise(truth) if b - a > 1000]
    spike, *places = [(t - start) / (cluster.clock() - start) for t, _ in (truth[300], *held)]
    most = await chart.locator(".allocated.most").evaluate(HEIGHTS, [spike + 0.001, *places])
    least = await chart.locator(".allocated:not(.most)").evaluate(HEIGHTS, places)
    assert most.pop(0) == 0.97
    for low, (_, true), high in zip(least, held, most, strict=True):
        assert 0.09 < low - 0.006 <= true <= high + 0.006
    assert sum(least) > 0.8 * sum(true for _, true in held)

    box = await chart.locator("svg").bounding_box()
    await page.mouse.move(box["x"] + box["width"] * (spike + 0.03), box["y"] + 20)
    await page.mouse.down()
    await page.mouse.move(box["x"] + box["width"] * (spike + 0.15), box["y"] + 20)
    await page.mouse.up()
    await expect(chart.locator("output")).to_have_attribute("data-note", re.compile(r"of 5\d in"))
    assert "until=" in page.url


async def test_only_what_a_task_could_have_is_free(page, cluster):
    silent = event("node.registered", "gone", {"capacity": {"gpu": 100}, "heartbeat": 1})
    await cluster.step(
        *(silent, node("closed", gpu=8), event("node.cordoned", "closed"), node("open", gpu=4)),
        *(node("sick", gpu=2), event("node.updated", "sick", {"unhealthy_devices": [1]})),
        *(report(f"q{n}", "open", {"gpu": 0.25}, devices=[n]) for n in range(4)),
        *(report("wide", "closed", {"gpu": 1.5}), report("doomed", "gone", {"gpu": 1})),
        report("small", "sick", {"gpu": 0.25}),
    )
    await cluster.advance(3600)
    await sign_in(page, cluster)
    parts = r"Allocated\s*0\s*Foreign\s*2.75\s*Out of service\s*107.5\s*Free\s*3.75\s*0 whole GPUs"
    await expect(card(page, "GPU")).to_contain_text(re.compile(parts))
    await tile(page, "Unhealthy").to_have_text("1")
    await visit(page, cluster, "nodes?order=free")
    await expect(page.locator("tbody td:first-child")).to_have_text(
        ["open", "sick", "closed", "gone"]
    )
    await row(page, "sick").to_contain_text("✚unhealthyGPU 1")
    await visit(page, cluster, "nodes/closed")
    await expect(page.locator(".tenant .muted")).to_have_text(["100%", "50%"])
    await visit(page, cluster, "nodes/gone")
    await row(page, "doomed").to_contain_text("lost")
    await expect(page.locator(".heading")).to_contain_text(re.compile(r"since .*GMT\+9"))
    await expect(card(page, "GPUs").last).not_to_contain_text("free")


async def test_borrowers_are_marked_and_a_share_is_within_the_max_above(page, cluster):
    team = {
        "name": "team",
        "guarantee": {"cpu": 4},
        "max": {"cpu": 12},
        "queues": [{"name": "kid"}],
    }
    await cluster.step(config(queues=[team]), node("n1", cpu=2000))
    await cluster.step(job("j", {"cpu": 1}, 20, queue="team.kid"))
    await sign_in(page, cluster)
    await visit(page, cluster, "queues")
    await row(page, "team").to_contain_text(re.compile("borrowing.*at max"))
    await row(page, "kid").to_contain_text("borrowing")
    share = page.locator("tr", has_text="kid").locator("[data-title='Fair share']")
    await expect(share).to_have_text("12")


async def test_every_job_that_waits_is_counted_listed_and_explained(page, cluster):
    silent = {"capacity": {"gpu": 1}, "heartbeat": 1}
    await cluster.step(config(retry_backoff="1d"), event("node.registered", "gone", silent))
    await cluster.step(node("n1", cpu=2), job("flaky", {"cpu": 1}, retries=1))
    await cluster.step(job("stuck", {"gpu": 1}, on_lost="wait"))
    [attempt] = await cluster.items("/v1/allocations", job="flaky")
    await cluster.step(event("allocation.ended", attempt["id"], {"outcome": "failed"}))
    await cluster.step(job("half", {"cpu": 1}, 4))
    await cluster.advance(120)
    await sign_in(page, cluster)
    await tile(page, "Waiting jobs").to_have_text("3")
    await page.get_by_role("link", name="Waiting jobs").click()
    await row(page, "half").to_contain_text("Not enough is free")
    await row(page, "flaky").to_contain_text("Pausing before a retry")
    await row(page, "stuck").to_contain_text("✕lostIts tasks are lost")


async def test_racks_and_windows_are_shown_and_an_admin_cordons_and_drains(page, cluster):
    labels = [
        {"rack": f"rack{n // 2}", "gpu.model": "A100" if n == 7 else "T4"} for n in range(2000)
    ]
    window = {"start": stamp(cluster.clock() + DAY), "end": "2099-01-01T00:00:00Z", "nodes": ["n7"]}
    await cluster.step(*(node(f"n{n}", each, gpu=8) for n, each in enumerate(labels)))
    await cluster.step(config(topology=["rack"]), event("window.opened", "firmware", window))
    await sign_in(page, cluster)
    await visit(page, cluster, "nodes")
    await expect(page.get_by_label("Group by")).to_have_value("rack")
    await page.locator("canvas").focus()
    await page.keyboard.press("End")
    for part in ("p", "i"):
        await expect(page.locator(f"heat-map {part}")).to_be_in_viewport()
    await cluster.step(node("a", {"rack": "rack0"}, gpu=8))
    await shows(page, "2,001 nodes")
    await expect(page.locator("heat-map p")).to_contain_text("n1999 ·")

    await page.get_by_label("Name, label").fill("a100")
    await shows(page, "GPU on 1 node")
    await card(page, "Windows").get_by_role("link", name="n7").click()
    await row(page, "firmware").to_contain_text("maintenance")
    answers = iter(["a bad fan", "30m"])
    page.on("dialog", lambda dialog: dialog.accept(next(answers)))
    for button, text in (
        ("Cordon", "cordoneda bad fan"),
        ("Drain", "drainingmoves its tasks at"),
        ("Uncordon", "ready"),
    ):
        await page.get_by_role("button", name=button, exact=True).click()
        await expect(page.locator(".heading")).to_contain_text(text)
    await page.get_by_role("link", name="Its history").click()
    await shows(page, "drained by admin, deadline in 30m")


async def test_a_node_shows_all_its_conditions_and_only_the_buttons_that_change_them(page, cluster):
    await cluster.step(
        event("node.registered", "gone", {"capacity": {"gpu": 1}, "heartbeat": 1}),
        *(node("closed", gpu=1), node("failing", gpu=1), event("node.cordoned", "gone")),
        event("node.updated", "failing", {"health_problem": "no /scratch"}),
        event("window.opened", "fans", {"start": "1m", "end": "never", "nodes": ["closed"]}),
    )
    await cluster.advance(3600)
    await sign_in(page, cluster)
    for id, badges, buttons in (
        ("gone", ["✕lost", "⊘cordoned"], ["Drain", "Uncordon"]),
        ("failing", ["✚failing check"], ["Cordon", "Drain"]),
        ("closed", ["⊘maintenance"], ["Cordon", "Drain"]),
    ):
        await visit(page, cluster, f"nodes/{id}")
        await expect(page.locator(".heading .badge")).to_have_text(badges)
        await expect(page.locator(".heading button")).to_have_text(buttons)
        await expect(page.locator(".device")).to_have_text("GPU 0out of service")
    await row(page, "fans").to_contain_text("no end")
    await page.get_by_role("link", name="Events", exact=True).click()
    await cluster.step(report("pod", "closed", {"gpu": 1}))
    await page.get_by_label("Exact node").fill("closed")
    await expect(page.locator("td[data-title=Subject]")).to_have_text(["pod", "closed"])


async def test_archived_jobs_pods_and_usage_are_found(page, cluster, tmp_path):
    cluster.clock.freeze()
    await cluster.step(config(retention=60), node("n1", gpu=2), bridged("k1", cpu=4))
    await cluster.step(job("old", {"gpu": 2}, user="=ana"), pods("uid", {"cpu": 1}, namespace="ml"))
    [attempt] = await cluster.items("/v1/allocations", job="old")
    await cluster.step(event("allocation.status", attempt["id"], {"status": "running"}))
    await cluster.advance(5400)
    ending = {"outcome": "succeeded", "gpu_seconds": 2700}
    await cluster.step(event("allocation.ended", attempt["id"], ending))
    await cluster.advance(600)
    assert "old" not in cluster.state.jobs
    await sign_in(page, cluster)
    await visit(page, cluster, "jobs?search=ml/uid-0")
    await row(page, "ml/uid-0").to_be_visible()
    await page.get_by_label("Name, id, number or pod").fill("old")
    await page.get_by_role("link", name="old").click()
    await shows(page, "GPU 0.5 used of 2")

    await visit(page, cluster, "usage?by=queue,user")
    await expect(page.locator("tr", has_text="=ana").locator("td").nth(2)).to_have_text("3")
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download CSV").click()
    await (await download.value).save_as(tmp_path / "usage.csv")
    rows = csv.DictReader((tmp_path / "usage.csv").read_text().splitlines())
    assert {each["user"]: each["gpu_hours"] for each in rows}["'=ana"] == "3.0"
