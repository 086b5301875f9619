"""Any moment can be reached. The browser is in Tokyo."""

import re
from datetime import datetime, timedelta, timezone

from playwright.async_api import expect

from tests.api.dashboard.pages import says, shows, sign_in, tile, visit
from tests.support.builders import job, node, stamp


def in_tokyo(instant):
    return datetime.fromtimestamp(int(instant) // 60 * 60 + 1, timezone(timedelta(hours=9)))


async def test_an_exact_time_is_typed_linked_and_returned_to(page, cluster):
    began = cluster.clock()
    await cluster.post(node("n1", cpu=1))
    cluster.clock.advance(3 * 86_400)
    await cluster.post(node("n2", cpu=1))
    then = in_tokyo(began + 600)
    await page.set_viewport_size({"width": 390, "height": 700})
    await sign_in(page, cluster)
    track = (await page.get_by_role("slider").bounding_box())["width"]

    await page.get_by_label("Exact time").fill(f"{then:%FT%T}")
    await tile(page, "Nodes").to_have_text("1")
    await says(page, f"{then:%T} GMT+9")
    assert (await page.get_by_role("slider").bounding_box())["width"] == track
    assert await page.evaluate("document.documentElement.scrollWidth") == 390
    await page.get_by_role("button", name="Go live").click()
    await tile(page, "Nodes").to_have_text("2")
    await page.go_back()
    await tile(page, "Nodes").to_have_text("1")

    await visit(page, cluster, f"overview?at={cluster.state.seq}&effective={then.isoformat()}")
    await says(page, re.compile(rf"really was at .*{then:%T} GMT\+9, by all that was known just"))
    await tile(page, "Nodes").to_have_text("1")
    await visit(page, cluster, f"overview?effective={stamp(began - 600)}")
    await tile(page, "Nodes").to_have_text("0")


async def test_the_slider_the_charts_and_the_field_follow_the_moment(page, cluster):
    await cluster.post(node("n1", cpu=1))
    seq, until = cluster.state.seq, in_tokyo(cluster.state.recorded + 43_200)
    cluster.clock.advance(5 * 86_400)
    await cluster.post(node("n2", cpu=1))
    await sign_in(page, cluster)
    await page.locator(".chart svg").click(button="right")
    assert page.url.endswith("#/overview")
    await visit(page, cluster, f"overview?at={seq}")
    await expect(page.locator(".chart line")).to_have_count(1)
    await expect(page.get_by_role("slider")).to_have_attribute(
        "title", re.compile(f"to .*{until:%H:%M}")
    )
    await expect(page.locator(".brand")).to_have_attribute("href", re.compile(f"at={seq}"))

    field = page.get_by_label("Exact time")
    await page.get_by_role("button", name="Go live").click()
    await tile(page, "Nodes").to_have_text("2")
    typed = f"{in_tokyo(cluster.clock() - 7200):%FT%T}"
    await field.fill(typed)
    await tile(page, "Nodes").to_have_text("1")
    await page.go_back()
    await tile(page, "Nodes").to_have_text("2")
    await expect(field).not_to_have_value(typed)

    await visit(page, cluster, "nodes?status=odd")
    await shows(page, "has a filter that can't be used")
    await page.get_by_role("link", name="without filters").click()
    await shows(page, "CPU on 2 nodes")


async def test_a_move_in_time_goes_back_to_the_first_page(page, cluster):
    await cluster.post(*(job(f"early{n}", {"cpu": 1}) for n in range(3)))
    cluster.clock.advance(1000)
    await cluster.post(*(job(f"late{n}", {"cpu": 1}) for n in range(60)))
    await sign_in(page, cluster)
    await visit(page, cluster, "jobs")
    await page.get_by_role("link", name="Older").click()
    await shows(page, "early0")
    await page.get_by_role("slider").fill("250")
    await expect(page.locator("tbody tr")).to_have_count(3)
    assert "after=" not in page.url
