from collections import Counter

import pytest

from allotd.projections.state.validate import validate
from tests.support.agents import public_folder
from tests.support.cluster import Cluster
from tests.support.postgres import (
    database,  # noqa: F401
    postgres,  # noqa: F401
)
from tests.support.processes import Server
from tests.support.replay import check_replay


def pytest_terminal_summary(terminalreporter):
    """A line for each reason to skip, where `-rs` would give one for each test."""
    skipped = terminalreporter.stats.get("skipped", ())
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.line(f"Skipped {count}: {reason}")


@pytest.fixture
async def cluster(tmp_path):
    """A daemon in this process, whose totals must add up at the end."""
    async with Cluster(tmp_path / "data") as cluster:
        yield cluster
        validate(cluster.state)


@pytest.fixture
async def audited(cluster):
    """A `cluster` whose clock moves only when told to, and whose log is checked at the end."""
    cluster.clock.freeze()
    yield cluster
    await check_replay(cluster.writer)


@pytest.fixture
async def server(tmp_path):
    """A daemon in a process of its own."""
    async with Server(tmp_path / "data") as server:
        yield server


@pytest.fixture
def public():
    """A folder that tasks can write to, whoever they run as."""
    with public_folder() as made:
        yield made
