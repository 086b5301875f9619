"""Each button acts on the tasks that it names."""

from playwright.async_api import expect

from tests.api.dashboard.pages import card, sign_in, visit
from tests.support.builders import ended, event, job, node
from tests.support.waits import until

CPU = {"cpu": 1}


def restarts(cluster):
    return {each.index: each.restarts for each in cluster.state.attempts_of("sweep") if each.live}


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def test_the_failed_tasks_of_a_sweep_run_again_and_the_healthy_ones_go_on(page, cluster):
    await cluster.step(node("n1", cpu=8), job("sweep", CPU, 5, on_failure="continue"))
    await cluster.step(
        *(ended(each.id, "failed") for each in cluster.state.attempts_of("sweep")[:3])
    )
    questions = []
    page.on("dialog", lambda dialog: questions.append(dialog.message) or dialog.accept())
    await sign_in(page, cluster)
    await visit(page, cluster, "jobs/sweep")
    await page.get_by_title("1: failed").click()
    await press(page, "Requeue task 1")
    await until(lambda: restarts(cluster) == {1: 1, 3: 0, 4: 0})
    await expect(page.get_by_title("1: placed")).to_be_visible()
    await press(page, "Requeue failed tasks")
    await until(lambda: restarts(cluster) == {0: 1, 1: 1, 2: 1, 3: 0, 4: 0})
    assert "the 2 failed tasks of sweep" in questions[1]

    await page.get_by_title("4: placed").click()
    await press(page, "Cancel task 4")
    await until(lambda: sorted(restarts(cluster)) == [0, 1, 2, 3])
    await expect(page.locator(".heading button")).to_have_text(
        ["Hold waiting tasks", "Requeue running tasks", "Cancel job and all its tasks"]
    )


async def test_a_finished_sweep_says_why_tasks_failed_and_runs_those_again(page, cluster):
    sweep = job("sweep", CPU, 4, on_failure="continue", time_limit=60)
    await cluster.step(node("n1", cpu=8), sweep)
    late, greedy, mistyped, good = (each.id for each in cluster.state.attempts_of("sweep"))
    await cluster.step(
        event("allocation.status", late, {"status": "running"}),
        ended(greedy, "failed", exit_code=137, reason="out_of_memory"),
        ended(mistyped, "failed", exit_code=127),
        ended(good),
    )
    await cluster.advance(100)
    await cluster.step(ended(late, "stopped"))
    assert cluster.state.jobs["sweep"].status == "failed"
    page.on("dialog", lambda dialog: dialog.accept())
    await sign_in(page, cluster)
    await visit(page, cluster, "jobs/sweep?status=failed")
    await expect(card(page, "Tasks")).to_contain_text("3 failed")
    await expect(card(page, "Attempts").locator("[data-title=Status] .outcome")).to_have_text(
        [
            "✕failedit reached its time limit",
            "✕failedout of memory, exit 137",
            "✕failedits command was not found, exit 127",
        ]
    )
    await page.get_by_title("0: failed").focus()
    await page.keyboard.press("ArrowRight")
    await page.keyboard.press("Enter")
    await expect(card(page, "Output")).to_contain_text(greedy)

    await expect(page.locator(".heading button")).to_have_text(["Requeue failed tasks"])
    await press(page, "Requeue failed tasks")
    await until(lambda: restarts(cluster) == {0: 1, 1: 1, 2: 1})
    [retry] = (a for a in cluster.state.attempts_of("sweep") if a.live and a.index == 1)
    await expect(card(page, "Output")).to_contain_text(retry.id)


async def test_a_gang_is_requeued_only_as_a_whole(page, cluster):
    await cluster.step(node("n1", cpu=8), job("sweep", CPU, 2, min_available="all"))
    await sign_in(page, cluster)
    await visit(page, cluster, "jobs/sweep")
    await expect(page.get_by_role("button", name="Requeue")).to_have_text(["Requeue whole gang"])
