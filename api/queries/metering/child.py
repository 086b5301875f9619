"""The daemon's side: it starts the child, and gives it the index or the log."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress

from allotd.api.queries.index.follower import Index
from allotd.events import codec
from allotd.events.log import Store
from allotd.events.log.reading import pages
from allotd.projections.history.usage import Question

_CHUNK_BYTES = 2**16


async def measure(
    store: Store, index: Index, ask: Callable[[int], Awaitable[Question]], head: int, media: str
) -> AsyncGenerator[bytes]:
    """A `UsageView` as JSON or CSV, in chunks. Closing this ends the child.

    `ask` gives the question for a head of the log. The index knows only the present, so a question
    about an earlier `seq` is answered from the log itself.
    """
    question, child = await ask(head), None
    try:
        if question.seq == head:
            async with index.held(head) as position:
                if (question := await ask(position)).seq == position:
                    child = await _start(media, str(index.path))
                    assert child.stdout is not None
                    await child.stdout.readline()
        from_index, child = child is not None, child or await _start(media)
        assert child.stdin is not None
        assert child.stdout is not None
        with suppress(ConnectionError):  # Its exit status says more.
            child.stdin.write(codec.encode(question) + b"\n")
            if not from_index:
                await _feed(child.stdin, store, question)
        while chunk := await child.stdout.read(_CHUNK_BYTES):
            yield chunk
        if status := await child.wait():
            raise ChildProcessError(f"the process that sums usage ended with {status}")
    finally:
        if child:
            await _end(child)


async def _start(*arguments: str) -> Process:
    # -P keeps the working directory off its path. In a session of its own, it misses Ctrl-C.
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-Xutf8", "-Pm", __package__, *arguments),
        stdin=PIPE,
        stdout=PIPE,
        start_new_session=True,
    )


async def _end(child: Process) -> None:
    if child.returncode is None:
        child.kill()
    if child.stdin and child.stdout:
        child.stdin.close()
        await child.stdout.read()
    await child.wait()


async def _feed(pipe: asyncio.StreamWriter, store: Store, question: Question) -> None:
    for _ in ("corrections", "meter"):
        async with aclosing(pages(store, 0, question.seq)) as log:
            async for page in log:
                pipe.write(b"\n".join([*page, b""]))
                await pipe.drain()
