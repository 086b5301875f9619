import pytest
from playwright.async_api import expect

from tests.lab.conftest import lab  # noqa: F401
from tests.lab.test_containers import data  # noqa: F401
from tests.support.browsers import CHROMIUM, chromium
from tests.support.outside import IN_CI

expect.set_options(timeout=20_000)


@pytest.fixture
async def page():
    """A page on which no script may fail, and nothing may break the Content-Security-Policy."""
    if not (CHROMIUM or IN_CI):
        pytest.skip("Chromium is not installed")
    faults = []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    async with chromium() as browser:
        page = await (await browser.new_context(timezone_id="Asia/Tokyo")).new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", note)
        yield page
    assert faults == []
