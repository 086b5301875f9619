"""Every flag reads times alike, and the docs' examples work as typed."""

import re
import shlex
import time
from datetime import UTC, datetime

import pytest

from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.arguments import coming, instant
from tests.daemon.clients.cli.test_commands import cli as cli
from tests.support.builders import config, event, node
from tests.support.outside import CHECKOUT

DOCS = CHECKOUT / "docs"
EIGHT = datetime(2031, 5, 4, 8, tzinfo=UTC)
SPELLINGS = [
    *("2031-05-04T08:00Z", "2031-05-04t08:00:00z", "2031-05-04 08:00 UTC"),
    *("2031-05-04T10:00+02:00", "2031-05-04 10:00 +0200", " 2031-05-04 00:00 ", "2031-05-04"),
]


@pytest.fixture(autouse=True)
def eight_hours_west():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "WEST+8")
        time.tzset()
        yield
    time.tzset()


def commands_with(text):
    return [
        ("window", "open", "w", "--all", "--start", text, "--end", "never"),
        ("window", "open", "v", "--all", "--end", text),
        ("drain", "n1", "--deadline", text),
        ("run", "--detach", "--not-before", text, "--", "true"),
    ]


async def test_every_flag_reads_a_time_alike(cli, cluster):
    await cluster.step(node("n1", cpu=1))
    for text in SPELLINGS:
        assert instant(text) == EIGHT
        for words in commands_with(text):
            assert not isinstance(await cli(*words), Failure), words
    logged = [record["data"] for record in await cluster.items("/v1/events")]
    fields = ("start", "end", "deadline", "not_before")
    times = [data[f] for data in logged for f in fields if ":" in str(data.get(f))]
    assert [*map(datetime.fromisoformat, times)] == [EIGHT] * 4 * len(SPELLINGS)


@pytest.mark.parametrize("text", ["18:00", "2031-02-30T08:00Z", "soon", ""])
async def test_every_flag_refuses_what_is_no_time_alike(cli, text):
    for words in [*commands_with(text), ("jobs", "--since", text or " "), ("usage", "--to", text)]:
        assert "is not a time" in str(await cli(*words)), words


def test_durations_are_left_for_the_daemon_to_count():
    given = ["0", "now", "90", "in 2h", "1h30m", "never"]
    assert [*map(coming, given)] == [0, 0, 90, 7200, 5400, "never"]


async def test_the_api_takes_a_time_without_seconds(cluster):
    when = {"start": "2031-05-04T08:00Z", "end": "2031-05-04T12:00+02:00", "selector": {}}
    await cluster.step(event("window.opened", "w", when))
    [window] = await cluster.items("/v1/windows")
    assert (window["start"], window["end"]) == ("2031-05-04T08:00:00Z", "2031-05-04T10:00:00Z")


async def test_the_docs_windows_open_as_typed(cli, cluster):
    nodes = (node(f"gpu0{number}", {"rack": "a"}, cpu=1) for number in range(1, 9))
    await cluster.step(config(queues=[{"name": "vision"}]), *nodes)
    lines = re.findall(r"^allotd (window.*)", (DOCS / "fleet.md").read_text("utf-8"), re.MULTILINE)
    assert len(lines) > 2
    for line in lines:
        assert not isinstance(await cli(*shlex.split(line, comments=True)), Failure), line


def test_every_time_in_the_docs_examples_can_be_read():
    text = "".join(page.read_text("utf-8") for page in DOCS.glob("*.md"))
    ahead = re.findall(r"--(?:start|end|deadline|not-before)[ =](\d[\w:+-]*)", text)
    behind = re.findall(r"--(?:since|until|at|effective)[ =](\d+[-a-z][\w:+-]*)", text)
    assert len([*map(coming, ahead)]) > 3
    assert len([*map(instant, behind)]) > 3
