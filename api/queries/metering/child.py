"""The daemon's side: it starts the child, and gives it the index or the log."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, suppress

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
    question, child, chunk = await ask(head), None, b""
    async with AsyncExitStack() as children:
        if question.seq == head:
            async with index.held(head) as position:
                if (question := await ask(position)).seq == position:
                    child = await _start(children, media, str(index.path))
                    assert child.stdout is not None
                    is_current = await child.stdout.readline() == b"%d\n" % position
        if child and not (is_current and (chunk := await _ask(child, question))):
            # The index was deleted or damaged under the daemon, so this answer comes from the log.
            await index.discard()
            child = None
        if child is None:
            child = await _start(children, media)
            chunk = await _ask(child, question, store)
        assert child.stdout is not None
        while chunk:
            yield chunk
            chunk = await child.stdout.read(_CHUNK_BYTES)
        if status := await child.wait():
            raise ChildProcessError(f"the process that sums usage ended with {status}")


async def _start(children: AsyncExitStack, *arguments: str) -> Process:
    # -P keeps the working directory off its path. In a session of its own, it misses Ctrl-C.
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-Xutf8", "-Pm", __package__, *arguments),
        stdin=PIPE,
        stdout=PIPE,
        start_new_session=True,
    )
    children.push_async_callback(_end, child)
    return child


async def _ask(child: Process, question: Question, log: Store | None = None) -> bytes:
    """The answer's first chunk, or nothing if the child failed."""
    assert child.stdin is not None
    assert child.stdout is not None
    with suppress(ConnectionError):  # Its exit status says more.
        child.stdin.write(codec.encode(question) + b"\n")
        if log:
            await _feed(child.stdin, log, question)
    return await child.stdout.read(_CHUNK_BYTES)


async def _end(child: Process) -> None:
    if child.returncode is None:
        child.kill()
    if child.stdin and child.stdout:
        child.stdin.close()
        await child.stdout.read()
    await child.wait()


async def _feed(pipe: asyncio.StreamWriter, store: Store, question: Question) -> None:
    async with aclosing(pages(store, 0, question.seq)) as log:
        async for page in log:
            pipe.write(b"\n".join([*page, b""]))
            await pipe.drain()
