"""The dashboard, in a real browser."""

import asyncio
import base64
import re
from urllib.parse import quote

from playwright.async_api import expect

from tests.api.dashboard.pages import shows, sign_in, tile, visit
from tests.support.builders import config, event, job, node, report, stamp

HOSTILE = "<img src=x onerror=alert(1)>"


async def test_signing_in_and_out(page, cluster):
    urls = []
    page.on("request", lambda request: urls.append(request.url.partition("#")[0]))
    await page.goto(cluster.url)
    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("unknown")

    viewer = await cluster.issue("eye", "viewer")
    await sign_in(page, cluster, viewer)
    await shows(page, "allotd agent")
    assert page.url == f"{cluster.url}/#/overview"
    assert all(url.startswith(cluster.url) and viewer not in url for url in urls)

    await page.reload()
    await expect(page.get_by_text("eye (viewer)")).to_be_visible()
    await cluster.request("DELETE", "/v1/tokens/eye")
    await expect(page.get_by_role("alert")).to_contain_text("revoked")
    assert await page.evaluate("localStorage.getItem('allotd.token')") is None


async def test_it_follows_changes_says_when_it_is_cut_off_and_catches_up(page, cluster):
    await cluster.post(node("n1", cpu=8))
    await sign_in(page, cluster)
    await tile(page, "Nodes").to_have_text("1")
    await shows(page, "allotd run")
    await cluster.post(node("n2", cpu=8), job("huge", {"cpu": 9}))
    await tile(page, "Nodes").to_have_text("2")
    await shows(page, "No node could ever fit it")

    await cluster.stop()
    await expect(page.get_by_text("Disconnected from the daemon")).to_be_visible()
    await cluster.start()
    await cluster.post(node("n3", cpu=8))
    await tile(page, "Nodes").to_have_text("3")
    await expect(page.get_by_text("Disconnected from the daemon")).to_be_hidden()


async def test_the_past_as_known_then_and_as_it_really_was(page, cluster):
    began = cluster.clock()
    await cluster.post(node("n1", cpu=8, gpu=2))
    cluster.clock.advance(1000)
    late = report("pod", "n1", {"gpu": 0.25})
    await cluster.post({**late, "time": stamp(began + 100)}, node("n2", cpu=8))
    await sign_in(page, cluster)
    await tile(page, "Nodes").to_have_text("2")

    await page.get_by_role("slider").fill("250")
    await tile(page, "Nodes").to_have_text("1")
    await page.get_by_role("link", name="Nodes", exact=True).click()
    await page.get_by_role("link", name="n1").click()
    await shows(page, "None is reported here")

    await page.get_by_role("button", name="As it really was").click()
    await shows(page, "pod (foreign)")
    assert "#/nodes/n1?effective=" in page.url
    await page.reload()
    await shows(page, "75% free")

    await page.get_by_role("link", name="Events", exact=True).click()
    await expect(page.locator("tbody tr", has_text="pod")).to_contain_text("◷15m")
    await page.get_by_role("button", name="As known then").click()
    await expect(page.locator("tbody")).not_to_contain_text("pod")
    await page.get_by_role("button", name="Go live").click()
    await expect(page.locator("tbody tr", has_text="pod")).to_contain_text("◷15m")

    await page.locator("tbody tr", has_text="registered").last.get_by_role("link").first.click()
    await page.get_by_role("link", name="Go back to just after it").click()
    await expect(page.get_by_text("As known just after event 3")).to_be_visible()
    await page.get_by_role("link", name="Events", exact=True).click()
    await expect(page.locator("tbody tr")).to_have_count(3)
    await expect(page.get_by_role("slider")).to_have_value(re.compile(r"^\d$"))


