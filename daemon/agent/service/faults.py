"""The agent outlives its faults, or its tasks would run on while others replace them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import structlog

log = structlog.get_logger()

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10


@contextmanager
def survived(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception(f"the agent failed at {doing}, and goes on")


async def attempt(doing: str, work: Awaitable[object]) -> None:
    with survived(doing):
        await work


async def persist(doing: str, work: Callable[[], Awaitable[None]]) -> None:
    """Begin `work` again until it returns."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        with survived(doing):
            return await work()
        await asyncio.sleep(pause := min(pause * 2, _LONGEST_PAUSE_SECONDS))
