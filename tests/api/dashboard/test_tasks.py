"""Tasks and their output, with real agents."""

import re
from base64 import b64encode
from urllib.parse import quote

from playwright.async_api import expect

from allotd.daemon.agent.runs import folder
from allotd.events.log.sidecar import Tails, open_database
from tests.api.dashboard.pages import card, shows, sign_in, visit
from tests.support import podman
from tests.support.agents import reaches, waiting_for
from tests.support.builders import ended, event, job, node, shell_job
from tests.support.waits import until


def output(page):
    return expect(page.get_by_label("Output"))


async def test_a_large_array_opens_on_the_end_of_its_failed_task(page, lab):
    await lab.agent()
    script = '[ "$ALLOTD_TASK_INDEX" != 242 ] || { seq 300000; exit 3; }'
    await lab.cluster.post(shell_job("sweep", script, task={"count": 300}, on_failure="continue"))
    await reaches(lab.cluster, "sweep", "failed")
    await sign_in(page, lab.cluster)
    await visit(page, lab.cluster, "jobs/sweep")
    await output(page).to_have_text(re.compile(r"\n299999\n300000\n$"))
    await shows(page, "This is its end")
    await expect(page.locator(".cells a")).to_have_count(300)
    await expect(page.locator(".cells .failed")).to_have_attribute("title", "242: failed")
    await page.get_by_role("button", name="Show earlier output").click()
    await output(page).to_contain_text("\n285000\n")
    numbers = list(map(int, (await page.get_by_label("Output").inner_text()).split()[1:]))
    assert numbers == list(range(numbers[0], 300_001))

    await card(page, "Attempts").get_by_label("Status").select_option("failed")
    await expect(card(page, "Attempts").locator("tbody tr")).to_have_text([re.compile("exit 3")])
    await visit(page, lab.cluster, "jobs/sweep?task=7")
    await shows(page, "It wrote nothing")
    await page.get_by_role("link", name="Later").click()
    await shows(page, "51 to 100 of 300")


async def test_output_that_was_discarded_is_said_to_be(page, lab):
    agent = await lab.agent()
    await lab.cluster.post(shell_job("j", "seq 100000"))
    [attempt] = await reaches(lab.cluster, "j", "succeeded")
    [home] = (agent.data / "agents/n1/runs").iterdir()
    async with open_database(lab.cluster.writer.store) as database:
        await until(lambda: Tails(database).get(attempt["id"]))
    folder.drop_output(home)
    await sign_in(page, lab.cluster)
    await visit(page, lab.cluster, "jobs/j")
    await page.get_by_role("button", name="Show earlier output").click()
    await shows(page, "The first 511.1 KiB were discarded")


async def test_output_on_a_silent_node_is_not_said_to_be_discarded(page, cluster):
    await cluster.step(node("n1", cpu=1), job("j", {"cpu": 1}))
    [attempt] = cluster.state.attempts_of("j")
    await cluster.step(ended(attempt.id))
    tail = {"allocation": attempt.id, "offset": 1000, "data": b64encode(b"the end").decode()}
    await cluster.request("POST", "/v1/nodes/n1/tails", json=[tail])
    await sign_in(page, cluster)
    await visit(page, cluster, "jobs/j")
    await page.get_by_role("button", name="Show earlier output").click()
    await shows(page, "the node does not answer")
    await output(page).to_have_text("the end")

    await sign_in(page, cluster, await cluster.issue("eye", "viewer"))
    await visit(page, cluster, f"allocations/{quote(attempt.id, safe='')}")
    await shows(page, "task 0 of group")
    await expect(page.get_by_role("link", name="Its output")).to_have_count(0)


async def test_a_batch_job_shows_its_command_and_a_chosen_task_comes_into_view(page, cluster):
    script = (await cluster.request("POST", "/v1/attachments", data=b"true")).json["digest"]
    tasks = [
        {"name": "batch", "resources": {"cpu": 1}, "script": script, "command": ["a b"]},
        {"name": "others", "resources": {"cpu": 1}, "idle": True, "count": 40},
    ]
    batch = {"tasks": tasks, "annotations": {"slurm.command": "/home/train.sh"}}
    await cluster.step(node("n1", cpu=64), event("job.submitted", "j", batch))
    await sign_in(page, cluster)
    await visit(page, cluster, "jobs/j")
    await expect(card(page, "Task group batch").locator("code")).to_have_text(
        "/home/train.sh 'a b'"
    )
    badge = card(page, "Tasks").locator(".badge")
    colour = await badge.evaluate("badge => getComputedStyle(badge).color")
    await expect(page.get_by_title("batch 0: placed")).to_have_css("color", colour)
    await page.get_by_role("link", name="others 39", exact=True).click()
    await expect(page.get_by_text("only holds room for the job's steps")).to_be_in_viewport()


async def test_live_output_stays_while_it_is_scrolled_back(page, lab, public):
    await lab.agent()
    script = f"seq 200; {waiting_for(public / 'go')}; seq 201 100000; sleep 60"
    await lab.cluster.post(shell_job("j", script))
    await sign_in(page, lab.cluster)
    await visit(page, lab.cluster, "jobs/j")
    first = re.compile(r"^1\n2\n.*\n200\n$", re.S)
    await output(page).to_have_text(first)
    await page.get_by_label("Output").evaluate("screen => screen.scrollTo(0, 0)")
    (public / "go").touch()
    await shows(page, "There is more")
    await output(page).to_have_text(first)
    await page.get_by_label("Output").evaluate("screen => screen.scrollTo(0, 1e6)")
    await output(page).to_have_text(re.compile(r"\n100000\n$"))


async def test_a_gangs_output_stays_on_its_task_and_the_gang_is_cancelled(page, lab, public):
    await lab.agent("n1")
    await lab.agent("n2")
    script = f"echo rank $RANK; [ $RANK = 1 ] && exec sleep 60; {waiting_for(public / 'go')}"
    group = {"count": 2, "max_per_node": 1}
    await lab.cluster.post(shell_job("gang", script, task=group, min_available="all"))
    await sign_in(page, lab.cluster)
    await until(lambda: lab.cluster.state.allocation_counts["running"] == 2)
    await visit(page, lab.cluster, "jobs/gang")
    await output(page).to_have_text("rank 0")
    (public / "go").touch()
    await shows(page, "1 succeeded")
    await output(page).to_have_text("rank 0")
    await page.get_by_title("1: running").click()
    await output(page).to_have_text("rank 1")
    await cancel(page)


async def test_a_containers_output_is_shown_and_it_is_cancelled(page, lab, data):
    await lab.cluster.post(shell_job("box", "echo inside; sleep 60", task={"image": podman.IMAGE}))
    await sign_in(page, lab.cluster)
    await visit(page, lab.cluster, "jobs/box")
    await output(page).to_have_text("inside")
    await cancel(page)


async def cancel(page):
    page.on("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Cancel job").click()
    await expect(card(page, "Output")).to_contain_text(re.compile("stopped.*This is its end", re.S))