async def test_users_text_stays_text_in_every_view(page, cluster):
    dialogs = []
    page.on("dialog", lambda dialog: dialogs.append(dialog.message))
    await cluster.step(
        node(HOSTILE, {HOSTILE: HOSTILE}, cpu=1, constructor=1),
        job(HOSTILE, {"cpu": 1}, count=2),
        report(HOSTILE, HOSTILE, {"cpu": 2}),
    )
    await sign_in(page, cluster)
    name = quote(HOSTILE, safe="")
    for place, heading in [
        ("overview", "Overview"),
        ("work", "My work"),
        ("jobs", "Jobs"),
        (f"jobs/{name}", HOSTILE),
        ("nodes", "Nodes"),
        (f"nodes/{name}", HOSTILE),
        (f"allocations/{name}", HOSTILE),
        ("events", "Events"),
    ]:
        await visit(page, cluster, place)
        await expect(page.locator("h1")).to_have_text(heading)
        await shows(page, HOSTILE)
        assert await page.locator("main img").count() == 0
    assert dialogs == []
    policy = (await cluster.request("GET", "/")).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


async def test_a_job_is_found_explained_read_and_cancelled_by_those_who_may(page, cluster):
    ana, bo = await cluster.issue("ana", "submitter"), await cluster.issue("bo", "submitter")
    await cluster.step(config(queues=[{"name": "a", "max": {"cpu": 2}}]), node("n1", cpu=8))
    await cluster.step(job("train", {"cpu": 2}, 2, queue="a"), job("other", {"cpu": 1}), token=ana)

    await sign_in(page, cluster, bo)
    await visit(page, cluster, "queues")
    await shows(page, "at max")
    await visit(page, cluster, "jobs")
    await expect(page.locator("tr", has_text="train")).to_contain_text("A queue's max stops it")
    await page.keyboard.press("/")
    await page.keyboard.type("RAI")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.get_by_role("link", name="train").click()
    await shows(page, "a queue's max stops it")
    await expect(page.get_by_role("button", name="Cancel job")).to_have_count(0)

    await sign_in(page, cluster, ana)
    await visit(page, cluster, "jobs/train")
    for _ in ("its size", "its text"):
        await asyncio.wait_for(answer_as_the_agent(cluster, "n1"), 20)
    await expect(page.get_by_label("Output")).to_have_text("100%\n<b>é</b>")
    page.on("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Hold").click()
    await shows(page, "on hold until someone")
    await page.get_by_role("button", name="Release").click()
    await page.get_by_role("button", name="Requeue running tasks").click()
    await shows(page, "stopping")
    await page.get_by_role("button", name="Cancel job").click()
    await shows(page, "cancelled by ana")


async def answer_as_the_agent(cluster, name):
    route, poll = f"/v1/nodes/{name}", {"version": "", "reads": []}
    while not poll["reads"]:
        poll = await cluster.get(f"{route}/assignments", version=poll["version"])
    text = base64.b64encode("5%\r100%\n\x1b[31m<b>é</b>".encode()).decode()
    output = {"data": text, "offset": 0, "ended": True}
    await cluster.request("POST", f"{route}/reads/{poll['reads'][0]['id']}", json=output)


async def test_the_keyboard_a_narrow_screen_and_the_dark_theme(page, cluster):
    await cluster.step(*(node(f"n{n}", cpu=8, gpu=2) for n in range(3)), job("j1", {"gpu": 1}))
    await cluster.step(event("node.cordoned", "n1"))
    await page.set_viewport_size({"width": 360, "height": 700})
    await sign_in(page, cluster)
    await visit(page, cluster, "nodes")
    await page.locator("canvas").focus()
    await page.keyboard.press("ArrowRight")
    await shows(page, "n1 · cordoned")
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_have_text("n1")

    lists = "work", "overview", "plan", "nodes", "queues", "jobs", "usage", "events"
    for place in (*lists, "nodes/n0", "jobs/j1"):
        await visit(page, cluster, place)
        await expect(page.locator("h1")).to_contain_text(place.split("/")[-1], ignore_case=True)
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, place

    await page.get_by_role("button", name="Theme").click()
    await page.reload()
    await expect(page.locator("html")).to_have_css("color-scheme", "dark")
