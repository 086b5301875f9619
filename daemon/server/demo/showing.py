"""Running the demo: its past at full speed, so that there is a history to travel, then live."""

import asyncio
import itertools
import math
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from allotd.api.client import Client
from allotd.daemon.common.local import ADMIN_TOKEN_FILE
from allotd.daemon.server.demo.world import SILENT_NODE, Posted, World
from allotd.daemon.server.serve import Daemon, running
from allotd.daemon.server.settings import Settings
from allotd.daemon.server.writer import Writer
from allotd.projections.views.assignments import Output, OutputRead

PAST_SECONDS = 1800
_PAST_STEP_SECONDS = 10


class Demo:
    def __init__(self, daemon: Daemon, token: str, world: World) -> None:
        self.daemon, self.token, self._world = daemon, token, world

    async def live(self) -> None:
        """Go on in real time, until cancelled."""
        writer = self.daemon.writer
        async with Client(self.daemon.url, self.token) as client, asyncio.TaskGroup() as group:
            for node in set(self._world.nodes) - {SILENT_NODE}:
                group.create_task(self._give_output(client, node, group))
            while True:
                await _post(writer, self._world.step(writer.state, writer.now(), 1))
                await asyncio.sleep(1)

    async def _give_output(self, client: Client, node: str, group: asyncio.TaskGroup) -> None:
        version = ""
        while True:
            assignments = await client.assignments(node, version)
            version = assignments.version
            for read in assignments.reads:
                group.create_task(self._answer(client, node, read))

    async def _answer(self, client: Client, node: str, read: OutputRead) -> None:
        await asyncio.sleep(min(read.wait, 1))
        writer, text, ended = self.daemon.writer, "", True
        if task := writer.state.allocations.get(read.allocation):
            ended = not task.active
            seconds = (task.end.time if task.end else writer.now()) - task.started
            text = "".join(_training_line(step) for step in range(int(max(seconds, 0) / 2)))
        await client.answer_read(
            node, read, Output(text.encode()[read.offset :], read.offset, ended)
        )


def _training_line(step: int) -> str:
    loss = 0.4 + 6 / math.sqrt(step + 2) + 0.03 * math.sin(step * step)
    return f"step {50 * step:>6}  loss {loss:.4f}  (made-up output)\n"


@asynccontextmanager
async def showing(data: Path, listen: str, past: int = PAST_SECONDS) -> AsyncIterator[Demo]:
    """A daemon in an empty folder, with `past` seconds of history behind it."""
    world, behind = World(seed=1), past

    async with running(Settings(data=data, listen=listen), lambda: time.time() - behind) as daemon:
        writer = daemon.writer
        await _post(writer, world.opening())
        while behind > 0:
            behind = max(behind - _PAST_STEP_SECONDS, 0)
            if behind <= past / 4 < behind + _PAST_STEP_SECONDS:
                await _post(writer, world.mishaps())
            await _post(writer, world.step(writer.state, writer.now(), _PAST_STEP_SECONDS))
            while not writer.settled:  # noqa: ASYNC110 (the writer has no event for it)
                await asyncio.sleep(0.001)
        yield Demo(daemon, (data / ADMIN_TOKEN_FILE).read_text().strip(), world)


async def _post(writer: Writer, posted: Iterable[Posted]) -> None:
    batches = itertools.groupby(list(posted), key=lambda pair: pair[0])
    await asyncio.gather(
        *(writer.submit([event for _, event in batch], sender) for sender, batch in batches)
    )
