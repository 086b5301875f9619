import contextlib

import pytest

from tests.support.agents import AgentProcess, allotd, environment
from tests.support.cluster import Cluster
from tests.support.replay import check_replay


class Lab:
    """`scratch` is where its agents unpack."""

    def __init__(self, cluster, folder, scratch, stack):
        self.cluster, self.folder, self.scratch, self._stack = cluster, folder, scratch, stack
        self.env = environment(cluster, PATH="/usr/bin:/bin")

    async def agent(self, node="n1", *flags, **options):
        flags = ("--cpu", "32", "--shared", "--scratch", self.scratch, *flags)
        agent = AgentProcess(self.cluster, self.folder / "agents", node, *flags, **options)
        return await self._stack.enter_async_context(agent)

    async def attempt(self, *arguments, env=(), **options):
        return await allotd(*arguments, env={**self.env, **dict(env)}, **options)

    async def __call__(self, *arguments, **options):
        """The output of a command that must succeed."""
        code, out, errors = await self.attempt(*arguments, **options)
        assert code == 0, (code, out, errors)
        return out


@pytest.fixture
async def lab(tmp_path, public):
    (public / "scratch").mkdir()
    (public / "scratch").chmod(0o1777)
    async with Cluster(tmp_path / "data") as cluster, contextlib.AsyncExitStack() as stack:
        yield Lab(cluster, tmp_path, public / "scratch", stack)
        if cluster.state.seq < 500:
            await check_replay(cluster.writer)
