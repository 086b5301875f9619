"""A tab that is signed out stays so, and never becomes someone else."""

import pytest
from playwright.async_api import expect

from tests.api.dashboard.pages import shows, sign_in

FORM = "Paste a token"


def account(page):
    return expect(page.locator(".account"))


async def test_a_tab_that_was_away_is_signed_out_when_it_comes_back(page, cluster):
    other = await page.context.new_page()
    for tab in page, other:
        await sign_in(tab, cluster)
    await page.goto("about:blank")
    await other.get_by_role("button", name="Sign out").click()
    await page.go_back()
    await shows(page, FORM)
    new = await page.context.new_page()
    for tab in new, other:
        await tab.goto(cluster.url)
        await shows(tab, FORM)


@pytest.mark.parametrize("how", ["signed out", "revoked"])
async def test_a_viewers_tab_does_not_become_the_admins(page, cluster, how):
    await sign_in(page, cluster, await cluster.issue("eye", "viewer"))
    admins = await page.context.new_page()
    await sign_in(admins, cluster)
    if how == "revoked":
        await cluster.request("DELETE", "/v1/tokens/eye")
    else:
        await page.get_by_role("button", name="Sign out").click()
    await shows(page, FORM)
    await admins.reload()
    await account(admins).to_contain_text("admin")
    await page.reload()
    await shows(page, FORM)


async def test_a_link_in_a_viewers_tab_opens_as_the_viewer(page, cluster):
    await sign_in(page, cluster, await cluster.issue("eye", "viewer"))
    await sign_in(await page.context.new_page(), cluster)
    async with page.context.expect_page() as opened:
        await page.get_by_role("link", name="Queues", exact=True).click(button="middle")
    await account(await opened.value).to_contain_text("eye (viewer)")
