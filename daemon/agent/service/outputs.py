"""Tasks' output, as the agent serves it and keeps it within bounds."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from allotd.daemon.agent.core.messages import Run
from allotd.daemon.agent.runs import folder, pacing
from allotd.events import limits
from allotd.projections.views.assignments import Output, OutputRead, Tail

# In base64, this fits the daemon's limit on an answer.
_PIECE_BYTES = 128 * 2**10
_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.1


async def read_when_there(home: Path, run: Run, read: OutputRead) -> Output:
    if read.paces:
        pacing.note_read(home, read.offset)
    give_up, pause = time.monotonic() + read.wait, _FIRST_PAUSE_SECONDS
    while True:
        over = run.end is not None
        offset, data = folder.read_output(home, read.offset, _PIECE_BYTES)
        if data or over or time.monotonic() >= give_up:
            ended = over and not folder.read_output(home, offset + len(data), 1)[1]
            return Output(data, offset, ended, folder.output_size(home))
        await asyncio.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE_SECONDS))


def trim(homes: Sequence[Path], limit: int) -> None:
    """Delete the output of the oldest of these ended runs until the rest is within `limit`."""
    for home in reversed(homes):
        with suppress(OSError):
            files = folder.output_files(home)
            sizes = [path.stat().st_size for _, path in files]
            limit -= sum(sizes)
            if limit < 0 and any(sizes):
                folder.drop_output(home)


def tails(homes: Mapping[str, Path]) -> list[Tail]:
    """The end of the output of each of these allocations that wrote any."""
    found = []
    for id, home in homes.items():
        with suppress(OSError):
            found.append(Tail(id, *folder.read_tail(home, limits.TAIL_BYTES)))
    return [tail for tail in found if tail.data]
