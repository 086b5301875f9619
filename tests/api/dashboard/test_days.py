"""What a researcher, an operator and a manager each come for."""

import csv
import re
from datetime import UTC, datetime

from playwright.async_api import expect

from tests.api.dashboard.pages import card, row, shows, sign_in, tile, visit
from tests.support.builders import config, ended, event, job, node

HOUR = 3600


async def test_a_researcher_lands_on_their_work_and_an_operator_sees_it_in_the_plan(page, cluster):
    cluster.clock.freeze()
    lab = {"name": "lab", "budget": {"gpu_hours": 100}}
    await cluster.step(config(queues=[lab], reserve_after="1d"), node("n1", gpu=4, memory="1Gi"))
    ana, spec = await cluster.issue("ana", "submitter"), {"queue": "lab", "time_limit": "3h"}
    await cluster.step(
        job("train", {"gpu": 2}, 2, **spec), job("next", {"gpu": 3}, **spec), token=ana
    )
    for attempt, busy in zip(cluster.state.attempts_of("train"), (0, 1), strict=True):
        status = {"status": "running", "usage": {"gpu": busy, "memory": "16Mi"}}
        await cluster.step(event("allocation.status", attempt.id, status))
    await cluster.step(
        event("window.opened", "move", {"start": "9h", "end": "never", "nodes": ["n1"]})
    )
    await cluster.advance(HOUR / 2)
    await sign_in(page, cluster, ana)
    await tile(page, "GPUs busy").to_have_text("25%")
    await row(page, "next").to_contain_text(re.compile("Not enough is free.*in 2h (29|30)m"))
    await expect(card(page, "Budget of lab")).to_contain_text("98 left of 100 GPU hours")
    await page.get_by_role("link", name="train").click()
    await expect(card(page, "Attempts").locator("td[data-title=Resources]")).to_have_text(
        ["GPU 0 used of 2 · Memory 16 MiB used", "GPU 1 used of 2 · Memory 16 MiB used"]
    )

    await page.get_by_role("link", name="Plan").click()
    await expect(page.locator(".entry")).to_have_text(
        [re.compile("move Maintenance · 4 GPU.*no end"), re.compile("next Forecast · 3 GPU")]
    )
    box = await page.locator(".plan svg").bounding_box()
    for hours, text in (
        (1, "Running 4"),
        (4, "Forecast 3"),
        (7, "All free"),
        (10, "Maintenance 4"),
    ):
        await page.mouse.move(box["x"] + box["width"] * hours / 12, box["y"] + 20)
        await expect(page.locator(".plan output")).to_have_text(re.compile(f"· {text}$"))


async def test_a_week_has_seven_calendar_days_and_any_dates_are_saved(page, cluster, tmp_path):
    # London's clocks go back on this Sunday, and it is half past eleven at night there.
    sunday = datetime(2099, 10, 25, 23, 30, tzinfo=UTC).timestamp()
    cluster.clock.freeze()
    await cluster.advance(sunday - 10 * 24 * HOUR - cluster.clock())
    await cluster.step(node("n1", gpu=1), job("j", {"gpu": 1}))
    await cluster.advance(10 * 24 * HOUR)
    london = await (await page.context.browser.new_context(timezone_id="Europe/London")).new_page()
    await sign_in(london, cluster)
    await visit(london, cluster, "usage?days=7")
    hours = expect(london.locator("td[data-title='GPU hours']"))
    await hours.to_have_text("168.5")
    await expect(london.get_by_label("From")).to_have_value("2099-10-19")

    await london.get_by_label("To", exact=True).fill("2099-10-20")
    await hours.to_have_text("48")
    async with london.expect_download() as download:
        await london.get_by_role("button", name="Download CSV").click()
    await (await download.value).save_as(tmp_path / "shares.csv")
    [saved] = csv.DictReader((tmp_path / "shares.csv").read_text().splitlines())
    assert (saved["gpu_hours"], saved["since"][:16]) == ("48.0", "2099-10-18T23:00")
    await london.get_by_label("From").fill("2099-10-21")
    await shows(london, "The first day is after the last")


async def test_after_a_quiet_weekend_a_job_is_listed_and_found_by_its_number(page, cluster):
    await cluster.step(config(retention=60), node("n1", cpu=4))
    await cluster.step(job("sweep", {"cpu": 1}, 4, on_failure="continue"))
    number, attempts = cluster.state.jobs["sweep"].seq, cluster.state.attempts_of("sweep")
    await cluster.step(*(ended(each.id, "failed") for each in attempts))
    await cluster.advance(72 * HOUR)
    assert not cluster.state.jobs
    await sign_in(page, cluster)
    await tile(page, "Running jobs").to_have_text("0")
    await expect(page.locator("main")).not_to_contain_text("No jobs yet")
    await visit(page, cluster, "jobs")
    await row(page, "sweep").to_contain_text(f"sweep{number}✕failed")
    await visit(page, cluster, f"jobs?search={number}_3")
    await page.locator("a[href$='task=3']", has_text="sweep").click()
    await expect(card(page, "Output")).to_contain_text(attempts[3].id)
    await expect(page.get_by_role("button", name="Requeue")).to_have_count(0)
