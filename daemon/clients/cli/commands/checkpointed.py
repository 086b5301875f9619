"""`allotd checkpointed`."""

import os
import time
from pathlib import Path

from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.events.facts import AllocationCheckpointed

_PATIENCE_SECONDS = 5


@brief
async def checkpointed(*, connection: Connection = LOCAL) -> None:
    """Say, from inside a task, that it has saved its work. Evictions then go by what it does later.

    A task that has been told to stop is killed as soon as it says this, so say it last.
    """
    if not (allocation := os.environ.get("ALLOTD_ALLOCATION")):
        raise Failure("this is not inside a task: ALLOTD_ALLOCATION is not set")
    if marker := os.environ.get("ALLOTD_CHECKPOINT"):
        _tell_agent(Path(marker))
        return
    async with connection.open() as client:
        await client.send(allocation, AllocationCheckpointed())


def _tell_agent(marker: Path) -> None:
    """The agent deletes the file once it has seen it. One that is away finds it on its return."""
    marker.touch()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while marker.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
