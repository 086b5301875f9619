"""A view is current, or says that it is not."""

import re

import pytest
from playwright.async_api import expect

from tests.api.dashboard.pages import card, row, says, shows, sign_in, tile, visit
from tests.daemon.server.replication.probes import takes_a_write
from tests.daemon.server.replication.test_failover import SHORT_LEASE, pair
from tests.support.builders import event, job, node, report, stamp
from tests.support.postgres import running_postgres
from tests.support.waits import until

SUMMARY = re.compile(r"/v1/summary\?")


async def test_selected_text_pauses_it_in_plain_sight(page, cluster):
    await cluster.post(node("n1", cpu=1))
    await sign_in(page, cluster)
    await page.get_by_role("heading", name="Overview").dblclick()
    await says(page, "paused while text is selected")
    await expect(page.locator(".account")).to_contain_text("Not current")
    await cluster.post(node("n2", cpu=1))
    await page.evaluate("getSelection().empty()")
    await tile(page, "Nodes").to_have_text("2")


@pytest.mark.parametrize("fault", ["silence", 502])
async def test_a_failed_request_is_shown_beside_the_view_and_tried_again(page, cluster, fault):
    await cluster.post(node("n1", cpu=1))
    await sign_in(page, cluster)
    await tile(page, "Nodes").to_have_text("1")
    failing = [True]

    async def proxy(route):
        if not failing:
            await route.continue_()
        elif fault != "silence":
            await route.fulfill(status=fault, body="Bad Gateway")

    await page.route(SUMMARY, proxy)
    await cluster.post(node("n2", cpu=1))
    await says(page, "slow to answer" if fault == "silence" else "the answer was 502")
    await says(page, "last updated at")
    await tile(page, "Nodes").to_have_text("1")
    if fault != "silence":
        await visit(page, cluster, f"overview?at={cluster.state.seq}")
        await shows(page, "can't be shown yet")
    failing.clear()
    await tile(page, "Nodes").to_have_text("2")
    await expect(page.locator(".account")).to_contain_text("Connected")


async def test_late_reports_and_new_events_reach_open_pages(page, cluster):
    began = cluster.clock()
    await cluster.step(node("n1", cpu=8), job("j", {"cpu": 1}))
    await cluster.advance(1000)
    await sign_in(page, cluster)
    await visit(page, cluster, f"nodes/n1?effective={stamp(began + 500)}")
    await shows(page, "None is reported here")
    await cluster.post({**report("late", "n1", {"cpu": 1}), "time": stamp(began + 100)})
    await page.get_by_role("link", name="late").click()
    await row(page, "reported on n1").to_contain_text("◷15m")
    await page.locator("tbody").get_by_role("link", name="n1").click()
    await expect(page.locator("h1")).to_have_text("n1")
    assert "effective=" in page.url

    await cluster.post(*(event("job.updated", "j", {"priority": n}) for n in range(2500)))
    await visit(page, cluster, "jobs/j")
    await expect(card(page, "History")).to_contain_text("2499")
    await cluster.post(event("job.signalled", "j", {"signal": "USR1"}))
    await expect(card(page, "History")).to_contain_text("USR1")
    await visit(page, cluster, "events?late=true")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("latereported on n1")])


async def test_each_tab_keeps_its_token_and_signing_out_clears_all_that_share_it(page, cluster):
    await cluster.post(node("n1", cpu=1))
    await sign_in(page, cluster)
    past, other, dead = [await page.context.new_page() for _ in range(3)]
    await visit(past, cluster, f"nodes?at={cluster.state.seq}")
    await shows(past, "n1")
    await sign_in(other, cluster, await cluster.issue("eye", "viewer"))
    await dead.goto(f"{cluster.url}/#token=dead")
    await expect(dead.get_by_role("alert")).to_be_visible()
    await page.reload()
    await expect(page.locator(".account")).to_contain_text("admin")

    await page.get_by_role("button", name="Sign out").click()
    await shows(past, "Paste a token")
    await other.reload()
    await expect(other.locator(".account")).to_contain_text("eye (viewer)")


@pytest.mark.usefixtures("postgres")
async def test_a_wall_screen_outlasts_a_failover_of_the_database_and_the_leader(page, tmp_path):
    with running_postgres() as primary, running_postgres(primary) as standby:
        both = primary.new_log().replace("/postgres?", f",127.0.0.1:{standby.port}/postgres?")
        async with pair(tmp_path, both, *SHORT_LEASE) as (leader, follower):
            await leader.post(node("n1", cpu=1))
            viewer, second = await leader.issue("wall", "viewer"), await page.context.new_page()
            for screen, daemon in (page, follower), (second, leader):
                await sign_in(screen, daemon, viewer)
                await tile(screen, "Nodes").to_have_text("1")
            primary.crash()
            await says(second, "cut off from its database")
            await leader.kill()
            await says(second, "Disconnected")
            await says(page, "Trying again")
            standby.promote()
            await until(lambda: takes_a_write(follower))
            await follower.post(node("n2", cpu=1))
            total = len(await follower.items("/v1/nodes"))
            await tile(page, "Nodes").to_have_text(str(total))
            await expect(page.locator("#notice")).to_be_empty()
