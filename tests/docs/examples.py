"""The examples in the manual's pages."""

import re

from tests.support.outside import CHECKOUT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text("utf-8"), re.DOTALL)
