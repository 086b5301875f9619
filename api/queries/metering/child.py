"""The daemon's side: it only moves pages from the store to the child."""

import asyncio
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from allotd.events import codec
from allotd.events.log import Store
from allotd.events.log.reading import pages
from allotd.projections.history.usage import Question

_CHUNK_BYTES = 2**16


async def measure(store: Store, question: Question) -> AsyncGenerator[bytes]:
    """The JSON of a `UsageView`, in chunks. Closing this ends the child."""
    # -P keeps the working directory off its path. In a session of its own, it misses Ctrl-C.
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-Pm", __package__, stdin=PIPE, stdout=PIPE, start_new_session=True
    )
    assert child.stdin is not None
    assert child.stdout is not None
    try:
        with suppress(ConnectionError):  # Its exit status says more.
            await _feed(child.stdin, store, question)
        while chunk := await child.stdout.read(_CHUNK_BYTES):
            yield chunk
        if status := await child.wait():
            raise ChildProcessError(f"the process that sums usage ended with {status}")
    finally:
        if child.returncode is None:
            child.kill()
        child.stdin.close()
        await child.stdout.read()
        await child.wait()


async def _feed(pipe: asyncio.StreamWriter, store: Store, question: Question) -> None:
    pipe.write(codec.encode(question) + b"\n")
    for _ in ("hindsight", "meter"):
        async with aclosing(pages(store, 0, question.seq)) as log:
            async for page in log:
                pipe.write(b"\n".join([*page, b""]))
                await pipe.drain()
