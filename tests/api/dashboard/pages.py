"""What a reader does on the dashboard, and sees there."""

import re

from playwright.async_api import expect


async def sign_in(page, cluster, token=None):
    await page.goto(f"{cluster.url}/#token={token or cluster.token}")
    await expect(page.get_by_text("●Connected")).to_be_visible()


async def visit(page, cluster, place):
    await page.goto(f"{cluster.url}/#/{place}")


def card(page, heading):
    return page.locator(".card", has=page.get_by_role("heading", name=heading))


def row(page, text):
    return expect(page.locator("tbody tr", has_text=text))


def says(page, text):
    return expect(page.locator("#notice")).to_contain_text(text)


def shows(page, text):
    return expect(page.locator("main")).to_contain_text(text, use_inner_text=True)


def tile(page, name):
    return expect(page.locator(".tile", has_text=re.compile(name)).locator("strong"))
