"""A live stream, read on a thread of its own and taken in batches of whatever has arrived."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Iterator

from allotd.events import limits
from allotd.events.parser.entries import Entry


async def as_they_arrive(entries: Iterator[Entry]) -> AsyncIterator[list[Entry]]:
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    waiting: queue.Queue[Entry | Exception | None] = queue.Queue(limits.BATCH_EVENTS)

    def hand_over(item: Entry | Exception | None) -> None:
        waiting.put(item)
        with contextlib.suppress(RuntimeError):  # the loop has closed, and the process is ending
            loop.call_soon_threadsafe(woken.set)

    def read() -> None:
        try:
            for entry in entries:
                hand_over(entry)
            hand_over(None)
        except Exception as error:
            hand_over(error)

    # A daemon thread, so that Ctrl-C does not wait for a read that may never return.
    threading.Thread(target=read, daemon=True).start()
    while await woken.wait():
        woken.clear()
        arrived = [waiting.get() for _ in range(waiting.qsize())]
        if batch := [item for item in arrived if isinstance(item, Entry)]:
            yield batch
        if len(batch) < len(arrived):
            if isinstance(arrived[-1], Exception):
                raise arrived[-1]
            return
