"""docs/guarantees.md names tests that exist."""

import re

from tests.support.outside import CHECKOUT

PAGE = CHECKOUT / "docs" / "guarantees.md"
LINKED_TEST = re.compile(r"\[`(test_\w+)`\]\((\S+?\.py)\)")


def test_every_guarantee_names_a_test():
    rows = re.findall(r"^\| .*(?<!\| Test) \|$", PAGE.read_text(), re.MULTILINE)
    assert rows
    assert [row for row in rows if not LINKED_TEST.search(row)] == []


def test_every_test_that_is_named_is_in_the_file_that_it_links_to():
    def exists(name, file):
        source = (PAGE.parent / file).read_text()
        return re.search(rf"^(async )?def {name}\(", source, re.MULTILINE)

    linked = LINKED_TEST.findall(PAGE.read_text())
    assert linked
    assert [name for name, file in linked if not exists(name, file)] == []
