import pytest

from allotd.projections.validate import validate
from tests.agents import public_folder
from tests.harness import Cluster
from tests.postgres import database, postgres  # noqa: F401
from tests.processes import Server


@pytest.fixture
async def cluster(tmp_path):
    """A daemon in this process, whose books must add up at the end."""
    async with Cluster(tmp_path / "data") as cluster:
        yield cluster
        validate(cluster.state)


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
